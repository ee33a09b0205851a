// The recording holds no tensor and no storage, since the code that it watches counts their owners.
#include <spool/autograd/plan/recording.h>
#include <spool/core/grad_mode.h>
#include <spool/ops/creation.h>
#include <spool/ops/random/draws.h>

#include <cstring>
#include <map>
#include <unordered_map>
#include <unordered_set>

namespace spool::detail::plan {
namespace {

/// What of a handle decides the ops that it goes through.
struct HandleState {
  const Storage* storage;
  const Entry* entry;
  bool has_leaf;
  std::pair<size_t, int64_t> hooks{};  // ever added, and removed

  explicit HandleState(const TensorImpl& impl)
      : storage(impl.storage.get()), entry(impl.edge.entry.get()), has_leaf(impl.leaf != nullptr) {
    if (entry == nullptr || impl.edge.entry->ports().empty()) return;
    const std::vector<Hook>& all = impl.edge.entry->ports()[impl.edge.output].hooks;
    hooks = {all.size(), std::count(all.begin(), all.end(), nullptr)};
  }
  bool operator==(const HandleState&) const = default;
};

class Recording final : public Recorder {
 public:
  explicit Recording(const Tensors& arguments) : arguments_(arguments) {
    static constinit std::atomic<uint32_t> next_tag{1};
    first_tag_ = next_tag.fetch_add(arguments.size());
    plan_->has_grad_mode = GradMode::is_enabled();
    plan_->parameters = parameters_of(arguments);
  }

  Recorded run(const std::function<Tensors(const Tensors&)>& function) {
    Tensors results = call_with_tags(function);
    for (const Tensor& result : results) plan_->results.push_back(outcome_of(result));
    settle_gradients();
    if (!refusal_.empty()) return {results, nullptr, refusal_};

    // With the graph gone, whatever still holds a tensor is the function's doing.
    for (size_t k = 0; k < results.size(); ++k) {
      if (plan_->results[k].operand.buffer >= 0) results[k] = results[k].detach();
    }
    check_nothing_is_kept(results);
    check_surroundings();
    const Pause pause;
    bar_gradients(*plan_, results);
    return {results, refusal_.empty() ? std::move(plan_) : nullptr, refusal_};
  }

  void run_kernel(KernelId id, Dtype dtype, Kernel kernel, const KernelCall& call) override {
    Step& step = add_step(call);
    std::tie(step.id, step.dtype, step.kernel) = std::tuple(id, dtype, kernel);
    if (is_random(id)) {
      const auto [seed, counter] = call.attributes.as<RandomKey>();
      const auto drawn = draws_.find({seed, counter});
      drawn != draws_.end() ? step.operands.push_back(bytes_of(*plan_, drawn->second))
                            : refuse("it repeats a draw from before the call");
      step.draws = true;
    }
    execute(call, kernel);
  }

  void run_function(const KernelCall& call, const HostFunction& function) override {
    add_step(call).function = function;
    execute(call, function);
  }

  void on_allocated(Storage& storage) override {
    if (storage.is_users()) return refuse("from_blob borrows memory that may not last");
    storages_[&storage] = {plan_->add({Buffer::kTemporary, storage.device(), static_cast<int64_t>(storage.bytes())})};
  }

  void on_freed(const Storage& storage) noexcept override { storages_.erase(&storage); }

  void on_made(const TensorImpl& tensor) override {
    if (!is_own(tensor.view)) own_views_.insert(&tensor);
    if (!is_own(tensor.view) || argument_of(tensor.view) >= 0) outer_views_[&tensor] = tensor.lifeline.watch();
  }

  void on_used(const Tensor& tensor) override {
    if (!tensor.defined()) return;
    TensorImpl& impl = tensor.impl();
    if (is_own(impl.view) || own_views_.contains(&impl) || !seen_.insert(&impl).second) return;
    const bool is_leaf = !impl.edge.entry || impl.edge.entry->inputs().empty();
    if (!is_leaf) refuse("it uses a tensor from outside that is the result of an op on the tape");
    handles_.push_back({&impl, impl.lifeline.watch(), HandleState(impl)});
  }

  void on_host_access(const char* op, const Tensor& /*tensor*/) override {
    refuse(concat(blamed_op(op), " reads or writes values on the host"));
  }

  void on_filled(const Tensor& tensor) override { storages_.at(tensor.impl().storage.get()).is_filled_by_host = true; }

