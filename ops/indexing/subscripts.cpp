#include <spool/ops/common/batching.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/indexing/picking.h>
#include <spool/ops/ops.h>

#include <bit>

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

/// `values`, without any leading axes of 1 that `shape` lacks, broadcast to that.
Tensor fitted(const Tensor& values, const Shape& shape, const TensorOptions& options) {
  Tensor fit = values.dim() == 0 ? to(values, options) : to(values, options.dtype());
  while (fit.dim() > shape.rank() && fit.size(0) == 1) fit = squeeze(fit, 0);
  return expand(fit, shape);
}

/// What the indices come to: a view, and positions along some of its axes, which count as one.
class Selection {
 public:
  Selection(const Tensor& x, const Indices& indices, bool is_for_write) : x_(x), view_(x) {
    int64_t spare = x.dim();
    for (const TensorIndex& each : indices) spare -= axes_taken(each);
    if (spare < 0) fail("index", "there are indices for ", x.dim() - spare, " axes, but the shape is ", x.sizes());
    int64_t axis = 0;
    for (const TensorIndex& each : indices) {
      if (const auto* position = std::get_if<int64_t>(&each.value)) {
        view_ = select(view_, axis, *position);
      } else if (const auto* range = std::get_if<Slice>(&each.value)) {
        // A view of it all would cost the whole tensor in each gradient of a row.
        const bool takes_all = range->start.value_or(0) == 0 && !range->stop && range->step == 1;
        if (!takes_all) view_ = slice(view_, axis, range->start, range->stop, range->step);
        ++axis;
      } else if (const auto* tensor = std::get_if<Tensor>(&each.value)) {
        if (is_one_position(*tensor) && (!is_for_write || can_read_positions())) {
          view_ = select_at(view_, axis, *tensor);  // as in LibTorch, where it is not an index tensor
        } else {
          axis += add(axis, to(*tensor, x.device()));
        }
      } else if (std::holds_alternative<EllipsisType>(each.value)) {
        axis += std::exchange(spare, 0);
      } else {
        view_ = unsqueeze(view_, axis++);
      }
    }
  }

  Tensor read() const {
    if (axes_ == 0) return view_;
    const auto [index, picking, shape] = picks();
    const bool is_on_tape = GradMode::is_enabled() && x_.requires_grad();
    const auto direct = is_on_tape ? picks_in_whole(x_, view_, index, picking) : std::nullopt;
    return reshape(direct ? pick(x_, direct->first, direct->second) : pick(view_, index, picking), shape);
  }

  void write(const Tensor& values, bool accumulate) const {
    if (axes_ == 0) {
      const Tensor source = fitted(values, view_.sizes(), view_.options());
      accumulate ? view_.add_(source) : view_.copy_(source);
      return;
    }
    auto [index, picking, shape] = picks();
    picking.overwrites = !accumulate;
    const Tensor source = reshape(fitted(values, shape, view_.options()), index.sizes());
    scatter_in_place("index_put_", view_, index, source, picking);
  }

 private:
  static int64_t axes_taken(const TensorIndex& index) {
    if (const auto* tensor = std::get_if<Tensor>(&index.value)) return tensor->dtype() == kBool ? tensor->dim() : 1;
    return std::holds_alternative<int64_t>(index.value) || std::holds_alternative<Slice>(index.value) ? 1 : 0;
  }

  /// The index for a gather, how it picks, and the shape that the user sees. The positions' axes take the place of
  /// the indexed ones if those are neighbours, and else come first.
  std::tuple<Tensor, Picking, Shape> picks() const {
    const AxisMask placed = placed_ != 0 ? placed_ : axes_;
    Picking picking = picking_along(0);
    Shape shape;
    bool are_apart = false;
    for (int64_t axis = 0; axis < view_.dim(); ++axis) {
      const bool is_after_first = (placed & ((AxisMask{1} << axis) - 1)) != 0;
      picking.merged = picking.merged << 1 | AxisMask{has_axis(axes_, axis)};
      if (has_axis(axes_, axis)) continue;
      shape.push_back(view_.size(axis));
      picking.axis += is_after_first ? 0 : 1;
      are_apart = are_apart || (is_after_first && placed >> axis != 0);
    }
    if (are_apart) picking.axis = 0;
    if (std::has_single_bit(static_cast<uint64_t>(axes_))) picking.merged = 0;
    Shape flat = shape;
    flat.insert(picking.axis, positions_.numel());
    for (int64_t axis = positions_.dim() - 1; axis >= 0; --axis) shape.insert(picking.axis, positions_.size(axis));
    return {spread(flatten(positions_), ~(AxisMask{1} << picking.axis), flat), picking, shape};
  }

  /// Returns how many axes it has taken.
  int64_t add(int64_t axis, const Tensor& index) {
    const bool is_mask = index.dtype() == kBool;
    if (is_mask && !std::equal(index.sizes().begin(), index.sizes().end(), view_.sizes().begin() + axis))
      fail("index", "a mask of shape ", index.sizes(), " does not fit shape ", view_.sizes(), " at axis ", axis);
    if (is_mask && index.dim() == 0) view_ = unsqueeze(view_, axis);
    const int64_t count = is_mask ? std::max<int64_t>(index.dim(), 1) : 1;
    const int64_t size = is_mask ? index.numel() : view_.size(axis);
    const Tensor own = is_mask ? flat_positions_of(index) : positions_in_range(index, size);
    positions_ = positions_.defined() ? positions_ * size + own : own;
    const AxisMask taken = ((AxisMask{1} << count) - 1) << axis;
    axes_ |= taken;
    if (!is_one_position(index)) placed_ |= taken;
    return count;
  }

  static Tensor positions_in_range(const Tensor& index, int64_t size) {
    if (index.dtype() != kInt64 && index.dtype() != kInt32)
      fail("index", "the indices have dtype ", index.dtype(), ", not int64, int32 or bool");
    // A pick from the positions themselves checks the range, on any device and with no wait.
    const Tensor wide = to(index, kInt64);
    const Tensor wrapped = where((wide < 0) & (wide >= -size), wide + size, wide);
    return wrapped + reshape(gather(expand(zeros({}, wide.options()), size), 0, flatten(wrapped)), index.sizes());
  }

  const Tensor& x_;
  Tensor view_, positions_;
  AxisMask axes_ = 0;
  AxisMask placed_ = 0;  // those of them that have a say in where the positions' axes go
};

void check_mask(const char* op, const Tensor& mask) {
  if (mask.dtype() != kBool) fail(op, "the mask has dtype ", mask.dtype(), ", not bool");
}

}  // namespace

Tensor index(const Tensor& x, const Indices& indices) {
  const OpScope scope("index");
  const Tensor picked = Selection(x, indices, false).read();
  return picked.is_same(x) ? view(x, x.sizes()) : picked;
}

Tensor index_put(const Tensor& x, const Indices& indices, const Tensor& values, bool accumulate) {
  const OpScope scope("index_put");
  Tensor result = clone(x);
  result.index_put_(indices, values, accumulate);
  return result;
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
  Tensor result = clone(x);
  const Tensor part = slice(result, dim, start, end, step);
  part.copy_(fitted(source, part.sizes(), x.options()));
  return result;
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
  Selection(*this, indices, true).write(values, accumulate);
  return *this;
}

const Tensor& Tensor::index_put_(const Indices& indices, const Scalar& value) const {
  const OpScope scope("index_put_");
  return index_put_(indices, full({}, value, options()));
}

}  // namespace spool
