#include <spool/ops/common/batching.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

#include <numeric>

namespace spool {

using namespace detail;
using namespace indexing;

namespace {

using Indices = std::vector<TensorIndex>;

Tensor flat_positions_of(const Tensor& mask) {
  const Tensor flat = flatten(mask);
  const Tensor turns = cumsum(flat, 0);
  const int64_t count = flat.numel() == 0 ? 0 : turns[-1].item<int64_t>();
  const Tensor places = zeros(count + 1, turns.options());  // the first takes all that are false
  return slice(scatter(places, 0, where(flat, turns, 0), arange(flat.numel(), turns.options())), 0, 1);
}

/// Of (a copy of a part, the whole). It stands for a view, so a graph refuses a later write to either.
constexpr Op kPickedPart{
    .name = "index",
    .kind = Kind::kOwnRule,
    .forward = [](const Call& call) { return call.input(0).detach(); },
    .gradient = [](const Context& /*e*/, const Tensor& g) -> Gradients {
      return {g, Tensor()};
    },
    .batch =
        [](const Batch& batch) {
          return batch.again({batch.whole(0), batch.call.input(1)});
        },
    .freezes_inputs = true,
};

bool is_one_position(const Tensor& index) {
  return index.dim() == 0 && (index.dtype() == kInt64 || index.dtype() == kInt32);
}

bool can_read_positions() { return !tracing.sees_ops || tracing.general == 0; }

/// `select`, at the position that a tensor holds. A graph cannot read that on the host.
Tensor select_at(const Tensor& x, int64_t axis, const Tensor& position) {
  if (can_read_positions()) return select(x, axis, position.item<int64_t>());
  const int64_t size = x.size(axis);
  const Tensor wrapped = to(where((position < 0) & (position >= -size), position + size, position), x.device());
  return call_op(kPickedPart, {squeeze(index_select(x, axis, wrapped), axis), x.detach()});
}

/// What the indices come to: a view, and positions along some of its axes.
struct Selection {
  Tensor view;
  std::vector<int64_t> axes;
  Tensors positions;

  Selection(const Tensor& x, const Indices& indices) : view(x) {
    int64_t spare = x.dim();
    for (const TensorIndex& each : indices) spare -= axes_taken(each);
    if (spare < 0) fail("index", "there are indices for ", x.dim() - spare, " axes, but the shape is ", x.sizes());
    int64_t axis = 0;
    for (const TensorIndex& each : indices) {
      if (const auto* position = std::get_if<int64_t>(&each.value)) {
        view = select(view, axis, *position);
      } else if (const auto* range = std::get_if<Slice>(&each.value)) {
        // A view of it all would cost the whole tensor in each gradient of a row.
        const bool takes_all = range->start.value_or(0) == 0 && !range->stop && range->step == 1;
        if (!takes_all) view = slice(view, axis, range->start, range->stop, range->step);
        ++axis;
      } else if (const auto* tensor = std::get_if<Tensor>(&each.value)) {
        if (is_one_position(*tensor)) {
          view = select_at(view, axis, *tensor);  // as in LibTorch, where it is not an index tensor
        } else {
          add(axis++, to(*tensor, x.device()));
        }
      } else if (std::holds_alternative<EllipsisType>(each.value)) {
        axis += std::exchange(spare, 0);
      } else {
        view = unsqueeze(view, axis++);
      }
    }
  }

  /// The indexed axes are merged into one, so that each pick is one position.
  Tensor picked() const {
    if (axes.empty()) return view;
    std::vector<int64_t> order(view.dim());
    std::iota(order.begin(), order.end(), 0);
    const bool are_neighbours = axes.back() - axes.front() + 1 == std::ssize(axes);
    if (!are_neighbours)
      std::stable_partition(order.begin(), order.end(),
                            [&](int64_t axis) { return std::count(axes.begin(), axes.end(), axis) > 0; });
    const int64_t first = are_neighbours ? axes.front() : 0;
    const Tensor table = flatten(permute(view, order), first, first + std::ssize(axes) - 1);
    Tensor merged = positions[0];
    for (size_t k = 1; k < axes.size(); ++k) merged = merged * view.size(axes[k]) + positions[k];
    Shape shape = table.sizes();
    shape.erase(first);
    for (int64_t axis = merged.dim() - 1; axis >= 0; --axis) shape.insert(first, merged.size(axis));
    return reshape(index_select(table, first, flatten(merged)), shape);
  }

 private:
  static int64_t axes_taken(const TensorIndex& index) {
    if (const auto* tensor = std::get_if<Tensor>(&index.value)) return tensor->dtype() == kBool ? tensor->dim() : 1;
    return std::holds_alternative<int64_t>(index.value) || std::holds_alternative<Slice>(index.value) ? 1 : 0;
  }

