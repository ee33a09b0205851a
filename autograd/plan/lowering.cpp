#include <spool/autograd/plan/assembler.h>
#include <spool/autograd/plan/lowering.h>
#include <spool/core/check.h>
#include <spool/core/grad_mode.h>
#include <spool/core/log.h>
#include <spool/core/observer.h>
#include <spool/ops/copy.h>

#include <cstring>
#include <set>

namespace spool::detail::plan {
namespace {

class Lowering : Observer {
 public:
  Tensor input(const View& layout) {
    const Tensor memory =
        allocate_tensor("Graph", {extent_of(layout).second / element_size(layout.dtype)}, layout.dtype, layout.device);
    View view = layout;
    view.data = view_of(memory)->data;
    memory_of(*view_of(memory)) = {.buffer = lowered_.plan.add({Buffer::kOuter, layout.device}), .is_stored = true};
    return make_tensor(view, memory.impl().storage);
  }

  Lowered finish(Tensors outputs, bool with_dense_outputs) {
    Plan& plan = lowered_.plan;
    std::set<const Storage*> seen;
    for (Tensor& output : outputs) {
      const View& view = *view_of(output);
      const Memory& memory = memory_of(view);
      const bool is_hosts = !memory.is_stored && memory.places.empty();
      const bool is_input = memory.buffer >= 0 && plan.buffers[memory.buffer].kind == Buffer::kOuter;
      const bool is_own = !is_input && view.contiguous && seen.insert(view.storage).second &&
                          std::cmp_equal(view.numel * element_size(view.dtype), view.storage->bytes());
      if (is_hosts || (with_dense_outputs && !is_own)) output = clone(output);
    }
    for (const Tensor& output : outputs) {
      const View& view = *view_of(output);
      const int buffer = stored(view);
      lowered_.outputs.push_back({view, buffer, view.data - view.storage->data()});
      if (plan.buffers[buffer].kind != Buffer::kTemporary) continue;
      plan.buffers[buffer].kind = Buffer::kResult;
      lowered_.results.push_back(buffer);
    }
    stop_observing();
    assembler_.finish();
    plan.recorded_steps = std::ssize(plan.steps);
    plan::finish(plan);
    if (log_enabled(LogLevel::kDebug)) write_log(LogLevel::kDebug, "a graph's plan has ", describe(plan));
    return std::move(lowered_);
  }

 private:
  /// What a storage holds, by now. With neither places nor a stored buffer, the host has filled it.
  struct Memory {
    int buffer = -1;
    bool is_stored = false;  // whether the buffer is up to date
    int version = 0;
    Places places{};   // of all the elements of a small one
    int64_t size = 0;  // of each of those
  };

  Memory& memory_of(const View& view) { return memories_[view.storage]; }

  void on_allocated(const Storage& storage) override {
    Memory& memory = memories_[&storage];
    memory.places.clear();
    memory = {.places = std::move(memory.places)};
  }
  void on_read(const char* op, const Tensor& /*tensor*/, bool /*may_write*/) override { fail(op, "it reads a value"); }
  void on_side_effect(const char* op, const char* /*advice*/) override { fail(op, "it needs the host"); }

  bool on_check(const Tensor& holds) override {
    const View& view = *view_of(holds);
    if (view.numel == 0) return true;
    if (view.device.is_cpu() && view.numel <= kSmallElements) {
      assembler_.check(read(view));
      return true;
    }
    const auto check = [](const KernelCall& call) {
      if (!are_all_true(make_tensor(*call.inputs[0], Storage::wrap(call.inputs[0]->data, nullptr)))) throw Doubt{};
    };
    add({.op = "check", .function = check, .operands = {operand_of(view, false)}});
    return true;
  }

  void on_kernel(const KernelCall& call, const Proceed& /*proceed*/) override {
    if (call.id == KernelId::kNone || is_random(call.id)) fail(call.op, "it needs the host");
    if (Assembler::takes(call)) {
      std::vector<Places> inputs;
      inputs.reserve(call.inputs.size());
      for (const View* view : call.inputs) inputs.push_back(read(*view));
      const std::vector<Places> outputs = assembler_.run(call, std::move(inputs));
      for (size_t k = 0; k < outputs.size(); ++k) {
        if (call.outputs[k] != nullptr) write(*call.outputs[k], outputs[k]);
      }
      return;
    }
    const Kernel kernel = backend(call.output().device).kernels.find(call.id, call.dtype);
    Step step{blamed_op(call.op), call.id, call.dtype, kernel, nullptr, call.attributes, {}, call.outputs.size()};
    step.operands.resize(step.outputs);
    for (const View* view : call.inputs) step.operands.push_back(operand_of(*view, false));
    for (size_t k = 0; k < step.outputs; ++k) {
      if (call.outputs[k] != nullptr) step.operands[k] = operand_of(*call.outputs[k], true);
    }
    add(std::move(step));
  }

