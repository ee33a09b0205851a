#include <spool/autograd/plan/recording.h>
#include <spool/autograd/plan/replay.h>
#include <spool/core/cuda.h>
#include <spool/core/grad_mode.h>

#include <cstring>

namespace spool::detail::plan {
namespace {

constexpr size_t kMostInstances = 4;

const void* stream_of(Device device) { return device.is_cpu() ? nullptr : cuda::current_stream(device).handle(); }

const char* compare_arguments(const Plan& plan, const Tensors& arguments) {
  if (arguments.size() != plan.parameters.size()) return "the number of arguments changed";
  for (size_t k = 0; k < arguments.size(); ++k) {
    const Parameter& parameter = plan.parameters[k];
    if (parameter.is_defined != arguments[k].defined()) return "an argument is undefined, or no longer is";
    if (!parameter.is_defined) continue;
    const TensorImpl& impl = arguments[k].impl();
    if (!have_one_layout(impl.view, parameter.layout))
      return "the shape, strides, dtype or device of an argument changed";
    if (parameter.leaf != (impl.leaf != nullptr || impl.edge.entry ? &impl : nullptr))
      return "an argument is another leaf";
    for (size_t before = 0; before < k; ++before) {
      if (arguments[before].is_same(arguments[k]) !=
          (plan.parameters[before].is_defined && plan.parameters[before].first_alike == parameter.first_alike)) {
        return "the arguments repeat in another way";
      }
    }
  }
  return plan.has_grad_mode != GradMode::is_enabled() ? "the gradient mode changed" : nullptr;
}

/// Whether an argument shares memory with another buffer, and one of the two is written.
bool has_hazard(const Plan& plan, const Tensors& arguments) {
  const auto range_of = [&](const Buffer& buffer) {
    const bool is_argument = buffer.kind == Buffer::kArgument;
    const auto base =
        reinterpret_cast<intptr_t>(is_argument ? view_of(arguments[buffer.index])->data : buffer.storage->data());
    const auto [low, high] =
        is_argument ? extent_of(*view_of(arguments[buffer.index])) : std::pair(buffer.low, buffer.high);
    return std::pair(base + low, base + high);
  };
  for (const Parameter& parameter : plan.parameters) {
    if (parameter.buffer < 0) continue;
    const Buffer& own = plan.buffers[parameter.buffer];
    const auto [low, high] = range_of(own);
    for (const int index : plan.outer_buffers) {
      const Buffer& other = plan.buffers[index];
      if (&other == &own || other.kind == Buffer::kGradient || !(own.is_written || other.is_written)) continue;
      if (const auto [first, end] = range_of(other); low < end && first < high) return true;
    }
  }
  return false;
}

class Replay {
 public:
  Replay(Plan& plan, const Tensors& arguments) : plan_(plan), arguments_(arguments) {}

  /// Other threads may add to the same gradients, so those stay locked.
  Mismatch take_gradients() {
    for (const Slot& slot : plan_.slots) {
      const std::shared_ptr<Leaf>& leaf = leaves_.emplace_back(slot.leaf.lock());
      if (leaf == nullptr) return {"a parameter was replaced", true};
    }
    for (const size_t k : plan_.slots_by_address) locks_.emplace_back(leaves_[k]->mutex);
    for (size_t k = 0; k < leaves_.size(); ++k) {
      const Slot& slot = plan_.slots[k];
      const Tensor& g = leaves_[k]->grad;
      if (slot.entry == Slot::kDropped) continue;
      if (g.defined() != (slot.entry == Slot::kOwned)) return {"which gradients exist changed"};
      if (!g.defined()) continue;
      const View& view = g.impl().view;
      if (!is_sole_owner(g) || g.requires_grad() || !have_one_layout(view, slot.layout) ||
          view.data - view.storage->data() != slot.offset) {
        return {"a gradient is held elsewhere too, or was replaced"};
      }
    }
    return {};
  }

  Tensors run(Arena& arena) {
    for (size_t k = 0; k < leaves_.size(); ++k) {
      if (plan_.slots[k].entry == Slot::kDropped) leaves_[k]->grad = Tensor();
    }
    bind(arena);
    size_t next = 0;
    for (Segment& segment : plan_.segments) {
      run_stages(next, segment.first);
      run_segment(segment);
      next = segment.end;
    }
    run_stages(next, plan_.stages.size());

    Tensors results;
    results.reserve(plan_.results.size());
    for (const Outcome& result : plan_.results) results.push_back(tensor_of(result));
    for (size_t k = 0; k < leaves_.size(); ++k) leaves_[k]->set_grad(tensor_of(plan_.slots[k].exit));
    bar_gradients(plan_, results);
    return results;
  }

