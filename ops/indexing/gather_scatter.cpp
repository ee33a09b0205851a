#include <spool/core/check.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/common/batching.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/indexing.h>
#include <spool/ops/reduce.h>
#include <spool/ops/views.h>

#include <numeric>

namespace spool {

using namespace detail;

namespace {

/// From a table that the examples share, all their indices pick at once. Its gradient is then one table, not a batch.
Tensors gather_batch(const Batch& batch) {
  const int64_t axis = batch.call.as<AlongAxis>().axis;
  if (batch.has(0)) return batch.again(batch.wholes(), AlongAxis{axis + 1}, {});
  std::vector<int64_t> order(batch.call.input(1).dim());
  std::iota(order.begin(), order.end(), 0);
  std::vector<int64_t> back = order;
  std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
  std::rotate(back.begin(), back.begin() + axis, back.begin() + axis + 1);
  const Tensor index = permute(batch.call.input(1), order);
  return {permute(view(gather(batch.call.input(0), axis, flatten(index, axis, axis + 1)), index.sizes()), back)};
}

/// Of (x, index).
constexpr Op kGather{
    .name = "gather",
    .kind = Kind::kAlongAxis,
    .result =
        [](const Call& call) {
          return Result{call.view(1).sizes, call.view(0).dtype};
        },
    .kernel = KernelId::kGather,
    .saves = Saves::kSecondInput,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor nothing = expand(full({}, final_zero(g), g.options()), e.input_shape(0));
      return {scatter_add(nothing, e.as<AlongAxis>().axis, e.input(1), g), Tensor()};
    },
    .batch = gather_batch,
};

/// Of (x, index, source), where the last two have one shape.
constexpr Op kScatterAdd{
    .name = "scatter_add",
    .kind = Kind::kAlongAxis,
    .forward =
        [](const Call& call) {
          const Dtype dtype = call.view(0).dtype;
          // A GPU's kernel widens the sums itself.
          const Dtype summed = is_half(dtype) && call.view(0).device.is_cpu() ? kFloat32 : dtype;
          const Tensor result = summed == dtype ? clone(call.input(0)) : to(call.input(0), summed);
          const Tensor source = to(call.input(2), summed);
          launch(call.op.name, KernelId::kScatterAdd, summed, {view_of(result)}, {&call.view(1), view_of(source)},
                 call.attributes);
          return to(result, dtype);
        },
    .saves = Saves::kSecondInput,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {g, Tensor(), e.needs(2) ? gather(g, e.as<AlongAxis>().axis, e.input(1)) : Tensor()};
    },
};

constexpr Op kScatter{
    .name = "scatter",
    .kind = Kind::kAlongAxis,
    .forward =
        [](const Call& call) {
          Tensor result = clone(call.input(0));
          launch(call.op.name, KernelId::kScatterAdd, result.dtype(), {view_of(result)}, {&call.view(1), &call.view(2)},
                 Scattering{call.as<AlongAxis>(), true});
          return result;
        },
    .saves = Saves::kSecondInput,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const int64_t axis = e.as<AlongAxis>().axis;
      const Tensor& index = e.input(1);
      const auto by_source = [&] {
        const Tensor turns = spread(arange(index.size(axis), g.device()), ~(AxisMask{1} << axis), index.sizes());
        const Tensor winners = scatter(zeros_like(g, kInt64), axis, index, turns);
        return where(gather(winners, axis, index) == turns, gather(g, axis, index), final_zero(g));
      };
      return {e.needs(0) ? scatter(g, axis, index, final_zero(g)) : Tensor(), Tensor(), if_needed(e, 2, by_source)};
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

Tensor scatter_with(const Op& op, const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const OpScope scope(op.name);
  const int64_t axis = wrap_axis(op.name, dim, x.sizes());
  if (source.dtype() != x.dtype()) fail(op.name, "the source is ", source.dtype(), ", but the target is ", x.dtype());
  if (x.dim() == 0 || index.dim() == 0 || source.dim() == 0) {
    return reshape(scatter_with(op, at_least_1d(x), axis, at_least_1d(index), at_least_1d(source)), x.sizes());
  }
  check_index_fits(op.name, index, x, axis);
  check_index_fits(op.name, index, source, -1);
  if (x.numel() == 0 && index.numel() > 0) fail(op.name, "every index is out of range for shape ", x.sizes());
  Tensor used = source;
  for (int64_t i = 0; i < index.dim(); ++i) {
    if (used.size(i) != index.size(i)) used = narrow(used, i, 0, index.size(i));
  }
  return call_op(op, {x, index, used}, AlongAxis{axis});
}

}  // namespace

