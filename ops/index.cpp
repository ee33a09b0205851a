#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/index.h>
#include <spool/ops/reduce.h>
#include <spool/ops/regions.h>
#include <spool/ops/registry.h>
#include <spool/ops/rules.h>
#include <spool/ops/views.h>

namespace spool {

using namespace detail;

namespace {

/// Of (x, index). ints: the axis.
constexpr Op kGather{
    .name = "gather",
    .result =
        [](const Call& call) {
          return Result{call.view(1).sizes, call.view(0).dtype};
        },
    .kernel = KernelId::kGather,
    .saves = Saves::kSecondInput,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor nothing = expand(zeros({}, g.options()), e.input_shape(0));
      return {scatter_add(nothing, e.integer(0), e.input(1), g), Tensor()};
    },
};

/// Of (x, index, source), where the last two have one shape.
constexpr Op kScatterAdd{
    .name = "scatter_add",
    .forward =
        [](const Call& call) {
          const Dtype dtype = call.view(0).dtype;
          const Dtype summed = is_half(dtype) ? kFloat32 : dtype;
          const Tensor result = summed == dtype ? clone(call.input(0)) : to(call.input(0), summed);
          const Tensor source = to(call.input(2), summed);
          launch(call.op.name, KernelId::kScatterAdd, summed, {view_of(result)}, {&call.view(1), view_of(source)},
                 call.attributes);
          return to(result, dtype);
        },
    .saves = Saves::kSecondInput,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {g, Tensor(), e.needs(2) ? gather(g, e.integer(0), e.input(1)) : Tensor()};
    },
};

void check_index_dtype(const char* op, const Tensor& index) {
  const Dtype dtype = index.impl(op).view.dtype;
  if (dtype != kInt64 && dtype != kInt32) fail(op, "the indices have dtype ", dtype, ", not int64 or int32");
}

/// `index` must have the rank of `x`, and be no larger except along `axis`.
void check_index_fits(const char* op, const Tensor& index, const Tensor& x, int64_t axis) {
  check_index_dtype(op, index);
  bool fits = index.dim() == x.dim();
  for (int64_t i = 0; fits && i < x.dim(); ++i) fits = i == axis || index.sizes()[i] <= x.sizes()[i];
  if (!fits) fail(op, "indices of shape ", index.sizes(), " do not fit shape ", x.sizes());
}

Tensor at_least_1d(const Tensor& x) { return x.dim() == 0 ? unsqueeze(x, 0) : x; }

}  // namespace

OpList detail::index_ops() { return {&kGather, &kScatterAdd}; }

Tensor gather(const Tensor& x, int64_t dim, const Tensor& index) {
  const OpScope scope("gather");
  const int64_t axis = wrap_axis("gather", dim, x.sizes());
  if (x.dim() == 0 || index.dim() == 0) return reshape(gather(at_least_1d(x), axis, at_least_1d(index)), index.sizes());
  check_index_fits("gather", index, x, axis);
  return call_op(kGather, {x, index}, {{axis}});
}

Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const OpScope scope("scatter_add");
  const int64_t axis = wrap_axis("scatter_add", dim, x.sizes());
  if (source.dtype() != x.dtype())
    fail("scatter_add", "the source is ", source.dtype(), ", but the target is ", x.dtype());
  if (x.dim() == 0 || index.dim() == 0 || source.dim() == 0) {
    return reshape(scatter_add(at_least_1d(x), axis, at_least_1d(index), at_least_1d(source)), x.sizes());
  }
  check_index_fits("scatter_add", index, x, axis);
  check_index_fits("scatter_add", index, source, -1);
  if (x.numel() == 0 && index.numel() > 0) fail("scatter_add", "every index is out of range for shape ", x.sizes());
  Tensor used = source;
  for (int64_t i = 0; i < index.dim(); ++i) {
    if (used.size(i) != index.size(i)) used = narrow(used, i, 0, index.size(i));
  }
  return call_op(kScatterAdd, {x, index, used}, {{axis}});
}

Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index) {
  const OpScope scope("index_select");
  const int64_t axis = wrap_axis("index_select", dim, x.sizes());
  if (index.dim() > 1) fail("index_select", "the indices have shape ", index.sizes(), ", not one axis");
  if (x.dim() == 0) return gather(x, 0, reshape(index, {}));
  if (x.numel() == 0 && x.dim() > 1) {  // nothing will be read, but the indices must still be in range
    gather(expand(zeros({}, x.options()), x.size(axis)), 0, flatten(index));
  }
  Shape shape = x.sizes();
  shape[axis] = index.numel();
  return gather(x, axis, spread(flatten(index), ~(AxisMask{1} << axis), shape));
}

Tensor one_hot(const Tensor& labels, int64_t num_classes) {
  const OpScope scope("one_hot");
  check_index_dtype("one_hot", labels);
  if (labels.numel() == 0 && num_classes == -1) fail("one_hot", "cannot tell the number of classes from no labels");
  if (labels.numel() > 0 && (labels.is_cpu() || num_classes <= 0)) {  // a GPU checks as it scatters, with no wait
    const auto least = min(labels).item<int64_t>();
    const auto most = max(labels).item<int64_t>();
    if (num_classes == -1) num_classes = std::clamp<int64_t>(most, 0, INT64_MAX - 1) + 1;
    if (least < 0 || most >= num_classes)
      fail("one_hot", "label ", least < 0 ? least : most, " is out of range for ", num_classes, " classes");
  }
  Shape shape = labels.sizes();
  shape.push_back(num_classes);
  const Tensor index = unsqueeze(labels, -1);
  const TensorOptions options = labels.options().dtype(kInt64);
  return scatter_add(expand(zeros({}, options), shape), -1, index, expand(ones({}, options), index.sizes()));
}

}  // namespace spool