 private:
  void bind(Arena& arena) {
    for (const int index : plan_.outer_buffers) {
      Buffer& buffer = plan_.buffers[index];
      if (buffer.kind == Buffer::kArgument) buffer.storage = arguments_[buffer.index].impl().storage.get();
      if (buffer.kind == Buffer::kGradient)
        buffer.storage = held_.emplace_back(leaves_[buffer.index]->grad.impl().storage).get();
      buffer.data = buffer.kind == Buffer::kArgument ? view_of(arguments_[buffer.index])->data : buffer.storage->data();
      if (buffer.is_written) buffer.storage->mark_written();
    }
    for (const int index : plan_.result_buffers) {
      Buffer& buffer = plan_.buffers[index];
      buffer.storage = held_.emplace_back(Storage::allocate(buffer.device, buffer.bytes)).get();
      if (buffer.storage == nullptr)
        fail("capture", "out of memory on ", buffer.device, " for a result of ", buffer.bytes, " bytes");
      buffer.data = buffer.storage->data();
    }
    for (const auto& [device, bytes] : plan_.arena_bytes) {
      std::byte* base = arena.at_least(device, bytes);
      for (const int index : plan_.placed_buffers) {
        Buffer& buffer = plan_.buffers[index];
        if (buffer.device == device)
          buffer.data = (buffer.home >= 0 ? plan_.buffers[buffer.home].data : base) + buffer.place;
      }
    }
  }

  void point(Step& step) const {
    for (Operand& operand : step.operands) {
      if (operand.buffer >= 0) operand.view.data = plan_.buffers[operand.buffer].data + operand.offset;
    }
  }

  void run_stages(size_t first, size_t end) {
    for (Stage& stage : std::span(plan_.stages).subspan(first, end - first)) {
      if (stage.workers > 0) {
        const std::pair<const Replay*, Stage*> job{this, &stage};
        const auto work = [](const void* context, int64_t worker) {
          const auto& [self, tiled] = *static_cast<decltype(&job)>(context);
          for (int64_t k = 0; k < tiled->workers; ++k) self->run_tiles(*tiled, worker, (worker + k) % tiled->workers);
        };
        for (Stage::Workspace& each : stage.workspaces) each.tiles_taken = 0;
        backend(kCPU).run_pieces(stage.workers, work, &job);
        continue;
      }
      Step& step = stage.chain ? *stage.chain : stage.steps[0];
      point(step);
      if (step.draws) step.attributes.set(*reinterpret_cast<const RandomKey*>(step.operands.back().view.data));
      step.function != nullptr ? step.function(step.call(pointers_)) : step.kernel(step.call(pointers_));
    }
  }

  /// The worker takes those tiles of `owner`'s share that nobody has yet.
  void run_tiles(Stage& stage, int64_t worker, int64_t owner) const {
    std::vector<Operand>& operands = stage.workspaces[worker].operands;
    if (operands.empty()) {
      for (const Step& step : stage.steps) operands.insert(operands.end(), step.operands.begin(), step.operands.end());
    }
    const Buffer& scratch = plan_.buffers[stage.scratch];
    std::byte* const tiles = scratch.data + scratch.bytes / stage.workers * worker;
    const int64_t granules = stage.rows / stage.granule;
    const int64_t start = granules * owner / stage.workers * stage.granule;
    const int64_t stop = granules * (owner + 1) / stage.workers * stage.granule;
    const std::atomic_ref taken(stage.workspaces[owner].tiles_taken);
    for (int64_t begin = 0; (begin = start + stage.tile_rows * taken.fetch_add(1, std::memory_order_relaxed)) < stop;) {
      const int64_t end =
          begin + stage.tile_rows < stop ? begin + stage.tile_rows : (owner + 1 < stage.workers ? stop : stage.rows);
      Operand* next = operands.data();
      for (const Step& step : stage.steps) {
        const int64_t scale = step.split.rows / stage.rows;
        for (size_t k = 0; k < step.operands.size(); ++k) {
          if (next[k].buffer < 0) continue;
          const Buffer& buffer = plan_.buffers[next[k].buffer];
          View& view = next[k].view;
          view.data = (buffer.is_private ? tiles + buffer.place : buffer.data) + next[k].offset;
          if ((step.split.operands >> k & 1) == 0) continue;
          if (!buffer.is_private) view.advance(begin * scale * view.strides[0]);
          if (view.sizes[0] == (end - begin) * scale) continue;
          view.sizes[0] = (end - begin) * scale;
          view.refresh();
        }
        step.kernel(step.call({next, step.operands.size()}, stage.workspaces[worker].pointers));
        next += step.operands.size();
      }
    }
  }