OpList detail::index_ops() { return {&kGather, &kScatterAdd, &kScatter}; }

Tensor gather(const Tensor& x, int64_t dim, const Tensor& index) {
  const OpScope scope("gather");
  const int64_t axis = wrap_axis("gather", dim, x.sizes());
  if (x.dim() == 0 || index.dim() == 0) return reshape(gather(at_least_1d(x), axis, at_least_1d(index)), index.sizes());
  check_index_fits("gather", index, x, axis);
  return call_op(kGather, {x, index}, AlongAxis{axis});
}

Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  return scatter_with(kScatterAdd, x, dim, index, source);
}
Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const TensorOrScalar& source) {
  const OpScope scope("scatter");
  return scatter_with(
      kScatter, x, dim, index,
      source.is_number() ? expand(full({}, source.number(), x.options()), index.sizes()) : source.tensor());
}

Tensor index_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha) {
  const OpScope scope("index_add");
  const int64_t axis = wrap_axis("index_add", dim, x.sizes());
  Shape shape = at_least_1d(x).sizes();
  shape[axis] = index.numel();
  if (index.dim() > 1 || at_least_1d(source).sizes() != shape) {
    fail("index_add", "a source of shape ", source.sizes(), " and indices of shape ", index.sizes(),
         " do not fit axis ", axis, " of shape ", x.sizes());
  }
  const Tensor scaled = alpha.to<std::complex<double>>() == 1.0 ? source : source * alpha;
  return scatter_add(x, axis, spread(flatten(index), ~(AxisMask{1} << axis), shape), scaled);
}

Tensor embedding(const Tensor& weight, const Tensor& indices, int64_t padding_idx) {
  const OpScope scope("embedding");
  if (weight.dim() != 2) fail("embedding", "the weight has shape ", weight.sizes(), ", not two axes");
  Shape shape = indices.sizes();
  shape.push_back(weight.size(1));
  Tensor rows = reshape(index_select(weight, 0, flatten(indices)), shape);
  if (padding_idx < 0) return rows;
  return where(unsqueeze(indices == padding_idx, -1), rows.detach(), rows);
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
  if (num_classes == -1) num_classes = std::clamp<int64_t>(max(labels).item<int64_t>(), 0, INT64_MAX - 1) + 1;
  if (labels.numel() > 0 && (labels.is_cpu() || num_classes <= 0)) {  // a GPU checks as it scatters, with no wait
    check_values(
        "one_hot", (labels >= 0) & (to(labels, kInt64) < num_classes), {labels}, [num_classes](const Tensors& in) {
          const auto least = min(in[0]).item<int64_t>();
          const auto most = max(in[0]).item<int64_t>();
          fail("one_hot", "label ", least < 0 ? least : most, " is out of range for ", num_classes, " classes");
        });
  }
  Shape shape = labels.sizes();
  shape.push_back(num_classes);
  const Tensor index = unsqueeze(labels, -1);
  const TensorOptions options = labels.options().dtype(kInt64);
  return scatter_add(expand(zeros({}, options), shape), -1, index, expand(ones({}, options), index.sizes()));
}

}  // namespace spool
