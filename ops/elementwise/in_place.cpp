#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/copy.h>
#include <spool/ops/in_place.h>

#include <utility>

namespace spool {

using namespace detail;

namespace {

/// Whether two indices may name one element: some axis does not step past all the finer ones.
bool overlaps_itself(const View& view) {
  if (view.contiguous) return false;
  for (int64_t axis = 0; axis < view.sizes.rank(); ++axis) {
    int64_t reach = 0;
    for (int64_t other = 0; other < view.sizes.rank(); ++other) {
      if (other != axis && view.strides[other] <= view.strides[axis])
        reach += (view.sizes[other] - 1) * view.strides[other];
    }
    if (view.sizes[axis] > 1 && view.strides[axis] <= reach) return true;
  }
  return false;
}

bool same_elements(const View& a, const View& b) {
  return a.data == b.data && a.dtype == b.dtype && a.sizes == b.sizes && a.strides == b.strides;
}

bool may_overlap(const View& a, const View& b) {
  const auto end = [](const View& view) {
    int64_t last = 0;
    for (int64_t axis = 0; axis < view.sizes.rank(); ++axis) last += (view.sizes[axis] - 1) * view.strides[axis];
    return view.data + (last + 1) * element_size(view.dtype);
  };
  return a.numel > 0 && b.numel > 0 && std::less()(a.data, end(b)) && std::less()(b.data, end(a));
}

void check_broadcasts(const char* op, const Tensor& target, const Tensor& source) {
  const Shape& from = source.impl(op).view.sizes;
  if (broadcast_shapes(op, target.sizes(), from) != target.sizes())
    fail(op, "shape ", from, " does not broadcast to the target's shape ", target.sizes());
}

struct Writing {
  Word<KernelId> kernel;  // kCopy, or one that combines the target with the source
  Word<Dtype> operands{};
};

/// Of (target, source).
constexpr Op kWrite{
    .name = "write",
    .kind = Kind::kWrite,
    .forward_many =
        [](const Call& call) {
          const auto [kernel, operands] = call.as<Writing>();
          const View& to = call.view(0);
          const bool is_copy = kernel == KernelId::kCopy;
          const bool is_same = same_elements(to, call.view(1));
          // The write must not change the source before that is read.
          const Tensor source = may_overlap(to, call.view(1)) && !is_same ? clone(call.input(1)) : call.input(1);
          if (!is_copy) {
            launch(call.op.name, kernel, operands, {&to}, {&to, view_of(source)});
          } else if (!is_same) {
            copy_elements(call.op.name, to, *view_of(source));
          }
          call.input(0).impl().storage->mark_written();
          return Outputs{};
        },
};

const Tensor& write(const Tensor& target, const Tensor& source, const Writing& writing) {
  call_many({kWrite, std::array<Input, 2>{target, source}, writing});
  return target;
}

void check_result_fits(const char* op, Dtype result, const Tensor& target) {
  if (category(result) > category(target.dtype()))
    fail(op, "a ", result, " result does not fit a target of dtype ", target.dtype());
}

const Tensor& apply(const char* name, Update kind, const Tensor& target, const Tensor& other) {
  const Op& op = op_of(kind);
  const OpScope scope(name);
  check_writable(name, target, other, op.name);
  check_broadcasts(name, target, other);
  const std::array<Input, 2> inputs{target, other};
  const Attributes none;
  const Call call{op, inputs, none};
  check_inputs(call);
  const Result result = op.result(call);
  check_result_fits(name, result.dtype, target);
  return write(target, other, {op.kernel, result.operands});
}

Tensor scaled(const char* op, const Tensor& target, const Tensor& other, const Scalar& alpha) {
  const OpScope scope(op);
  return alpha.to<std::complex<double>>() == 1.0 ? other : times_alpha(target, other, alpha).first;
}

/// Whether `variable = variable + x` would look like a write in place to the rest of the program.
bool can_rebind(const Tensor& variable) {
  const TensorImpl& impl = variable.impl();
  uint32_t holders = 1;
  if (impl.edge.entry) {
    if (impl.leaf != nullptr) return false;
    for (const SavedValue& saved : impl.edge.entry->saved()) {  // its own entry may have saved it as the output
      if (saved.tensor.defined() && saved.tensor.impl().storage.get() == impl.storage.get()) ++holders;
    }
  }
  return impl.owners() == 1 && impl.storage->owners() == holders && !impl.storage->is_users();
}

}  // namespace

namespace detail {

void check_writable(const char* op, const Tensor& target, const Tensor& source, const char* instead) {
  const View& view = target.impl(op).view;
  if (GradMode::is_enabled() && (target.requires_grad() || source.requires_grad())) {
    fail(op, "cannot write in place, since the ", target.requires_grad() ? "target" : "source",
         " needs a gradient; use ", instead != nullptr ? concat(instead, " for a new tensor, or ") : "",
         "NoGradGuard to leave the tape",
         tracing.general != 0 ? ". Under record, vmap or scan the arguments may need one too" : "");
  }
  Observer::tell(&Observer::on_touch, target);
  Observer::tell(&Observer::on_touch, source);
  if (overlaps_itself(view)) {
    fail(op, "a target of shape ", view.sizes, " with strides ", view.strides, " overlaps itself; write to a clone()");
  }
}

void update(Update kind, const Tensor& target, Tensor* variable, const Tensor& other) {
  static constexpr std::array kNames{"operator+=", "operator-=", "operator*=", "operator/="};
  const char* name = kNames.at(static_cast<size_t>(kind));
  const OpScope scope(name);
  const bool on_tape = GradMode::is_enabled() && (target.requires_grad() || other.requires_grad());
  const bool changes_device =
      target.is_cpu() && target.dim() == 0 && !other.is_cpu();  // a total that began as zeros({})
  // A total widens as it would by `+`. An activation keeps its dtype, which the next layer expects.
  const bool is_total = target.dim() == 0 || (on_tape && !target.requires_grad() && other.dtype() == kFloat64);
  const bool gains_digits =
      is_total && target.dtype() == kFloat32 && other.dtype() == kFloat64 && !target.impl().storage->is_exposed();
  if (tracing.general != 0) Observer::tell(&Observer::on_touch, target);
  if (!(on_tape || changes_device || gains_digits) || variable == nullptr || !can_rebind(target)) {
    apply(name, kind, target, other);
    return;
  }
  check_broadcasts(name, target, other);
  const Tensor result = call_op(op_of(kind), {target, other});
  check_result_fits(name, result.dtype(), target);
  *variable = (on_tape && is_total) || gains_digits ? result : to(result, target.dtype());
}

void update(Update kind, const Tensor& target, Tensor* variable, const Scalar& other) {
  update(kind, target, variable, number("compound assignment", other, target));
}

}  // namespace detail

const Tensor& Tensor::add_(const Tensor& other, const Scalar& alpha) const {
  return apply("add_", Update::kPlus, *this, scaled("add_", *this, other, alpha));
}
const Tensor& Tensor::sub_(const Tensor& other, const Scalar& alpha) const {
  return apply("sub_", Update::kMinus, *this, scaled("sub_", *this, other, alpha));
}
const Tensor& Tensor::mul_(const Tensor& other) const { return apply("mul_", Update::kTimes, *this, other); }
const Tensor& Tensor::div_(const Tensor& other) const { return apply("div_", Update::kOver, *this, other); }

const Tensor& Tensor::add_(const Scalar& other) const { return add_(number("add_", other, *this)); }
const Tensor& Tensor::sub_(const Scalar& other) const { return sub_(number("sub_", other, *this)); }
const Tensor& Tensor::mul_(const Scalar& other) const { return mul_(number("mul_", other, *this)); }
const Tensor& Tensor::div_(const Scalar& other) const { return div_(number("div_", other, *this)); }

const Tensor& Tensor::copy_(const Tensor& source) const {
  check_writable("copy_", *this, source, "where, cat or stack");
  const OpScope scope("copy_");
  check_broadcasts("copy_", *this, source);
  return write(*this, source, {KernelId::kCopy});
}

const Tensor& Tensor::fill_(const Scalar& value) const {
  const OpScope scope("fill_");
  check_fits("fill_", value, dtype());
  return copy_(number("fill_", value, *this));
}

const Tensor& Tensor::zero_() const {
  const OpScope scope("zero_");
  return fill_(0);
}

const Tensor& Tensor::clamp_(const std::optional<Scalar>& min, const std::optional<Scalar>& max) const {
  const OpScope scope("clamp_");
  check_writable("clamp_", *this, {}, "clamp");
  const Tensor result = clamp(min, max);
  check_result_fits("clamp_", result.dtype(), *this);
  return copy_(result);
}

Tensor& Tensor::operator=(const Tensor& source) && {
  const OpScope scope("operator=");
  copy_(source);
  return *this;
}

Tensor& Tensor::operator=(const Scalar& value) && {
  const OpScope scope("operator=");
  fill_(value);
  return *this;
}

}  // namespace spool
