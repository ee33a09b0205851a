// Tensor's ways to reach a gradient in the middle of a backward pass.
#include <spool/core/observer.h>
#include <spool/core/tape.h>

namespace spool {

using namespace detail;

namespace {

Port& port_of(const char* op, const Tensor& tensor) {
  const Edge& edge = tensor.edge(op);
  if (!edge.entry) fail(op, "the tensor does not require a gradient");
  return edge.entry->port(edge.output);
}

/// `register_hook` as an op, so that a graph attaches the hook at each call.
struct AttachHook : RuntimeOp {
  explicit AttachHook(Hook function) : hook(std::move(function)) {
    name = "register_hook";
    kind = Kind::kHook;
    forward_many = [](const Call& call) {
      if (call.input(0).requires_grad())
        port_of(call.op.name, call.input(0)).hooks.push_back(static_cast<const AttachHook&>(call.op).hook);
      return Outputs{};
    };
  }

  Hook hook;
};

}  // namespace

unsigned Tensor::add_hook(std::function<Tensor(Tensor)> hook) const {
  const std::vector<Hook>& hooks = port_of("register_hook", *this).hooks;
  if (!hook) fail("register_hook", "the function is empty");
  call_many(*std::make_shared<AttachHook>(std::move(hook)), {*this});
  return static_cast<unsigned>(hooks.size() - 1);
}

void Tensor::remove_hook(unsigned position) const {
  std::vector<Hook>& hooks = port_of("remove_hook", *this).hooks;
  if (position >= hooks.size() || !hooks[position]) fail("remove_hook", "the tensor has no hook ", position);
  tell_side_effect("remove_hook");
  hooks[position] = nullptr;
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
