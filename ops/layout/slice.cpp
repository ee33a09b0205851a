// Each view has an adjoint op, which takes a gradient and is told the shape of the whole. Given a second input,
// the sum so far, the adjoint adds into that instead of into zeros, and takes its memory if nobody else has it.
#include <spool/ops/common/batching.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/views.h>

namespace spool {

using namespace detail;

namespace {

extern const Op kSelect, kSlice, kDiagonal;

Tensors batch_of_diagonals(const Batch& batch) {
  const auto [offset, axis1, axis2] = batch.call.as<DiagonalAxes>();
  return batch.on_wholes(DiagonalAxes{offset, axis1 + 1, axis2 + 1});
}

template <const Op& Region>
Tensor place_in_region(const Call& call) {
  const Tensor& g = call.input(0);
  Tensor whole;
  if (call.inputs.size() == 1) {
    whole = zeros(*call.shape, g.options());
  } else {
    const Tensor& total = call.input(1);
    whole = is_sole_owner(total) && total.is_contiguous() ? total.detach() : clone(total);
  }
  const Tensor part = call_op(Region, {whole}, call.attributes, g.sizes());
  if (call.inputs.size() == 1) {
    copy_elements(call.op.name, *view_of(part), *view_of(g));
  } else {
    launch(call.op.name, KernelId::kAdd, g.dtype(), {view_of(part)}, {view_of(part), view_of(g)});
  }
  return whole;
}

template <const Op& Region>
Gradients take_from_region(const Context& e, const Tensor& gg) {
  if (!e.needs(0)) return {Tensor(), gg};
  const Tensor part = call_op(Region, {gg}, e.attributes(), e.input_shape(0));
  const bool is_passed_on = e.input_count() == 2 && e.needs(1);  // then it must have one owner, to be changed in place
  return {is_passed_on ? clone(part) : part, gg};
}

constexpr Op kSelectGrad{.name = "select_grad",
                         .kind = Kind::kAlongAxis,
                         .forward = place_in_region<kSelect>,
                         .gradient = take_from_region<kSelect>};

constexpr Op kSelect{
    .name = "select",
    .kind = Kind::kAlongAxis,
    .forward =
        [](const Call& call) {
          const int64_t axis = call.as<Cut>().axis;
          View layout = call.view(0);
          layout.narrow(axis, call.as<Cut>().start, 1);
          layout.sizes.erase(axis);
          layout.strides.erase(axis);
          return make_view(call.input(0), layout);
        },
    .adjoint = &kSelectGrad,
    .is_view = true,
};

constexpr Op kSliceGrad{.name = "slice_grad",
                        .kind = Kind::kAlongAxis,
                        .forward = place_in_region<kSlice>,
                        .gradient = take_from_region<kSlice>};

/// It is told its shape.
constexpr Op kSlice{
    .name = "slice",
    .kind = Kind::kAlongAxis,
    .forward =
        [](const Call& call) {
          const auto cut = call.as<Cut>();
          View layout = call.view(0);
          layout.narrow(cut.axis, cut.start, (*call.shape)[cut.axis]);
          layout.strides[cut.axis] *= cut.step;
          return make_view(call.input(0), layout);
        },
    .adjoint = &kSliceGrad,
    .is_view = true,
};

constexpr Op kDiagonalGrad{
    .name = "diagonal_grad",
    .kind = Kind::kOwnRule,
    .forward =
        [](const Call& call) {
          if (call.inputs.size() == 2) return place_in_region<kDiagonal>(call);
          const Tensor g = contiguous(call.input(0));
          Tensor whole = empty(*call.shape, g.options());
          launch(call.op.name, KernelId::kDiagonalGrad, g.dtype(), {view_of(whole)}, {view_of(g)}, call.attributes);
          return whole;
        },
    .gradient = take_from_region<kDiagonal>,
    .batch = batch_of_diagonals,
};

constexpr Op kDiagonal{
    .name = "diagonal",
    .kind = Kind::kOwnRule,
    .forward =
        [](const Call& call) {
          return make_view(call.input(0), diagonal_layout(call.view(0), call.as<DiagonalAxes>()));
        },
    .adjoint = &kDiagonalGrad,
    .batch = batch_of_diagonals,
    .is_view = true,
};

DiagonalAxes diagonal_attributes(const char* op, const Shape& shape, int64_t offset, int64_t dim1, int64_t dim2) {
  if (shape.rank() < 2) fail(op, "shape ", shape, " has fewer than two axes");
  const int64_t axis1 = wrap_axis(op, dim1, shape);
  const int64_t axis2 = wrap_axis(op, dim2, shape);
  if (axis1 == axis2) fail(op, "dim1 and dim2 are both axis ", axis1, " of shape ", shape);
  return {offset, axis1, axis2};
}

int64_t axis_to_cut(const char* op, const Tensor& x, int64_t dim) {
  const Shape& shape = x.impl(op).view.sizes;
  if (shape.empty()) fail(op, "a 0-d tensor has no axis ", dim);
  return wrap_axis(op, dim, shape);
}

Tensor cut(const Tensor& x, int64_t axis, int64_t start, int64_t length, int64_t step) {
  Shape shape = x.sizes();
  shape[axis] = length;
  return call_op(kSlice, {x}, Cut{{axis}, start, length > 1 ? step : 1}, shape);
}

}  // namespace

OpList detail::region_ops() { return {&kSelect, &kSelectGrad, &kSlice, &kSliceGrad, &kDiagonal, &kDiagonalGrad}; }

Tensor select(const Tensor& x, int64_t dim, int64_t index) {
  const int64_t axis = axis_to_cut("select", x, dim);
  const int64_t size = x.sizes()[axis];
  if (index < -size || index >= size)
    fail("select", "index ", index, " is out of range for axis ", axis, " of shape ", x.sizes());
  return call_op(kSelect, {x}, Cut{{axis}, index < 0 ? index + size : index, 1});
}

Tensor slice(const Tensor& x, int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step) {
  const int64_t axis = axis_to_cut("slice", x, dim);
  if (step <= 0) fail("slice", "the step ", step, " is not positive");
  const int64_t size = x.sizes()[axis];
  const auto place = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
  const int64_t first = place(start.value_or(0));
  const int64_t span = place(end.value_or(size)) - first;
  return cut(x, axis, first, span <= 0 ? 0 : (span - 1) / step + 1, step);
}

Tensor narrow(const Tensor& x, int64_t dim, int64_t start, int64_t length) {
  const int64_t axis = axis_to_cut("narrow", x, dim);
  const int64_t size = x.sizes()[axis];
  const int64_t first = start < 0 ? start + size : start;
  if (first < 0 || length < 0 || length > size - first) {
    fail("narrow", length, " elements from ", start, " are out of range for axis ", axis, " of shape ", x.sizes());
  }
  return cut(x, axis, first, length, 1);
}

Tensor diagonal(const Tensor& x, int64_t offset, int64_t dim1, int64_t dim2) {
  return call_op(kDiagonal, {x}, diagonal_attributes("diagonal", x.impl("diagonal").view.sizes, offset, dim1, dim2));
}

Tensor diagonal_grad(IntArrayRef sizes, const Tensor& g, int64_t offset, int64_t dim1, int64_t dim2) {
  View whole;
  whole.sizes = whole.strides = checked_shape("diagonal_grad", sizes);
  const DiagonalAxes attributes = diagonal_attributes("diagonal_grad", whole.sizes, offset, dim1, dim2);
  if (const Shape expected = diagonal_layout(whole, attributes).sizes; g.impl("diagonal_grad").view.sizes != expected) {
    fail("diagonal_grad", "the gradient has shape ", g.sizes(), ", but that diagonal of shape ", whole.sizes,
         " has shape ", expected);
  }
  return call_op(kDiagonalGrad, {g}, attributes, whole.sizes);
}

}  // namespace spool
