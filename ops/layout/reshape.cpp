#include <spool/ops/common/batching.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

#include <optional>

namespace spool {

using namespace detail;

namespace {

/// The strides that show `x` as `sizes`. They exist if no new axis straddles a break in its memory.
std::optional<Shape> strides_for(const View& x, const Shape& sizes) {
  Shape strides = dense_strides(sizes);
  if (x.contiguous) return strides;
  int64_t old_axis = x.sizes.rank();
  int64_t left = 1;  // of the unbroken stretch that is being handed out
  int64_t step = 1;
  for (int64_t axis = sizes.rank() - 1; axis >= 0; --axis) {
    while (left % sizes[axis] != 0) {
      if (x.sizes[--old_axis] == 1) continue;
      if (left == 1) step = x.strides[old_axis];
      if (x.strides[old_axis] != step * left) return std::nullopt;
      left *= x.sizes[old_axis];
    }
    strides[axis] = step;
    step *= sizes[axis];
    left /= sizes[axis];
  }
  return strides;
}

constexpr Op kReshape{
    .name = "reshape",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const std::optional<Shape> strides = strides_for(call.view(0), *call.shape);
          const Tensor source = strides ? call.input(0) : clone(call.input(0));
          View layout = *view_of(source);
          layout.sizes = *call.shape;
          layout.strides = strides ? *strides : dense_strides(layout.sizes);
          return make_view(source, layout);
        },
    .gradient = [](const Context& e, const Tensor& g) -> Gradients { return {reshape(g, e.input_shape(0))}; },
    .is_view = true,
};

constexpr Op kExpand{
    .name = "expand",
    .kind = Kind::kOwnRule,
    .forward =
        [](const Call& call) {
          View layout = call.view(0);
          layout.sizes = layout.strides = *call.shape;
          for (int64_t axis = 0; axis < layout.sizes.rank(); ++axis) {
            layout.strides[axis] = broadcast_stride(call.view(0), axis, layout.sizes.rank());
          }
          return make_view(call.input(0), layout);
        },
    .gradient = pass_through,
    .batch = [](const Batch& batch) { return batch.again({batch.aligned(0, batch.call.shape->rank())}); },
    .is_view = true,
};

/// For each axis of the result, the axis of the input that it is.
struct Permutation {
  std::array<int8_t, 16> sources{0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
};

extern const Op kPermute;
constexpr Op kPermute{
    .name = "permute",
    .kind = Kind::kOwnRule,
    .forward =
        [](const Call& call) {
          const View& x = call.view(0);
          const auto [sources] = call.as<Permutation>();
          View layout = x;
          for (int64_t axis = 0; axis < x.sizes.rank(); ++axis) {
            layout.sizes[axis] = x.sizes[sources[axis]];
            layout.strides[axis] = x.strides[sources[axis]];
          }
          return make_view(call.input(0), layout);
        },
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      Permutation inverse;
      for (int64_t axis = 0; axis < g.dim(); ++axis) inverse.sources[e.as<Permutation>().sources[axis]] = int8_t(axis);
      return {call_op(kPermute, {g}, inverse)};
    },
    .batch =
        [](const Batch& batch) {
          Permutation shifted;
          for (int axis = 1; axis < kMaxRank; ++axis)
            shifted.sources[axis] = int8_t(batch.call.as<Permutation>().sources[axis - 1] + 1);
          return batch.again(batch.wholes(), shifted, {});
        },
    .is_view = true,
};

struct Windows : AlongAxis {
  int64_t size, step;
};

constexpr Op kUnfold{
    .name = "unfold",
    .kind = Kind::kAlongAxis,
    .forward =
        [](const Call& call) {
          const auto windows = call.as<Windows>();
          View layout = call.view(0);
          check_rank(call.op.name, layout.sizes.size() + 1);
          layout.sizes.push_back(windows.size);
          layout.strides.push_back(layout.strides[windows.axis]);
          layout.sizes[windows.axis] = (layout.sizes[windows.axis] - windows.size) / windows.step + 1;
          layout.strides[windows.axis] *= windows.step;
          return make_view(call.input(0), layout);
        },
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const auto windows = e.as<Windows>();
      const int64_t axis = windows.axis;
      const Tensor places =
          unsqueeze(arange(g.size(axis), g.device()) * windows.step, 1) + arange(windows.size, g.device());
      const Tensor nothing = expand(full({}, final_zero(g), g.options()), e.input_shape(0));
      return {index_add(nothing, axis, flatten(places), flatten(movedim(g, -1, axis + 1), axis, axis + 1))};
    },
    .is_view = true,
};

/// `sizes` with its -1 worked out.
Shape complete_shape(const char* op, const Tensor& x, IntArrayRef sizes) {
  const int64_t numel = x.impl(op).view.numel;
  check_rank(op, sizes.size());
  Shape shape(sizes);
  if (std::count(sizes.begin(), sizes.end(), -1) > 1) fail(op, "shape ", sizes, " has more than one -1");
  if (const int64_t open = std::find(sizes.begin(), sizes.end(), -1) - sizes.begin(); open < shape.rank()) {
    shape[open] = 1;
    const int64_t known = checked_numel(op, shape);
    if (known == 0) fail(op, "the -1 in shape ", sizes, " could be any size");
    shape[open] = numel / known;
  }
  if (checked_numel(op, shape) != numel)
    fail(op, "shape ", sizes, " does not fit the ", numel, " elements of shape ", x.sizes());
  return shape;
}