  void run_segment(Segment& segment) {
    const auto run = [&] { run_stages(segment.first, segment.end); };
    std::vector<const void*> addresses{stream_of(segment.device), cuda::allow_tf32() ? &segment : nullptr};
    for (const int buffer : segment.buffers) addresses.push_back(plan_.buffers[buffer].data);
    std::vector<Segment::Instance>& instances = segment.instances;
    const auto found =
        std::find_if(instances.begin(), instances.end(), [&](const auto& each) { return each.addresses == addresses; });
    if (found == instances.end()) {
      if (instances.size() == kMostInstances) instances.erase(instances.begin());
      instances.push_back({addresses, nullptr});
      return run();
    }
    if (found->graph == nullptr && !segment.has_failed)
      found->graph = backend(segment.device).make_graph(segment.device, run);
    segment.has_failed = found->graph == nullptr;
    segment.has_failed ? run() : found->graph->launch(std::span(addresses).subspan(2));
  }

  Tensor tensor_of(const Outcome& outcome) const {
    if (outcome.operand.buffer < 0) return outcome.handle != nullptr ? handle_to(outcome.handle) : Tensor();
    const Buffer& buffer = plan_.buffers[outcome.operand.buffer];
    View view = outcome.operand.view;
    view.data = buffer.data + outcome.operand.offset;
    buffer.storage->retain();
    return make_tensor(view, Ref(buffer.storage));
  }

  Plan& plan_;
  const Tensors& arguments_;
  std::vector<std::shared_ptr<Leaf>> leaves_;
  std::vector<std::unique_lock<std::mutex>> locks_;
  std::vector<Ref<Storage>> held_;
  std::vector<const View*> pointers_;
};

}  // namespace

std::byte* Arena::at_least(Device device, int64_t bytes) {
  const void* stream = stream_of(device);  // on another, the last replay may still be running
  std::erase_if(blocks_, [&](const Block& block) {
    return block.memory.device() == device && (block.memory.numel() < bytes || block.stream != stream);
  });
  for (const Block& block : blocks_) {
    if (block.memory.device() == device) return view_of(block.memory)->data;
  }
  return view_of(blocks_.emplace_back(Block{allocate_tensor("capture", {bytes}, kUInt8, device), stream}).memory)->data;
}

void prepare_replay(Plan& plan) {
  for (int index = 0; index < std::ssize(plan.buffers); ++index) {
    Buffer& buffer = plan.buffers[index];
    if (buffer.kind == Buffer::kConstant) buffer.data = buffer.storage->data();
    if (buffer.kind == Buffer::kResult) plan.result_buffers.push_back(index);
    if (buffer.was_there()) plan.outer_buffers.push_back(index);
    if (buffer.home != Buffer::kNowhere && !buffer.is_private) plan.placed_buffers.push_back(index);
  }
  // Gradients first, so that they get back the memory that they just gave up: a CUDA Graph needs the same addresses.
  std::stable_partition(plan.result_buffers.begin(), plan.result_buffers.end(), [&](int index) {
    return std::ranges::any_of(plan.slots, [&](const Slot& slot) { return slot.exit.operand.buffer == index; });
  });
  for (Stage& stage : plan.stages) stage.workspaces.resize(stage.workers);
  for (size_t k = 0; k < plan.slots.size(); ++k) plan.slots_by_address.push_back(k);
  std::sort(plan.slots_by_address.begin(), plan.slots_by_address.end(),
            [&](size_t a, size_t b) { return plan.slots[a].leaf.owner_before(plan.slots[b].leaf); });
}

Mismatch try_replay(Plan& plan, Arena& arena, const Tensors& arguments, Tensors& results) {
  if (const char* reason = compare_arguments(plan, arguments)) return {reason, false, true};
  for (const Guard& guard : plan.guards) {
    if (guard.alive.expired()) return {guard.change, true};
    if (guard.holds != nullptr && !guard.holds()) return {guard.change, guard.is_final};
  }
  if (has_hazard(plan, arguments))
    return {.reason = "an argument shares memory that is written", .needs_plain_call = true};
  Replay replay(plan, arguments);
  const Mismatch mismatch = replay.take_gradients();
  if (mismatch.reason == nullptr) results = replay.run(arena);
  return mismatch;
}

}  // namespace spool::detail::plan
