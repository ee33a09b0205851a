// Tensor's ways to reach a gradient in the middle of a backward pass.
#include <spool/core/observer.h>
#include <spool/core/tape.h>

#include <algorithm>

namespace spool {

using namespace detail;

namespace {

Port& port_of(const char* op, const Tensor& tensor) {
  const Edge& edge = tensor.edge(op);
  if (!edge.entry) fail(op, "the tensor does not require a gradient");
  return edge.entry->port(edge.output);
}

/// What a port holds for each hook, in the order of their numbers. A number is never used again, so the last slot
/// always stays. The other removed ones go once they are half of all.
struct HookSlot {
  unsigned number;
  Hook function;         // empty once it is removed
  unsigned removed = 0;  // in the last slot: how many are

  static HookSlot& of(Hook& hook) { return *hook.target<HookSlot>(); }
  Tensor operator()(Tensor gradient) const { return function ? function(std::move(gradient)) : Tensor(); }
};

unsigned next_number(std::vector<Hook>& hooks) { return hooks.empty() ? 0 : HookSlot::of(hooks.back()).number + 1; }

/// `register_hook` as an op, so that a graph attaches the hook at each call.
struct AttachHook : RuntimeOp {
  explicit AttachHook(Hook function) : hook(std::move(function)) {
    name = "register_hook";
    kind = Kind::kHook;
    forward_many = [](const Call& call) {
      if (!call.input(0).requires_grad()) return Outputs{};
      std::vector<Hook>& hooks = port_of(call.op.name, call.input(0)).hooks;
      const unsigned removed = hooks.empty() ? 0 : HookSlot::of(hooks.back()).removed;
      hooks.emplace_back(HookSlot{next_number(hooks), static_cast<const AttachHook&>(call.op).hook, removed});
      return Outputs{};
    };
  }

  Hook hook;
};

}  // namespace

void Entry::release_hooks() {
  for (Port& port : ports()) {
    for (Hook& slot : port.hooks) {
      Hook& hook = HookSlot::of(slot).function;
      if (!hook) continue;
      hook = [op = op_->name](const Tensor& /*gradient*/) -> Tensor {
        fail("backward", "a hook on the result of ", op, " was freed by an earlier backward pass; ",
             "pass retain_graph = true to that one to go through the graph a second time");
      };
    }
  }
}

unsigned Tensor::add_hook(std::function<Tensor(Tensor)> hook) const {
  const unsigned number = next_number(port_of("register_hook", *this).hooks);
  if (!hook) fail("register_hook", "the function is empty");
  call_many(*std::make_shared<AttachHook>(std::move(hook)), {*this});
  return number;
}

void Tensor::remove_hook(unsigned position) const {
  std::vector<Hook>& hooks = port_of("remove_hook", *this).hooks;
  const auto found = std::ranges::partition_point(hooks, [&](Hook& x) { return HookSlot::of(x).number < position; });
  if (found == hooks.end() || HookSlot::of(*found).number != position || !HookSlot::of(*found).function)
    fail("remove_hook", "the tensor has no hook ", position);
  tell_side_effect("remove_hook");
  const Hook function = std::exchange(HookSlot::of(*found).function, nullptr);
  HookSlot& last = HookSlot::of(hooks.back());
  if (++last.removed <= hooks.size() / 2) return;
  last.removed = last.function ? 0 : 1;
  const auto is_removed = [](Hook& x) { return !HookSlot::of(x).function; };
  hooks.erase(std::remove_if(hooks.begin(), hooks.end() - 1, is_removed), hooks.end() - 1);
}

void Tensor::retain_grad() const {
  Port& port = port_of("retain_grad", *this);
  if (impl_->leaf != nullptr) return;
  tell_side_effect("retain_grad", kUseFunctionalGradients);
  impl_->leaf = port.leaf.lock();  // another handle to this result may have asked already
  if (impl_->leaf != nullptr) return;
  port.leaf = impl_->leaf = std::make_shared<Leaf>();
  impl_->leaf->alias = detach();
  impl_->leaf->alias.impl().edge = impl_->edge;
  impl_->leaf->is_result = true;
  impl_->leaf->wanted = true;
}

}  // namespace spool
