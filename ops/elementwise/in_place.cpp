#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/indexing/picking.h>
#include <spool/ops/layout/overwrite.h>
#include <spool/ops/ops.h>

#include <utility>

namespace spool {

using namespace detail;

namespace {

bool same_elements(const View& a, const View& b) {
  return a.data == b.data && a.dtype == b.dtype && a.sizes == b.sizes && a.strides == b.strides;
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

void write(const Tensor& target, const Tensor& source, const Writing& writing) {
  call_many({kWrite, std::array<Input, 2>{target, source}, writing});
}

void check_result_fits(const char* op, Dtype result, const Tensor& target) {
  if (category(result) > category(target.dtype()))
    fail(op, "a ", result, " result does not fit a target of dtype ", target.dtype());
}

bool is_on_tape(const Tensor& target, const Tensor& source) {
  if (!GradMode::is_enabled()) return false;
  const bool is_source_on_tape = source.requires_grad();
  return target.requires_grad() || is_source_on_tape;
}

void check_no_overlap(const char* op, const View& view) {
  if (overlaps_itself(view))
    fail(op, "a target of shape ", view.sizes, " with strides ", view.strides, " overlaps itself; write to a clone()");
}

/// Returns whether the write belongs on the tape.
bool check_write(const char* op, const Tensor& target, const Tensor& source) {
  const bool is_taped = is_on_tape(target, source);
  if (is_taped) {
    check_no_overlap(op, target.impl(op).view);
    check_overwritable(op, target);
  } else {
    check_writable(op, target, source);
  }
  return is_taped;
}

const Tensor& copy_into(const char* op, const Tensor& target, const Tensor& source) {
  const OpScope scope(op);
  const bool is_taped = check_write(op, target, source);
  check_broadcasts(op, target, source);
  write(target, source, {KernelId::kCopy});
  if (is_taped) {
    record_overwrite(target, source);
  } else if (GradMode::is_enabled()) {
    note_constant_write(target);
  }
  return target;
}

/// Whether `variable = variable + x` would look like a write in place to the rest of the program.
bool can_rebind(const Tensor& variable) {
  if (tracing.general != 0) Observer::tell(&Observer::on_touch, variable);  // a graph then holds one from outside
  const TensorImpl& impl = variable.impl();
  uint32_t holders = impl.share_of_storage();
  if (impl.leaf != nullptr || (impl.base && is_leaf_edge(impl.base->edge))) return false;
  if (impl.edge.entry) {
    for (const SavedValue& saved : impl.edge.entry->saved()) {  // its own entry may have saved it as the output
      const bool is_private = saved.tensor.defined() && saved.tensor.impl().owners() == 1;
      if (is_private && saved.tensor.impl().storage.get() == impl.storage.get()) ++holders;
    }
  }
  return impl.owners() == 1 && impl.storage->owners() == holders && !impl.storage->is_exposed() && impl.view.contiguous;
}

/// Whether `target` may be given other memory in place of a write. As in LibTorch, the result of an op that keeps
/// nothing else, such as `exp`, may not.
bool is_alone(const Tensor& target) {
  const Entry* entry = target.impl().edge.entry.get();
  const bool keeps_memory = entry != nullptr && (!GradMode::is_enabled() || entry->op().saves == Saves::kOutput);
  return can_rebind(target) && !keeps_memory;
}

void check_result(const char* op, const Tensor& result, const Tensor& target) {
  if (result.impl(op).view.sizes != target.sizes())
    fail(op, "a result of shape ", result.sizes(), " does not fit the target's shape ", target.sizes());
  check_result_fits(op, result.dtype(), target);
}

/// Gives all the handles of `target` the elements and the layout of `other`.
void take_place_of(const Tensor& target, const Tensor& other) {
  TensorImpl& impl = target.impl();
  impl.view = other.impl().view;
  impl.storage = other.impl().storage;
  impl.writes_seen = impl.storage->taped_writes();
}

/// `target` as `f(target)`, which is a view of all of it.
const Tensor& change_layout(const char* op, const Tensor& target, const std::function<Tensor(const Tensor&)>& f) {
  const OpScope scope(op);
  if (is_leaf_edge(target.edge(op)))
    fail(op, "the target is a leaf that needs a gradient; use the form that returns a view");
  Observer::tell(&Observer::on_touch, target);
  TensorImpl& impl = target.impl();
  if (impl.owners() > 1) tell_side_effect(op, "use the form that returns a view");
  const AutoGradMode recording(true);
  const Tensor result = f(target);
  // An entry that saved this very handle would now find another shape.
  if (impl.owners() > (result.impl().base.get() == &impl ? 2U : 1U) && impl.storage->may_be_saved())
    impl.storage->mark_written();
  take_place_of(target, result);
  move_edge(target, result.edge());
  return target;
}

const Tensor& apply(const char* name, Update kind, const Tensor& target, const Tensor& other) {
  const Op& op = op_of(kind);
  const OpScope scope(name);
  check_broadcasts(name, target, other);
  if (is_on_tape(target, other)) {
    if (op.saves != Saves::kNothing || is_alone(target))
      return in_place(name, target, {other}, [&](const Tensors& x) { return call_op(op, {x[0], x[1]}); });
    const Tensor result = call_op(op, {before_overwrite(target), other});
    check_result(name, result, target);
    return copy_into(name, target, result);
  }
  check_writable(name, target, other);
  const std::array<Input, 2> inputs{target, other};
  const Attributes none;
  const Call call{op, inputs, none};
  check_inputs(call);
  const Result result = op.result(call);
  check_result_fits(name, result.dtype, target);
  write(target, other, {op.kernel, result.operands});
  if (GradMode::is_enabled()) note_constant_write(target);
  return target;
}

Tensor scaled(const char* op, const Tensor& target, const Tensor& other, const Scalar& alpha) {
  const OpScope scope(op);
  return alpha.to<std::complex<double>>() == 1.0 ? other : times_alpha(target, other, alpha).first;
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
  check_no_overlap(op, view);
}

const Tensor& in_place(const char* op, const Tensor& target, std::initializer_list<TensorOrScalar> operands,
                       const std::function<Tensor(const Tensors&)>& f) {
  const OpScope scope(op);
  const Storage* memory = target.impl(op).storage.get();
  const auto shares_memory = [&](const TensorOrScalar& x) {
    return !x.is_number() && x.tensor().impl(op).storage.get() == memory;
  };
  // With no other handle, the target simply takes the result's memory, and nothing is copied.
  const bool may_swap = is_alone(target) && std::ranges::none_of(operands, shares_memory);
  const auto needs_gradient = [](const TensorOrScalar& x) { return !x.is_number() && x.tensor().requires_grad(); };
  const bool may_save =
      GradMode::is_enabled() && (target.requires_grad() || std::ranges::any_of(operands, needs_gradient));
  Tensors before{may_swap ? target.detach() : may_save ? clone(before_overwrite(target)) : target};
  if (may_swap) before[0].impl().edge = target.edge();
  for (const TensorOrScalar& x : operands)
    before.push_back(x.is_number() ? Tensor() : may_save && shares_memory(x) ? clone(x.tensor()) : x.tensor());
  Tensor result = f(before);
  check_result(op, result, target);
  if (!may_swap) return copy_into(op, target, result);
  if (target.requires_grad() && !result.requires_grad()) return copy_into(op, target, result);  // it keeps its edge

  const bool is_fresh = result.dtype() == target.dtype() && result.device() == target.device() && can_rebind(result);
  if (!is_fresh) result = clone(to(result, target.options()));
  take_place_of(target, result);
  target.impl().base = {};
  move_edge(target, result.edge());
  return target;
}

void scatter_in_place(const char* op, const Tensor& target, const Tensor& index, const Tensor& source,
                      const Picking& picking) {
  // The tape cannot follow a write to a stray, nor a graph one to a literal. If that is alone, it takes other memory.
  constexpr int64_t kMostCopiedInGraph = 1024;
  const bool may_be_refused = target.impl().is_stray || (tracing.sees_ops && target.numel() <= kMostCopiedInGraph);
  if (may_be_refused && picking.merged == 0 && is_alone(target)) {
    in_place(op, target, {index, source}, [&](const Tensors& x) { return scatter_picks(x[0], x[1], x[2], picking); });
    return;
  }
  const bool is_taped = check_write(op, target, source);
  write_picks(target, index, source, picking);
  if (is_taped) {
    record_scatter(target, index, source, picking);
  } else if (GradMode::is_enabled()) {
    note_constant_write(target);
  }
}

void update(Update kind, const Tensor& target, Tensor* variable, const Tensor& other) {
  static constexpr std::array kNames{"operator+=", "operator-=", "operator*=", "operator/="};
  const char* name = kNames.at(static_cast<size_t>(kind));
  const OpScope scope(name);
  const bool on_tape = is_on_tape(target, other);
  const bool changes_device =
      target.is_cpu() && target.dim() == 0 && !other.is_cpu();  // a total that began as zeros({})
  // A total widens as it would by `+`. An activation keeps its dtype, which the next layer expects.
  const bool is_total = target.dim() == 0 || (on_tape && !target.requires_grad() && other.dtype() == kFloat64);
  const bool gains_digits = is_total && target.dtype() == kFloat32 && other.dtype() == kFloat64;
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

const Tensor& Tensor::copy_(const Tensor& source) const { return copy_into("copy_", *this, source); }

const Tensor& Tensor::fill_(const Scalar& value) const {
  const OpScope scope("fill_");
  check_fits("fill_", value, dtype());
  return copy_(number("fill_", value, *this));
}

const Tensor& Tensor::zero_() const {
  const OpScope scope("zero_");
  return fill_(0);
}

const Tensor& in_place(const Tensor& x, const std::function<Tensor(const Tensor&)>& f) {
  if (!f) fail("in_place", "the function is empty");
  const Tensor second_owner = x;  // `f` may read `x` too, so that must keep its memory
  return detail::in_place("in_place", x, {}, [&](const Tensors& before) {
    return f(GradMode::is_enabled() && before[0].is_same(x) ? clone(x) : before[0]);  // a parameter's op may save it
  });
}

const Tensor& Tensor::unsqueeze_(int64_t dim) const {
  return change_layout("unsqueeze_", *this, [&](Arg x) { return x.unsqueeze(dim); });
}
const Tensor& Tensor::squeeze_() const {
  return change_layout("squeeze_", *this, [](Arg x) { return x.squeeze(); });
}
const Tensor& Tensor::squeeze_(int64_t dim) const {
  return change_layout("squeeze_", *this, [&](Arg x) { return x.squeeze(dim); });
}
const Tensor& Tensor::transpose_(int64_t dim0, int64_t dim1) const {
  return change_layout("transpose_", *this, [&](Arg x) { return x.transpose(dim0, dim1); });
}
const Tensor& Tensor::t_() const {
  return change_layout("t_", *this, [](Arg x) { return x.t(); });
}

const Tensor& Tensor::detach_() const {
  if (is_leaf_edge(impl("detach_").edge)) return requires_grad_(false);
  Observer::tell(&Observer::on_touch, *this);
  if (impl_->owners() > 1) tell_side_effect("detach_", "use detach()");
  impl_->has_left_views = impl_->has_left_views || (impl_->edge.entry && !impl_->base && impl_->owners() > 1);
  impl_->base = {};
  impl_->is_stray = false;
  if (impl_->edge.entry || impl_->is_behind()) move_edge(*this, {});
  return *this;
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