  void on_gradient(Leaf& leaf, bool is_dropped) override {
    const auto [known, is_new] = slots_.try_emplace(&leaf);
    if (!is_new && !known->second.expired()) return;
    known->second = leaf.weak_from_this();
    if (is_own(leaf.alias.impl().view) || own_views_.contains(&leaf.alias.impl())) return;  // made by this call
    Slot slot{leaf.weak_from_this(), is_dropped ? Slot::kDropped : Slot::kUndefined};
    if (leaf.is_result) refuse("it uses a tensor from outside that is the result of an op on the tape");
    if (!is_dropped && leaf.grad.defined()) {
      if (!is_sole_owner(leaf.grad) || leaf.grad.requires_grad())
        return refuse("it uses a gradient that is held elsewhere too");
      slot.entry = Slot::kOwned;
      slot.layout = leaf.grad.impl().view;
      slot.offset = slot.layout.data - slot.layout.storage->data();
      const int buffer = plan_->add(
          {.kind = Buffer::kGradient, .device = slot.layout.device, .index = static_cast<int>(plan_->slots.size())});
      storages_[slot.layout.storage] = {buffer};
    }
    plan_->slots.push_back(slot);
  }

  void on_draw(uint64_t seed, uint64_t counter, int64_t count) override {
    const int place = plan_->add({Buffer::kTemporary, kCPU, sizeof(RandomKey)});
    draws_[{seed, counter}] = place;
    const auto draw = [count](const KernelCall& call) { new (call.output().data) RandomKey(reserve_draws(count)); };
    plan_->steps.push_back({.op = "draw", .function = draw, .operands = {bytes_of(*plan_, place)}, .outputs = 1});
  }

  void guard(const Lifeline& lifeline, Owner owner, std::function<bool()> holds, const char* change) override {
    Lifeline::Watch& watch = guarded_[&lifeline];
    if (!watch.expired()) return;
    watch = lifeline.watch();
    settings_.emplace_back(Guard{watch, std::move(holds), change, false}, owner);
  }

  void refuse(const std::string& reason) override {
    if (refusal_.empty()) refusal_ = reason;
  }

 private:
  struct Known {
    int buffer;
    bool is_filled_by_host = false;  // and not yet used
  };
  struct Handle {
    TensorImpl* impl;
    Lifeline::Watch alive;
    HandleState state;
  };

  int argument_of(const View& view) const {
    return view.tag - first_tag_ < arguments_.size() ? static_cast<int>(view.tag - first_tag_) : -1;
  }

  /// Whether each call has other memory for it.
  bool is_own(const View& view) const {
    const auto found = storages_.find(view.storage);
    return argument_of(view) >= 0 ||
           (found != storages_.end() && plan_->buffers[found->second.buffer].kind != Buffer::kClosedOver);
  }

  /// An argument may share its memory with what the function closes over, so its views are told apart by a tag.
  Tensors call_with_tags(const std::function<Tensors(const Tensors&)>& function) {
    Tensors tagged = arguments_;
    for (size_t k = 0; k < tagged.size(); ++k) {
      Parameter& parameter = plan_->parameters[k];
      if (!parameter.is_defined || parameter.leaf != nullptr) {
        on_used(tagged[k]);
      } else if (parameter.first_alike < k) {
        tagged[k] = tagged[parameter.first_alike];
      } else {
        View view = parameter.layout;
        view.tag = first_tag_ + k;
        parameter.buffer = plan_->add({.kind = Buffer::kArgument, .device = view.device, .index = static_cast<int>(k)});
        tagged[k] = make_tensor(view, tagged[k].impl().storage);
      }
    }
    Tensors results = function(tagged);
    for (size_t k = 0; k < tagged.size(); ++k) {
      if (plan_->parameters[k].buffer < 0 || tagged[k].impl().leaf == nullptr) continue;
      refuse("it calls requires_grad_ on an argument; detach() that first");
      std::tie(arguments_[k].impl().leaf, arguments_[k].impl().edge) =
          std::tie(tagged[k].impl().leaf, tagged[k].impl().edge);
    }
    return results;
  }

  Operand operand_of(const View& view, bool is_written) {
    Operand operand{view};
    operand.view.tag = 0;
    if (const int argument = argument_of(view); argument >= 0) {
      operand.buffer = plan_->parameters[argument].buffer;
      operand.offset = view.data - plan_->parameters[argument].layout.data;
    } else {
      operand.buffer = buffer_of(*view.storage, view.device);
      operand.offset = view.data - view.storage->data();
    }
    Buffer& buffer = plan_->buffers[operand.buffer];
    buffer.is_written = buffer.is_written || is_written;
    if (buffer.kind == Buffer::kClosedOver) {
      const auto [low, high] = extent_of(view);
      buffer.low = std::min(buffer.low, operand.offset + low);
      buffer.high = std::max(buffer.high, operand.offset + high);
    }
    return operand;
  }

