#include <spool/autograd/plan/assembler.h>
#include <spool/autograd/plan/executable.h>
#include <spool/core/held.h>

namespace spool::detail::plan {

std::vector<View> layouts_of(Inputs inputs) {
  std::vector<View> layouts;
  for (const Input& input : inputs) layouts.push_back(*view_of(*input));
  return layouts;
}

/// Their types are those of the program, so only their strides may differ.
bool have_layouts(Inputs inputs, std::span<const View> layouts) {
  return std::ranges::equal(inputs, layouts, [](const Input& input, const View& layout) {
    const View& view = *view_of(*input);
    return (view.contiguous && layout.contiguous) || view.strides == layout.strides;
  });
}

Executable::Executable(const std::function<Tensors(const Tensors&)>& function, Inputs inputs, bool with_dense_outputs)
    : layouts_(layouts_of(inputs)), lowered_(lower(function, layouts_, with_dense_outputs)) {
  if (!lowered_) return;
  std::vector<int> homes(lowered_->plan.buffers.size());
  int next = 0;
  for (; next < std::ssize(inputs); ++next) homes[next] = next;
  for (const int result : lowered_->results) homes[result] = next++;
  for (const Operand& output : lowered_->outputs) homes_.push_back(homes[output.buffer]);
}

bool Executable::fits(Inputs inputs) const {
  return have_layouts(inputs, layouts_) && (!lowered_ || lowered_->plan.threads == get_num_threads());
}

Plan* Executable::take() const {
  if (Plan* plan = spare_.exchange(nullptr, std::memory_order_acquire)) return plan;
  const std::lock_guard lock(mutex_);
  if (more_spares_.empty()) return new Plan(lowered_->plan);  // NOLINT(bugprone-unchecked-optional-access)
  Plan* plan = more_spares_.back().release();
  more_spares_.pop_back();
  return plan;
}

void Executable::Lease::GiveBack::operator()(Plan* plan) const {
  std::unique_ptr<Plan> other(owner->spare_.exchange(plan, std::memory_order_acq_rel));
  if (other == nullptr) return;
  const std::lock_guard lock(owner->mutex_);
  owner->more_spares_.push_back(std::move(other));
}

bool Executable::Lease::run() try {
  runner_.run();
  return true;
} catch (const Doubt&) {
  return false;
}

bool Executable::run(Inputs inputs, Tensors& outputs) const {
  if (!lowered_) return false;
  const auto count = static_cast<int>(inputs.size());
  Lease lease(*this);
  for (int k = 0; k < count; ++k) {
    settle(*view_of(*inputs[k]), false);
    lease.point(k, view_of(*inputs[k])->data);
  }
  SmallVector<Ref<Storage>, 4> results(lowered_->results.size());
  for (size_t k = 0; k < results.size(); ++k) {
    const Buffer& buffer = lowered_->plan.buffers[lowered_->results[k]];
    results[k] = Storage::allocate(buffer.device, buffer.bytes);
    if (!results[k]) fail("Graph", "out of memory on ", buffer.device, " for a result of ", buffer.bytes, " bytes");
    lease.point(lowered_->results[k], results[k]->data());
  }
  if (!lease.run()) return false;

  outputs.reserve(homes_.size());
  for (size_t k = 0; k < homes_.size(); ++k) {
    const Operand& output = lowered_->outputs[k];
    const bool is_input = homes_[k] < count;
    Ref<Storage> storage = is_input ? inputs[homes_[k]]->impl().storage : results[homes_[k] - count];
    std::byte* first = is_input ? view_of(*inputs[homes_[k]])->data : storage->data();
    outputs.emplace_back(make_tensor(output.view, std::move(storage))).impl().view.data = first + output.offset;
  }
  return true;
}

}  // namespace spool::detail::plan