  void add(int64_t axis, const Tensor& index) {
    axes.push_back(axis);
    if (index.dtype() == kBool) {
      if (!std::equal(index.sizes().begin(), index.sizes().end(), view.sizes().begin() + axis)) {
        fail("index", "a mask of shape ", index.sizes(), " does not fit shape ", view.sizes(), " at axis ", axis);
      }
      view = index.dim() == 0 ? unsqueeze(view, axis) : flatten(view, axis, axis + index.dim() - 1);
      positions.push_back(flat_positions_of(index));
      return;
    }
    if (index.dtype() != kInt64 && index.dtype() != kInt32)
      fail("index", "the indices have dtype ", index.dtype(), ", not int64, int32 or bool");
    // A pick from the positions themselves checks the range, on any device and with no wait.
    const int64_t size = view.size(axis);
    const Tensor wide = to(index, kInt64);
    const Tensor wrapped = where((wide < 0) & (wide >= -size), wide + size, wide);
    positions.push_back(wrapped +
                        reshape(gather(expand(zeros({}, wide.options()), size), 0, flatten(wrapped)), index.sizes()));
  }
};

/// `values`, without any leading axes of 1 that `shape` lacks, broadcast to that.
Tensor fitted(const Tensor& values, const Shape& shape, const TensorOptions& options) {
  Tensor fit = values.dim() == 0 ? to(values, options) : to(values, options.dtype());
  while (fit.dim() > shape.rank() && fit.size(0) == 1) fit = squeeze(fit, 0);
  return expand(fit, shape);
}

Tensor numbered(const Tensor& x) { return reshape(arange(x.numel(), x.device()), x.sizes()); }

Tensor put(const Tensor& x, const Tensor& places, const Tensor& values, bool accumulate) {
  const Tensor source = flatten(fitted(values, places.sizes(), x.options()));
  return reshape(accumulate ? scatter_add(flatten(x), 0, flatten(places), source)
                            : scatter(flatten(x), 0, flatten(places), source),
                 x.sizes());
}

void check_mask(const char* op, const Tensor& mask) {
  if (mask.dtype() != kBool) fail(op, "the mask has dtype ", mask.dtype(), ", not bool");
}

}  // namespace

Tensor index(const Tensor& x, const Indices& indices) {
  const OpScope scope("index");
  const Tensor picked = Selection(x, indices).picked();
  return picked.is_same(x) ? view(x, x.sizes()) : picked;
}

Tensor index_put(const Tensor& x, const Indices& indices, const Tensor& values, bool accumulate) {
  const OpScope scope("index_put");
  return put(x, index(numbered(x), indices), values, accumulate);
}

Tensor select_scatter(const Tensor& x, const Tensor& source, int64_t dim, int64_t index) {
  const OpScope scope("select_scatter");
  if (const Tensor part = select(x.detach(), dim, index); part.sizes() != source.sizes()) {
    fail("select_scatter", "a source of shape ", source.sizes(), " does not fit a part of shape ", part.sizes());
  }
  const int64_t place = index < 0 ? index + x.size(dim) : index;
  return cat({slice(x, dim, 0, place), unsqueeze(to(source, x.dtype()), dim), slice(x, dim, place + 1)}, dim);
}

Tensor slice_scatter(const Tensor& x, const Tensor& source, int64_t dim, std::optional<int64_t> start,
                     std::optional<int64_t> end, int64_t step) {
  const OpScope scope("slice_scatter");
  return put(x, slice(numbered(x), dim, start, end, step), source, false);
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const TensorOrScalar& value) {
  const OpScope scope("masked_fill");
  check_mask("masked_fill", mask);
  const Tensor fill = value.is_number() ? full({}, value.number(), x.dtype()) : to(value.tensor(), x.dtype());
  if (fill.dim() != 0) fail("masked_fill", "the value has shape ", fill.sizes(), ", and is not 0-d");
  return where(mask, fill, x);
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  const OpScope scope("masked_select");
  check_mask("masked_select", mask);
  const Shape shape = broadcast_shapes("masked_select", x.sizes(), mask.sizes());
  return index_select(flatten(expand(x, shape)), 0, flat_positions_of(expand(mask, shape)));
}

Tensor nonzero(const Tensor& x) {
  const OpScope scope("nonzero");
  Tensor rest = flat_positions_of(x != 0);
  if (x.dim() == 0 || rest.numel() == 0) return empty({rest.numel(), x.dim()}, rest.options());
  Tensors columns(x.dim());
  for (int64_t axis = x.dim() - 1; axis >= 0; --axis) {
    const Tensor outer = floor_divide(rest, x.size(axis));
    columns[axis] = std::exchange(rest, outer) - outer * x.size(axis);
  }
  return stack(columns, 1);
}

Tensor Tensor::operator[](const Tensor& index) const {
  const OpScope scope("index");
  if (index.dim() != 0 || !is_integral(index.dtype()) || index.dtype() == kBool) {
    fail("index", "[] takes one integer, not ", index.dtype(), " ", index.sizes(), "; use index() or index_put_()");
  }
  return select_at(*this, 0, index);
}

const Tensor& Tensor::index_put_(const Indices& indices, const Tensor& values, bool accumulate) const {
  const OpScope scope("index_put_");
  const auto needs_scatter = [](const TensorIndex& each) {
    const auto* tensor = std::get_if<Tensor>(&each.value);
    return tensor != nullptr && !(is_one_position(*tensor) && tensor->is_cpu() && can_read_positions());
  };
  if (std::ranges::any_of(indices, needs_scatter)) return copy_(spool::index_put(*this, indices, values, accumulate));
  const Tensor part = spool::index(*this, indices);
  const Tensor source = fitted(values, part.sizes(), options());
  accumulate ? part.add_(source) : part.copy_(source);
  return *this;
}

const Tensor& Tensor::index_put_(const Indices& indices, const Scalar& value) const {
  const OpScope scope("index_put_");
  return index_put_(indices, full({}, value, options()));
}

}  // namespace spool