  int buffer_of(Storage& storage, Device device) {
    const auto [found, is_new] = storages_.try_emplace(&storage);
    Known& known = found->second;
    if (is_new) {
      known.buffer = plan_->add({.kind = Buffer::kClosedOver, .device = device, .storage = &storage, .low = INT64_MAX});
      plan_->guards.push_back({storage.lifeline().watch(), nullptr, "a tensor that it closes over was replaced", true});
    }
    if (std::exchange(known.is_filled_by_host, false)) {
      const int constant = plan_->add_constant(static_cast<int64_t>(storage.bytes()));
      std::memcpy(plan_->buffers[constant].storage->data(), storage.data(), storage.bytes());
      plan_->steps.push_back(copy_step("constant", bytes_of(*plan_, known.buffer), bytes_of(*plan_, constant)));
    }
    return known.buffer;
  }

  Step& add_step(const KernelCall& call) {
    Step step{.op = blamed_op(call.op), .attributes = call.attributes, .outputs = call.outputs.size()};
    step.operands.reserve(call.outputs.size() + call.inputs.size());
    for (const View* view : call.outputs)
      step.operands.push_back(view != nullptr ? operand_of(*view, true) : Operand());
    for (const View* view : call.inputs)
      step.operands.push_back(view != nullptr ? operand_of(*view, false) : Operand());
    ++plan_->recorded_steps;
    return plan_->steps.emplace_back(std::move(step));
  }

  template <class Function>
  void execute(const KernelCall& call, const Function& function) try {
    const Pause pause;
    function(call);
  } catch (...) {
    refuse(concat("it goes on after an error in ", call.op));
    throw;
  }

  Outcome outcome_of(const Tensor& tensor) {
    if (!tensor.defined()) return {};
    on_used(tensor);
    TensorImpl& impl = tensor.impl();
    if (!is_own(impl.view) && !own_views_.contains(&impl)) return {.operand = {}, .handle = &impl};
    if (impl.leaf != nullptr && impl.leaf->grad.defined())
      refuse("it returns a tensor with a grad(); return that instead");
    const Outcome outcome{
        .operand = operand_of(impl.view, false), .requires_grad = tensor.requires_grad(), .is_leaf = tensor.is_leaf()};
    Buffer& buffer = plan_->buffers[outcome.operand.buffer];
    if (buffer.kind == Buffer::kTemporary) buffer.kind = Buffer::kResult;
    return outcome;
  }

  void settle_gradients() {
    for (Slot& slot : plan_->slots) {
      const std::shared_ptr<Leaf> leaf = slot.leaf.lock();
      if (leaf == nullptr) continue;
      const std::lock_guard lock(leaf->mutex);
      if (!leaf->grad.defined()) continue;
      if (leaf->grad.requires_grad() || !is_own(leaf->grad.impl().view)) {
        refuse("it leaves a gradient that is on the tape, or that it did not compute");
      }
      slot.exit = outcome_of(leaf->grad);
    }
  }

  void check_nothing_is_kept(const Tensors& results) {
    std::unordered_map<const Storage*, uint32_t> holders;
    bool is_kept = false;
    for (size_t k = 0; k < results.size(); ++k) {
      if (plan_->results[k].operand.buffer >= 0) ++holders[results[k].impl().storage.get()];
    }
    for (const Slot& slot : plan_->slots) {
      const std::shared_ptr<Leaf> leaf = slot.leaf.lock();
      if (leaf == nullptr) continue;
      const std::lock_guard lock(leaf->mutex);
      if (!leaf->grad.defined()) continue;
      is_kept = is_kept || leaf->grad.impl().owners() > 1;
      ++holders[leaf->grad.impl().storage.get()];
    }
    for (const auto& [storage, known] : storages_) {
      if (plan_->buffers[known.buffer].kind == Buffer::kClosedOver) continue;
      is_kept = is_kept || !holders.contains(storage) || storage->owners() != holders[storage];
    }
    for (const Tensor& result : results) outer_views_.erase(result.defined() ? &result.impl() : nullptr);
    for (const auto& [view, alive] : outer_views_) is_kept = is_kept || !alive.expired();
    if (is_kept) refuse("it keeps a tensor beyond the call; write to one that it closes over, with copy_ or add_");
  }

