// Tensor's ways to reach a gradient in the middle of a backward pass.
#include <spool/core/recorder.h>
#include <spool/core/tape.h>

namespace spool {

using namespace detail;

namespace {

Port& port_of(const char* op, const Tensor& tensor) {
  const Edge& edge = tensor.impl(op).edge;
  tell_recorder(&Recorder::on_used, tensor);
  if (!edge.entry) fail(op, "the tensor does not require a gradient");
  return edge.entry->port(edge.output);
}

}  // namespace

unsigned Tensor::add_hook(std::function<Tensor(Tensor)> hook) const {
  std::vector<Hook>& hooks = port_of("register_hook", *this).hooks;
  if (!hook) fail("register_hook", "the function is empty");
  hooks.push_back(std::move(hook));
  return static_cast<unsigned>(hooks.size() - 1);
}

void Tensor::remove_hook(unsigned position) const {
  std::vector<Hook>& hooks = port_of("remove_hook", *this).hooks;
  if (position >= hooks.size() || !hooks[position]) fail("remove_hook", "the tensor has no hook ", position);
  hooks[position] = nullptr;
}

void Tensor::retain_grad() const {
  Port& port = port_of("retain_grad", *this);
  if (impl_->leaf != nullptr) return;
  impl_->leaf = port.leaf.lock();  // another handle to this result may have asked already
  if (impl_->leaf != nullptr) return;
  port.leaf = impl_->leaf = std::make_shared<Leaf>();
  impl_->leaf->alias = detach();
  impl_->leaf->alias.impl().edge = impl_->edge;
  impl_->leaf->is_result = true;
  impl_->leaf->wanted = true;
}

}  // namespace spool