Tensor with_shape(const Tensor& x, const Shape& shape) { return call_op(kReshape, {x}, {}, shape); }

}  // namespace

OpList detail::view_ops() { return {&kReshape, &kExpand, &kPermute, &kUnfold}; }

Tensor detail::make_view(const Tensor& x, View layout) {
  layout.refresh();
  return make_tensor(layout, x.impl().storage);
}

Tensor reshape(const Tensor& x, IntArrayRef sizes) { return with_shape(x, complete_shape("reshape", x, sizes)); }

Tensor view(const Tensor& x, IntArrayRef sizes) {
  const Shape shape = complete_shape("view", x, sizes);
  if (!strides_for(*view_of(x), shape)) {
    fail("view", "shape ", x.sizes(), " with strides ", x.strides(), " cannot be seen as ", shape, "; use reshape");
  }
  return with_shape(x, shape);
}

Tensor flatten(const Tensor& x, int64_t start_dim, int64_t end_dim) {
  Shape shape = x.impl("flatten").view.sizes;
  const int64_t first = wrap_axis("flatten", start_dim, shape);
  const int64_t last = wrap_axis("flatten", end_dim, shape);
  if (first > last) fail("flatten", "start_dim ", start_dim, " comes after end_dim ", end_dim, " in shape ", shape);
  if (shape.empty()) shape.push_back(1);
  for (int64_t axis = last; axis > first; --axis) {
    shape[axis - 1] *= shape[axis];
    shape.erase(axis);
  }
  return with_shape(x, shape);
}

Tensor squeeze(const Tensor& x) {
  Shape shape;
  for (const int64_t size : x.impl("squeeze").view.sizes) {
    if (size != 1) shape.push_back(size);
  }
  return with_shape(x, shape);
}

Tensor squeeze(const Tensor& x, int64_t dim) {
  Shape shape = x.impl("squeeze").view.sizes;
  const int64_t axis = wrap_axis("squeeze", dim, shape);
  if (!shape.empty() && shape[axis] == 1) shape.erase(axis);
  return with_shape(x, shape);
}

Tensor unsqueeze(const Tensor& x, int64_t dim) {
  Shape shape = x.impl("unsqueeze").view.sizes;
  const int64_t rank = shape.rank() + 1;
  check_rank("unsqueeze", rank);
  if (dim < -rank || dim >= rank) fail("unsqueeze", "axis ", dim, " is out of range for shape ", shape);
  shape.insert(dim < 0 ? dim + rank : dim, 1);
  return with_shape(x, shape);
}

Tensor expand(const Tensor& x, IntArrayRef sizes) {
  const Shape& from = x.impl("expand").view.sizes;
  check_rank("expand", sizes.size());
  Shape shape(sizes);
  const int64_t lead = shape.rank() - from.rank();
  bool fits = lead >= 0;
  for (int64_t axis = 0; fits && axis < from.rank(); ++axis) {
    int64_t& size = shape[lead + axis];
    if (size == -1) size = from[axis];
    fits = from[axis] == 1 || from[axis] == size;
  }
  if (!fits) fail("expand", "shape ", from, " does not expand to ", sizes);
  checked_numel("expand", shape);
  return call_op(kExpand, {x}, {}, shape);
}

Tensor permute(const Tensor& x, IntArrayRef dims) {
  const Shape& shape = x.impl("permute").view.sizes;
  if (dims.size() != shape.size()) fail("permute", "the order ", dims, " does not name every axis of shape ", shape);
  axis_mask("permute", dims, shape);
  Permutation order;
  for (size_t axis = 0; axis < dims.size(); ++axis)
    order.sources[axis] = int8_t(wrap_axis("permute", dims[axis], shape));
  return call_op(kPermute, {x}, order);
}

Tensor transpose(const Tensor& x, int64_t dim0, int64_t dim1) {
  const Shape& shape = x.impl("transpose").view.sizes;
  Permutation order;
  std::swap(order.sources[wrap_axis("transpose", dim0, shape)], order.sources[wrap_axis("transpose", dim1, shape)]);
  return call_op(kPermute, {x}, order);
}

Tensor unfold(const Tensor& x, int64_t dim, int64_t size, int64_t step) {
  const OpScope scope("unfold");
  const int64_t axis = wrap_axis("unfold", dim, x.sizes());
  const int64_t length = x.dim() == 0 ? 1 : x.size(axis);
  if (size < 0 || size > length || step < 1)
    fail("unfold", "windows of size ", size, " and step ", step, " do not fit axis ", dim, " of shape ", x.sizes());
  if (x.dim() == 0) return narrow(flatten(x), 0, 0, size);
  return call_op(kUnfold, {x}, Windows{{axis}, size, std::min(step, length + 1)});
}

Tensor t(const Tensor& x) {
  if (x.impl("t").view.sizes.rank() > 2) fail("t", "shape ", x.sizes(), " has more than two axes; use transpose");
  return transpose(x, 0, -1);
}

}  // namespace spool