  void add(Step step) {
    assembler_.end_step();
    lowered_.plan.steps.push_back(std::move(step));
  }

  /// In bytes, from the start of the storage.
  std::span<const int64_t> offsets_of(const View& view) {
    list_offsets(view, offsets_.data());
    const std::span offsets(offsets_.data(), view.numel);
    for (int64_t& offset : offsets) offset = offset * element_size(view.dtype) + (view.data - view.storage->data());
    return offsets;
  }

  Places read(const View& view) {
    const Memory& memory = memory_of(view);
    const int64_t size = element_size(view.dtype);
    if (memory.places.empty() ? memory.is_stored : memory.size != size) {
      const int buffer = stored(view);
      return assembler_.load(buffer, memory.version, offsets_of(view), size);
    }
    Places places;
    places.reserve(view.numel);
    for (const int64_t offset : offsets_of(view)) {
      const Place place = memory.places.empty() ? Place() : memory.places[offset / size];
      places.push_back(place != Place() ? place : assembler_.constant(view.storage->data() + offset, size));
    }
    return places;
  }

  void write(const View& view, const Places& places) {
    Memory& memory = memory_of(view);
    const int64_t size = element_size(view.dtype);
    const int64_t count = static_cast<int64_t>(view.storage->bytes()) / size;
    ++memory.version;
    if (memory.places.empty() ? memory.is_stored || count > kSmallElements : memory.size != size) {
      const int buffer = stored(view);
      memory.places.clear();
      return assembler_.store(buffer, offsets_of(view), places, size);
    }
    memory.places.resize(count);
    std::tie(memory.size, memory.is_stored) = std::pair(size, false);
    const Place* next = places.data();
    for (const int64_t offset : offsets_of(view)) memory.places[offset / size] = *next++;
  }

  /// The storage's own buffer, brought up to date.
  int stored(const View& view) {
    Memory& memory = memory_of(view);
    if (memory.buffer < 0)
      memory.buffer = lowered_.plan.add({Buffer::kTemporary, view.device, static_cast<int64_t>(view.storage->bytes())});
    if (std::exchange(memory.is_stored, true)) return memory.buffer;
    std::vector<int64_t> offsets;
    Places places;
    for (size_t i = 0; i < memory.places.size(); ++i) {
      if (memory.places[i] == Place()) continue;
      offsets.push_back(static_cast<int64_t>(i) * memory.size);
      places.push_back(memory.places[i]);
    }
    assembler_.store(memory.buffer, offsets, places, memory.size);
    return memory.buffer;
  }

  /// For a step. What is known already becomes a constant, and equal ones become one.
  Operand operand_of(const View& view, bool is_written) {
    Memory& memory = memory_of(view);
    Operand operand{view, -1, view.data - view.storage->data()};
    operand.view.storage = nullptr;
    const auto is_known = [](Place place) { return place.reg == Place::kConstants; };
    if (is_written || memory.is_stored || !view.device.is_cpu() || !std::ranges::all_of(memory.places, is_known)) {
      operand.buffer = stored(view);
      memory.version += is_written ? 1 : 0;
      if (is_written) memory.places.clear();
      return operand;
    }
    std::string bytes;
    for (const Place place : memory.places)
      bytes.append(reinterpret_cast<const char*>(assembler_.value_at(place)), memory.size);
    if (memory.places.empty()) {
      const auto [low, high] = extent_of(view);
      bytes.assign(reinterpret_cast<const char*>(view.data + low), high - low);
      operand.offset = -low;
    }
    const auto [found, is_new] = constants_.try_emplace(std::move(bytes));
    if (is_new) {
      found->second = lowered_.plan.add_constant(std::ssize(found->first));
      std::memcpy(lowered_.plan.buffers[found->second].data, found->first.data(), found->first.size());
    }
    operand.buffer = found->second;
    return operand;
  }

  Lowered lowered_;
  Assembler assembler_{lowered_.plan};
  std::unordered_map<const Storage*, Memory> memories_;
  std::unordered_map<std::string, int> constants_;
  std::array<int64_t, kSmallElements> offsets_{};
};

}  // namespace

std::optional<Lowered> lower(const std::function<Tensors(const Tensors&)>& function, std::span<const View> inputs,
                             bool with_dense_outputs) try {
  const Observer::Alone alone;
  const NoGradGuard off_the_tape;
  Lowering lowering;
  Tensors placeholders;
  for (const View& layout : inputs) placeholders.push_back(lowering.input(layout));
  return lowering.finish(function(placeholders), with_dense_outputs);
} catch (const Error& error) {
  write_log(LogLevel::kInfo, "a graph runs op by op, after ", error.what());
  return {};
}

}  // namespace spool::detail::plan
