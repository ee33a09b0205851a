#include <spool/ops/common/batching.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/indexing/picking.h>
#include <spool/ops/layout/overwrite.h>
#include <spool/ops/ops.h>

#include <numeric>

namespace spool::detail {
namespace {

/// A table that is no more than this many times its index may be gone through whole.
constexpr int64_t kDenseEnough = 8;

/// `index`, cut down to one step along the axes where it only repeats itself, other than `kept`.
Tensor without_repeats(Tensor index, int64_t kept) {
  for (int64_t axis = 0; axis < index.dim(); ++axis) {
    if (axis != kept && index.size(axis) > 1 && index.stride(axis) == 0) index = narrow(index, axis, 0, 1);
  }
  return index;
}

bool is_merged(const Picking& picking, int64_t axis, const Shape& shape) {
  return has_axis(picking.merged, shape.rank() - 1 - axis);
}

int64_t table_length(const Shape& shape, const Picking& picking) {
  int64_t length = picking.merged == 0 ? shape[picking.axis] : 1;
  for (int64_t axis = 0; axis < shape.rank(); ++axis) length *= is_merged(picking, axis, shape) ? shape[axis] : 1;
  return length;
}

/// What a kernel is given. Where the merged axes do not lie as one, the table steps from each element of memory to the
/// next, and the indices are offsets.
std::pair<View, Tensor> table_and_index(const View& x, const Tensor& index, const Picking& picking) {
  if (picking.merged == 0) return {x, index};
  View table = x;
  table.sizes = table.strides = {};
  View runs;  // of merged axes that do lie as one
  for (int64_t axis = 0; axis < x.sizes.rank(); ++axis) {
    View& side = is_merged(picking, axis, x.sizes) ? runs : table;
    int64_t size = x.sizes[axis];
    if (&side == &runs && size == 1) continue;
    if (&side == &runs && !runs.sizes.empty() && runs.strides.back() == size * x.strides[axis]) {
      size *= runs.sizes.back();
      for (Shape* each : {&runs.sizes, &runs.strides}) each->erase(each->rank() - 1);
    }
    side.sizes.push_back(size);
    side.strides.push_back(x.strides[axis]);
  }
  runs.refresh();
  const bool is_one_run = runs.sizes.rank() <= 1 || x.numel == 0;
  table.sizes.insert(picking.axis, is_one_run ? runs.numel : extent_of(runs).second / element_size(runs.dtype));
  table.strides.insert(picking.axis, runs.sizes.rank() == 1 ? runs.strides[0] : 1);
  table.refresh();
  if (is_one_run) return {table, index};

  Tensor rest = without_repeats(index, picking.axis);
  Tensor offsets = zeros({}, kInt64);
  for (int64_t k = runs.sizes.rank() - 1; k > 0; --k) {
    const Tensor outer = floor_divide(rest, runs.sizes[k]);
    offsets = offsets + (std::exchange(rest, outer) - outer * runs.sizes[k]) * runs.strides[k];
  }
  return {table, expand(offsets + rest * runs.strides[0], index.sizes())};
}

Tensor steps_along(int64_t axis, const Shape& shape, Device device) {
  return spread(arange(shape[axis], device), ~(AxisMask{1} << axis), shape);
}

void scatter_into(const char* op, const Tensor& target, const Tensor& index, const Tensor& source,
                  const Picking& picking);

/// For each index, the step along `axis` of the last one that is equal to it. They are below `length`.
Tensor last_steps(const Tensor& indices, int64_t axis, int64_t length) {
  Tensor index = without_repeats(indices, axis);
  Shape shape = index.sizes();
  if (shape[axis] <= 1) return zeros(shape, index.options().dtype(kInt64));
  if (length > kDenseEnough * shape[axis]) {  // their ranks will do as well
    const auto [sorted, order] = sort(to(index, kInt64), axis);
    index = scatter(sorted, axis, order, cumsum(sorted != roll(sorted, 1, axis), axis));
    length = shape[axis] + 1;
  }
  const Tensor steps = steps_along(axis, shape, index.device());
  shape[axis] = length;
  return gather(scatter(expand(zeros({}, steps.options()), shape), axis, index, steps), axis, index);
}

/// 16-bit terms are added up in float32: in a copy of the target, or each at the last step that has its index.
void add_in_float32(const char* op, const Tensor& target, const Tensor& index, const Tensor& source, Picking picking) {
  if (target.numel() <= 2 * index.numel()) {
    const Tensor sums = to(target, kFloat32);
    scatter_into(op, sums, index, to(source, kFloat32), picking);
    return copy_elements(op, *view_of(target), *view_of(sums));
  }
  const Tensor sums = to(pick(target, index, picking), kFloat32);
  const Tensor last = last_steps(index, picking.axis, table_length(target.sizes(), picking));
  scatter_into(op, sums, expand(last, index.sizes()), to(source, kFloat32), picking_along(picking.axis));
  picking.overwrites = true;
  scatter_into(op, target, index, to(sums, target.dtype()), picking);
}

void scatter_into(const char* op, const Tensor& target, const Tensor& index, const Tensor& source,
                  const Picking& picking) {
  // A GPU's kernel widens the sums itself.
  if (is_half(target.dtype()) && target.is_cpu() && !picking.overwrites)
    return add_in_float32(op, target, index, source, picking);
  const auto [table, used] = table_and_index(*view_of(target), index, picking);
  launch(op, KernelId::kScatterAdd, table.dtype, {&table}, {view_of(used), view_of(source)}, picking);
}

/// `x` itself if nothing else could see a change to it, and else a copy.
Tensor free_to_change(const Tensor& x) { return is_sole_owner(x) && x.is_contiguous() ? x.detach() : clone(x); }

/// From a table that the examples share, all their indices pick at once. Its gradient is then one table, not a batch.
Tensors gather_batch(const Batch& batch) {
  auto picking = batch.call.as<Picking>();
  const int64_t axis = picking.axis;
  if (batch.has(0)) {
    ++picking.axis;
    return batch.on_wholes(picking);
  }
  std::vector<int64_t> order(batch.call.input(1).dim());
  std::iota(order.begin(), order.end(), 0);
  std::vector<int64_t> back = order;
  std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
  std::rotate(back.begin(), back.begin() + axis, back.begin() + axis + 1);
  const Tensor index = permute(batch.call.input(1), order);
  return {permute(view(pick(batch.call.input(0), flatten(index, axis, axis + 1), picking), index.sizes()), back)};
}

/// Of (g, index, and perhaps the sum so far), like the adjoints in layout/slice.cpp.
constexpr Op kGatherGrad{
    .name = "gather_grad",
    .kind = Kind::kAlongAxis,
    .forward =
        [](const Call& call) {
          const Tensor& g = call.input(0);
          Tensor whole = call.inputs.size() == 2 ? zeros(*call.shape, g.options()) : free_to_change(call.input(2));
          scatter_into(call.op.name, whole, call.input(1), g, call.as<Picking>());
          return whole;
        },
    .saves = Saves::kSecondInput,
    .gradient = [](const Context& e, const Tensor& gg) -> Gradients {
      return {if_needed(e, 0, [&] { return pick(gg, e.input(1), e.as<Picking>()); }), Tensor(), gg};
    },
};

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
    .adjoint = &kGatherGrad,
    .batch = gather_batch,
};

constexpr Op kGatherMerged{
    .name = "gather",
    .kind = Kind::kAlongAxis,
    .forward =
        [](const Call& call) {
          const auto [table, index] = table_and_index(call.view(0), call.input(1), call.as<Picking>());
          Tensor result = allocate_tensor(call.op.name, index.sizes(), table.dtype, table.device);
          launch(call.op.name, KernelId::kGather, table.dtype, {view_of(result)}, {&table, view_of(index)},
                 call.attributes);
          return result;
        },
    .saves = Saves::kSecondInput,
    .adjoint = &kGatherGrad,
    .batch = gather_batch,
};

struct ErasingPicks : Picking {
  double zero;
};

Tensor erase_picks(const Context& e, const Tensor& g);

/// Of (g, index): `g`, with final zeros there.
constexpr Op kErasePicks{
    .name = "scatter_grad",
    .kind = Kind::kAlongAxis,
    .forward =
        [](const Call& call) {
          Tensor whole = free_to_change(call.input(0));
          const double zero = call.as<ErasingPicks>().zero;
          const Tensor value = full({}, whole.is_complex() ? Scalar(std::complex(zero, zero)) : zero, whole.options());
          scatter_into(call.op.name, whole, call.input(1), expand(value, call.view(1).sizes), call.as<Picking>());
          return whole;
        },
    .saves = Saves::kSecondInput,
    .gradient = [](const Context& e, const Tensor& gg) -> Gradients {
      return {erase_picks(e, gg), Tensor()};
    },
    .changes_part = true,
};

Tensor erase_picks(const Context& e, const Tensor& g) {
  return call_op(kErasePicks, {g, e.input(1)}, ErasingPicks{e.as<Picking>(), final_zero(kFloat64).to<double>()});
}

/// Of (x, index, source). Where an index repeats, only the last write to it has a gradient.
Gradients gradient_of_scatter(const Context& e, const Tensor& g) {
  const auto picking = e.as<Picking>();
  const Tensor& index = e.input(1);
  Tensor by_source = if_needed(e, 2, [&] { return pick(g, index, {{{picking.axis}, false}, picking.merged}); });
  if (!picking.overwrites) return {g, Tensor(), std::move(by_source)};
  if (by_source.defined() && index.size(picking.axis) > 1) {
    const Tensor last = last_steps(index, picking.axis, table_length(g.sizes(), picking));
    by_source = where(last == steps_along(picking.axis, last.sizes(), last.device()), by_source, final_zero(g));
  }
  return {if_needed(e, 0, [&] { return erase_picks(e, g); }), Tensor(), std::move(by_source)};
}

Tensor scatter_into_copy(const Call& call) {
  Tensor result = clone(call.input(0));
  scatter_into(call.op.name, result, call.input(1), call.input(2), call.as<Picking>());
  return result;
}

constexpr Op scatter_op(const char* name, Tensor (*forward)(const Call&), bool changes_part) {
  return {.name = name,
          .kind = Kind::kAlongAxis,
          .forward = forward,
          .saves = Saves::kSecondInput,
          .gradient = gradient_of_scatter,
          .changes_part = changes_part};
}

Tensor already_scattered(const Call& call) { return call.input(0).detach(); }

constexpr Op kScatterAdd = scatter_op("scatter_add", scatter_into_copy, false);
constexpr Op kScatter = scatter_op("scatter", scatter_into_copy, false);
constexpr Op kPicksWritten = scatter_op("write", already_scattered, true);

/// Of (target, index, source).
constexpr Op kWritePicks{
    .name = "write",
    .kind = Kind::kWrite,
    .forward_many =
        [](const Call& call) {
          const auto picking = call.as<Picking>();
          const Tensor& target = call.input(0);
          // The write must not change these before they are read.
          const auto apart = [&](Arg x) { return may_overlap(call.view(0), *view_of(x)) ? clone(x) : x; };
          if (picking.merged == 0 && target.is_cpu()) {  // a pick meets any bad index first
            const Tensor nothing = expand(make_number(call.op.name, false, kBool), target.sizes());
            pick(nothing, without_repeats(call.input(1), picking.axis), picking);
          }
          scatter_into(call.op.name, target, apart(call.input(1)), apart(call.input(2)), picking);
          target.impl().storage->mark_written();
          return Outputs{};
        },
    .batch =
        [](const Batch& batch) {
          auto picking = batch.call.as<Picking>();
          ++picking.axis;
          return batch.on_wholes(picking);
        },
};

}  // namespace

