#include <spool/core/check.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/indexing.h>
#include <spool/ops/indexing/picking.h>
#include <spool/ops/reduce.h>
#include <spool/ops/views.h>

namespace spool {

using namespace detail;

namespace {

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

/// The arguments of a scatter, checked, and with one axis at least.
struct Scatter {
  Scatter(const char* name, const Tensor& x, int64_t dim, const Tensor& indices, const Tensor& values, bool overwrites)
      : op(name),
        picking(picking_along(wrap_axis(op, dim, x.sizes()), overwrites)),
        index(at_least_1d(indices)),
        source(at_least_1d(values)) {
    if (source.dtype() != x.dtype()) fail(op, "the source is ", source.dtype(), ", but the target is ", x.dtype());
    check_index_fits(op, index, at_least_1d(x), picking.axis);
    check_index_fits(op, index, source, -1);
    if (x.numel() == 0 && index.numel() > 0) fail(op, "every index is out of range for shape ", x.sizes());
    for (int64_t i = 0; i < index.dim(); ++i) {
      if (source.size(i) != index.size(i)) source = narrow(source, i, 0, index.size(i));
    }
  }

  Tensor into_copy(const Tensor& x) const {
    const Tensor result = scatter_picks(at_least_1d(x), index, source, picking);
    return x.dim() == 0 ? squeeze(result, 0) : result;
  }

  const Tensor& into(const Tensor& x) const {
    // No further handle is made, since one that is alone may take other memory.
    x.dim() == 0 ? scatter_in_place(op, unsqueeze(x, 0), index, source, picking)
                 : scatter_in_place(op, x, index, source, picking);
    return x;
  }

  const char* op;
  Picking picking;
  Tensor index, source;
};

Tensor repeated_for(const Tensor& x, const Tensor& index, const Scalar& value) {
  return expand(full({}, value, x.options()), index.sizes());
}

Scatter adding_slices(const char* op, const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                      const Scalar& alpha) {
  const int64_t axis = wrap_axis(op, dim, x.sizes());
  Shape shape = at_least_1d(x).sizes();
  shape[axis] = index.numel();
  if (index.dim() > 1 || at_least_1d(source).sizes() != shape) {
    fail(op, "a source of shape ", source.sizes(), " and indices of shape ", index.sizes(), " do not fit axis ", axis,
         " of shape ", x.sizes());
  }
  const Tensor scaled = alpha.to<std::complex<double>>() == 1.0 ? source : source * alpha;
  return {op, x, axis, spread(flatten(index), ~(AxisMask{1} << axis), shape), scaled, false};
}

}  // namespace

Tensor gather(const Tensor& x, int64_t dim, const Tensor& index) {
  const OpScope scope("gather");
  const int64_t axis = wrap_axis("gather", dim, x.sizes());
  if (x.dim() == 0 || index.dim() == 0) return reshape(gather(at_least_1d(x), axis, at_least_1d(index)), index.sizes());
  check_index_fits("gather", index, x, axis);
  return pick(x, index, picking_along(axis));
}

Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const OpScope scope("scatter_add");
  return Scatter("scatter_add", x, dim, index, source, false).into_copy(x);
}

Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const TensorOrScalar& source) {
  const OpScope scope("scatter");
  const Tensor values = source.is_number() ? repeated_for(x, index, source.number()) : source.tensor();
  return Scatter("scatter", x, dim, index, values, true).into_copy(x);
}

Tensor index_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha) {
  const OpScope scope("index_add");
  return adding_slices("index_add", x, dim, index, source, alpha).into_copy(x);
}

const Tensor& Tensor::scatter_add_(int64_t dim, const Tensor& index, const Tensor& source) const {
  const OpScope scope("scatter_add_");
  return Scatter("scatter_add_", *this, dim, index, source, false).into(*this);
}

const Tensor& Tensor::scatter_(int64_t dim, const Tensor& index, const Tensor& source) const {
  const OpScope scope("scatter_");
  return Scatter("scatter_", *this, dim, index, source, true).into(*this);
}

const Tensor& Tensor::scatter_(int64_t dim, const Tensor& index, const Scalar& value) const {
  const OpScope scope("scatter_");
  return scatter_(dim, index, repeated_for(*this, index, value));
}

const Tensor& Tensor::index_add_(int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha) const {
  const OpScope scope("index_add_");
  return adding_slices("index_add_", *this, dim, index, source, alpha).into(*this);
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