  void check_surroundings() {
    for (const auto& [impl, alive, state] : handles_) {
      if (!alive.expired() && impl->edge.entry) plan_->leaves.push_back(impl);
      if (alive.expired() || HandleState(*impl) != state) {
        refuse("it replaces or changes a tensor that it closes over");
        continue;
      }
      // A variable that is given another tensor lets go of this one.
      plan_->guards.push_back(
          {alive, [impl = impl, owners = impl->owners() - returned(impl)] { return impl->owners() >= owners; },
           "a tensor that it closes over, or a leaf that it takes, was replaced", true});
      plan_->guards.push_back({alive, [impl = impl, state = state] { return HandleState(*impl) == state; },
                               "a tensor that it closes over was moved, frozen, unfrozen or given a hook", false});
    }
    for (auto& [guard, owner] : settings_) {
      if (owner == Owner::kMustLast || !guard.alive.expired()) plan_->guards.push_back(std::move(guard));
    }
    for (const Guard& guard : plan_->guards) {
      if (guard.alive.expired()) refuse("something that it uses does not outlive the call");
    }
    if (refusal_.empty()) check_overlaps();
  }

  uint32_t returned(const TensorImpl* impl) const {
    return std::count_if(plan_->results.begin(), plan_->results.end(),
                         [&](const Outcome& each) { return each.handle == impl; });
  }

  /// The order of the steps is free where their buffers differ, so those must not share memory.
  void check_overlaps() {
    for (const Buffer& a : plan_->buffers) {
      if (a.kind != Buffer::kClosedOver || !a.storage->is_users()) continue;
      for (const Buffer& b : plan_->buffers) {
        if (&a == &b || b.kind != Buffer::kClosedOver || !(a.is_written || b.is_written)) continue;
        const std::ptrdiff_t gap =
            reinterpret_cast<intptr_t>(b.storage->data()) - reinterpret_cast<intptr_t>(a.storage->data());
        if (a.low < gap + b.high && gap + b.low < a.high) refuse("it writes to borrowed memory that two tensors share");
      }
    }
  }

  const Tensors& arguments_;
  uint32_t first_tag_;
  std::unique_ptr<Plan> plan_ = std::make_unique<Plan>();
  std::string refusal_;

  std::unordered_map<const Storage*, Known> storages_;  // that are alive
  std::unordered_set<const TensorImpl*> own_views_;     // made by the call, of memory that is closed over
  std::unordered_map<const TensorImpl*, Lifeline::Watch> outer_views_;  // those, and the views of arguments
  std::unordered_set<const TensorImpl*> seen_;
  std::vector<Handle> handles_;
  std::unordered_map<const Leaf*, std::weak_ptr<Leaf>> slots_;
  std::map<std::pair<uint64_t, uint64_t>, int> draws_;
  std::unordered_map<const Lifeline*, Lifeline::Watch> guarded_;
  std::vector<std::pair<Guard, Owner>> settings_;
};

}  // namespace

Recorded record_call(const std::function<Tensors(const Tensors&)>& function, const Tensors& arguments) {
  return Recording(arguments).run(function);
}

std::vector<Parameter> parameters_of(const Tensors& arguments) {
  std::vector<Parameter> parameters(arguments.size());
  for (size_t k = 0; k < arguments.size(); ++k) {
    if (!arguments[k].defined()) continue;
    const TensorImpl& impl = arguments[k].impl();
    parameters[k] = {true, impl.view, 0, impl.leaf != nullptr || impl.edge.entry ? &impl : nullptr};
    while (!arguments[parameters[k].first_alike].is_same(arguments[k])) ++parameters[k].first_alike;
  }
  return parameters;
}

void bar_gradients(const Plan& plan, const Tensors& results) {
  static constexpr Op kCapture{
      .name = "capture",
      .gradient = [](const Context& /*e*/, const Tensor& /*g*/) -> Gradients {
        throw Error(
            "capture: no gradient passes back through the result of a captured function; call backward inside it");
      },
  };
  // With this among the inputs, the entry is reached whatever the function closes over.
  static const auto* const always = new Tensor(zeros({}).requires_grad_());
  Tensors leaves;
  std::vector<Input> inputs{*always};
  for (size_t k = 0; k < results.size(); ++k) {
    if (plan.results[k].is_leaf && plan.results[k].requires_grad) results[k].requires_grad_();
    if (!plan.results[k].requires_grad || plan.results[k].is_leaf) continue;
    if (leaves.empty()) {
      std::transform(plan.leaves.begin(), plan.leaves.end(), std::back_inserter(leaves), handle_to);
      inputs.insert(inputs.end(), leaves.begin(), leaves.end());
    }
    add_to_tape({kCapture, inputs, {}}, {&results[k], 1});
  }
}

}  // namespace spool::detail::plan