OpList index_ops() { return {&kGather, &kGatherGrad, &kScatterAdd, &kScatter}; }

bool is_pick(const Op& op) { return op.adjoint == &kGatherGrad; }

Tensor add_gradient_of_picks(const Tensor& sum, const Tensor& indices, const Tensor& g, const Picking& picking) {
  const auto as_one = [&](const Tensor& stack) {
    return flatten(movedim(stack, 0, picking.axis), picking.axis, picking.axis + 1);
  };
  return call_op(kGatherGrad, {to(as_one(g), sum.dtype()), as_one(indices), sum}, picking, sum.sizes());
}

Tensor pick(const Tensor& x, const Tensor& index, const Picking& picking) {
  return call_op(picking.merged == 0 ? kGather : kGatherMerged, {x, index}, picking);
}

Tensor scatter_picks(const Tensor& x, const Tensor& index, const Tensor& source, const Picking& picking) {
  return call_op(picking.overwrites ? kScatter : kScatterAdd, {x, index, source}, picking);
}

std::optional<std::pair<Tensor, Picking>> picks_in_whole(const Tensor& whole, const Tensor& part, const Tensor& index,
                                                         const Picking& picking) {
  const View& all = *view_of(whole);
  const View& view = *view_of(part);
  const bool is_part = !part.is_same(whole) && view.storage == all.storage && view.dtype == all.dtype;
  if (!is_part || !all.contiguous || all.sizes.empty() || view.numel <= kDenseEnough * index.numel()) return {};
  const auto [table, used] = table_and_index(view, index, picking);
  Tensor places = to(without_repeats(used, picking.axis), kInt64) * table.strides[picking.axis] +
                  (view.data - all.data) / element_size(all.dtype);
  for (int64_t axis = 0; axis < index.dim(); ++axis) {
    if (axis != picking.axis) places = places + steps_along(axis, index.sizes(), index.device()) * table.strides[axis];
  }
  return std::pair(flatten(places), Picking{{{0}, picking.overwrites}, (AxisMask{1} << all.sizes.rank()) - 1});
}

void write_picks(const Tensor& target, const Tensor& index, const Tensor& source, const Picking& picking) {
  const std::array<Input, 3> inputs{target, index, source};
  const Attributes attributes = picking;
  const Call call{kWritePicks, inputs, attributes};
  check_inputs(call);
  call_many(call);
}

Tensor with_picks_written(const Tensor& target, const Tensor& index, const Tensor& source, const Picking& picking) {
  return call_op(kPicksWritten, {target, index, source}, picking);
}

}  // namespace spool::detail
