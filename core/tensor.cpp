#include <spool/core/error.h>
#include <spool/core/grad_mode.h>
#include <spool/core/held.h>
#include <spool/core/memory.h>
#include <spool/core/observer.h>
#include <spool/core/tape.h>
#include <spool/core/tensor.h>

#include <new>

namespace spool {
namespace detail {

TensorImpl::TensorImpl(const View& layout, Ref<Storage> memory) : view(layout), storage(std::move(memory)) {
  view.storage = storage.get();
}
TensorImpl::TensorImpl(const Shape& shape, int64_t numel, Dtype dtype, Ref<Storage> memory)
    : view{memory->data(), numel, dtype, memory->device(), true, shape, dense_strides(shape), memory.get()},
      storage(std::move(memory)) {}
TensorImpl::~TensorImpl() = default;

void destroy(TensorImpl* impl) noexcept {
  impl->~TensorImpl();
  free_block(impl, sizeof(TensorImpl));
}

Tensor make_tensor(const View& view, Ref<Storage> storage) {
  return Tensor(Ref(new (allocate_block(sizeof(TensorImpl))) TensorImpl(view, std::move(storage))));
}

Tensor allocate_tensor(const char* op, const Shape& shape, Dtype dtype, Device device) {
  const int64_t numel = shape.empty() ? 1 : checked_numel(op, shape);
  const int64_t bytes = numel * element_size(dtype);
  if (device.is_cuda() && !device.has_index()) device = resolved(device);
  Ref<Storage> storage = Storage::allocate(device, bytes);
  if (!storage) fail(op, "out of memory on ", device, " for ", bytes, " bytes (", dtype, " ", shape, ")");
  return Tensor(Ref(new (allocate_block(sizeof(TensorImpl))) TensorImpl(shape, numel, dtype, std::move(storage))));
}

namespace {

int64_t existing_axis(const char* op, int64_t dim, const Shape& shape) {
  if (shape.empty()) fail(op, "a 0-d tensor has no axis ", dim);
  return wrap_axis(op, dim, shape);
}

}  // namespace
}  // namespace detail

using namespace detail;

void Tensor::refuse_undefined(const char* op) { fail(op, "the tensor is undefined"); }

void Scalar::refuse(const char* op) const { fail(op, *this, " does not fit the type that was asked for"); }

int64_t Tensor::size(int64_t dim) const { return sizes()[existing_axis("size", dim, sizes())]; }
int64_t Tensor::stride(int64_t dim) const { return strides()[existing_axis("stride", dim, sizes())]; }

void Tensor::check_accessor(int64_t rank) const {
  if (!is_cpu()) fail("accessor", "the tensor is on ", device(), "; call cpu() first");
  if (rank != dim()) fail("accessor", "shape ", sizes(), " does not have ", rank, " axes");
}

std::byte* detail::host_data(const Tensor& tensor) {
  std::byte* data = tensor.impl("data_ptr").view.data;
  Observer::tell(&Observer::on_read, "data_ptr", tensor, true);
  settle(tensor.impl().view, true);
  return data;
}

void* Tensor::data_ptr() const {
  std::byte* data = host_data(*this);
  Observer::tell(&Observer::on_touch, *this);
  impl_->storage->expose();
  return data;
}

void* Tensor::data_as(Dtype dtype) const {
  const View& view = impl("data_ptr").view;
  if (view.dtype != dtype) fail("data_ptr", "asked for ", dtype, " elements of a ", view.dtype, " tensor");
  return data_ptr();
}

Scalar Tensor::item() const {
  const View& view = impl("item").view;
  if (view.numel != 1) fail("item", "shape ", view.sizes, " has ", view.numel, " elements, not one");
  Observer::tell(&Observer::on_touch, *this);
  Observer::tell(&Observer::on_read, "item", *this, false);
  if (!view.device.is_cpu()) {
    const NoGradGuard off_the_tape;
    return cpu().item();
  }
  settle(view, false);
  return visit_dtype(view.dtype, [&]<class T>(T) { return Scalar(*reinterpret_cast<const T*>(view.data)); });
}

Tensor Tensor::dense_on_host(Dtype dtype) const {
  const Dtype own = impl("to_vector").view.dtype;
  if (promote_types(own, dtype) != dtype && !(is_floating(own) && is_floating(dtype)))
    fail("to_vector", "the elements are ", own, ", and may not fit ", dtype, "; call to() first");
  const OpScope scope("to_vector");
  Observer::tell(&Observer::on_touch, *this);
  Observer::tell(&Observer::on_read, "to_vector", *this, false);
  Tensor dense = detach().to(kCPU, dtype).contiguous();
  settle(dense.impl().view, false);
  return dense;
}

Tensor Tensor::detach() const {
  const TensorImpl& self = impl("detach");
  Tensor detached = make_tensor(self.view, self.storage);
  detached.impl().is_frozen = self.is_frozen || (self.leaf != nullptr && !self.leaf->is_result);
  return detached;
}

bool Tensor::is_leaf() const { return !edge("is_leaf").entry || (impl_->leaf != nullptr && !impl_->leaf->is_result); }

const Tensor& Tensor::requires_grad_(bool wanted) const {
  TensorImpl& self = impl("requires_grad_");
  self.is_frozen = !wanted && is_leaf();
  if (wanted == requires_grad()) return *this;
  if (!is_leaf()) fail("requires_grad_", "the result of ", self.edge.entry->op().name, " is not a leaf; use detach()");
  if (is_integral(dtype())) fail("requires_grad_", "a tensor of dtype ", dtype(), " cannot have a gradient");
  Leaf& leaf = leaf_of(*this);
  leaf.wanted = wanted;
  self.base = {};
  self.is_stray = false;
  self.edge = wanted ? leaf.alias.impl().edge : Edge{};
  return *this;
}

Tensor Tensor::grad() const {
  Leaf* leaf = impl("grad").leaf.get();
  tell_side_effect("grad", kUseFunctionalGradients);
  if (leaf == nullptr) return {};
  const std::lock_guard lock(leaf->mutex);
  return leaf->grad;
}

Tensor& Tensor::mutable_grad() const {
  if (!is_leaf()) fail("mutable_grad", "the result of ", impl_->edge.entry->op().name, " is not a leaf");
  tell_side_effect("mutable_grad", kUseFunctionalGradients);
  Leaf& leaf = leaf_of(*this);
  leaf.untouched_version.reset();
  return leaf.grad;
}

void detail::clear_gradient(const Tensor& parameter, bool drops) {
  Leaf* leaf = parameter.impl("zero_grad").leaf.get();
  tell_side_effect("zero_grad");
  if (leaf == nullptr) return;
  const std::lock_guard lock(leaf->mutex);
  leaf->grad = drops || !leaf->grad.defined() ? Tensor() : leaf->grad.detach().zero_();
}

}  // namespace spool
