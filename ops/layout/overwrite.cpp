// A view knows its *base*, and the two layouts say which *region* of the base it is, whatever views led there.
//
// A write gives the base a new entry, "write", of (the base before, the source). Its gradient function hands the region
// to the source, and the rest to the base before. Every other view of that base is then *behind*. On its next use it
// gets a new entry too, "view", of the base as it is by then.
//
// These two ops compute nothing, and their gradients touch only the region. A graph holds them beside the write itself,
// so to run it needs no bases.
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/indexing/picking.h>
#include <spool/ops/layout/overwrite.h>
#include <spool/ops/views.h>

#include <mutex>

namespace spool {

using namespace detail;

namespace {

/// In elements. It names the last axes of a tensor, so that any before them are a batch.
struct Region {
  Region(const View& base, const View& view)
      : whole_sizes(base.sizes),
        whole_strides(base.contiguous ? dense_strides(base.sizes) : base.strides),
        sizes(view.sizes),
        strides(view.strides),
        offset((view.data - base.data) / element_size(view.dtype)) {}

  /// `leading` with its last `count` entries replaced.
  static Shape ending_in(Shape leading, int64_t count, const Shape& last) {
    while (count-- > 0) leading.erase(leading.rank() - 1);
    check_rank("write", leading.size() + last.size());
    for (const int64_t each : last) leading.push_back(each);
    return leading;
  }

  /// Whether `x` lies in memory as the base did.
  bool fits(const View& x) const {
    for (int64_t axis = 0, lead = x.sizes.rank() - whole_sizes.rank(); axis < whole_sizes.rank(); ++axis) {
      if (whole_sizes[axis] > 1 && x.strides[lead + axis] != whole_strides[axis]) return false;
    }
    return true;
  }

  /// A copy of `x`, broadcast to `shape`, that does.
  Tensor laid_out(const Tensor& x, const Shape& shape) const {
    View layout{.dtype = x.dtype(), .device = x.device(), .sizes = whole_sizes, .strides = whole_strides};
    layout.refresh();
    const int64_t length = extent_of(layout).second / x.element_size();
    const Tensor memory = empty(ending_in(shape, whole_sizes.rank(), {length}), x.options());
    layout = *view_of(memory);
    layout.sizes = shape;
    layout.strides = ending_in(layout.strides, 1, whole_strides);
    Tensor copy = make_view(memory, layout);
    copy_elements("write", *view_of(copy), *view_of(x));
    return copy;
  }

  /// `x` or a copy, which fits and is free to change.
  Tensor owned(const Tensor& x) const {
    const View& view = *view_of(x);
    return is_sole_owner(x) && fits(view) && !overlaps_itself(view) ? x.detach() : laid_out(x, view.sizes);
  }

  /// For an `x` that fits.
  Tensor of(const Tensor& x) const {
    View layout = *view_of(x);
    if (layout.numel > 0) layout.advance(offset);
    layout.sizes = ending_in(layout.sizes, whole_sizes.rank(), sizes);
    layout.strides = ending_in(layout.strides, whole_sizes.rank(), strides);
    return make_view(x, layout);
  }

  Shape whole_sizes, whole_strides, sizes, strides;
  int64_t offset;
};

using SharedRegion = std::shared_ptr<const Region>;

/// A region is too large for attributes, so each of its ops is made at run time.
struct RegionOp : RuntimeOp {
  RegionOp(const char* op_name, SharedRegion where) : region(std::move(where)) {
    name = op_name;
    kind = Kind::kStacked;
    is_repeatable = false;
  }

  SharedRegion region;
  std::shared_ptr<const RuntimeOp> own_adjoint;
};

const SharedRegion& region_of(const Op& op) { return static_cast<const RegionOp&>(op).region; }

/// The region of `whole`. A second input is that view already, and is only passed on.
Tensor read_region(const SharedRegion& region, std::initializer_list<Input> inputs) {
  const auto adjoint = std::make_shared<RegionOp>("view_grad", region);
  adjoint->forward = [](const Call& call) {  // of (g, and perhaps the sum so far), as in slice.cpp
    const Region& where = *region_of(call.op);
    const Tensor& g = call.input(0);
    Tensor whole =
        call.inputs.size() == 1 ? where.laid_out(zeros({}, g.options()), *call.shape) : where.owned(call.input(1));
    const Tensor part = where.of(whole);
    launch(call.op.name, KernelId::kAdd, g.dtype(), {view_of(part)}, {view_of(part), view_of(g)});
    return whole;
  };
  adjoint->gradient = [](const Context& e, const Tensor& gg) -> Gradients {
    return {if_needed(e, 0, [&] { return clone(read_region(region_of(e.op()), {gg})); }), gg};
  };
  const auto op = std::make_shared<RegionOp>("view", region);
  op->forward = [](const Call& call) {
    if (call.inputs.size() == 2) return call.input(1).detach();
    const Region& where = *region_of(call.op);
    return where.of(where.fits(call.view(0)) ? call.input(0) : where.laid_out(call.input(0), call.view(0).sizes));
  };
  op->adjoint = adjoint.get();
  op->own_adjoint = adjoint;
  return call_op(*op, inputs);
}

/// `g` with final zeros in the region.
Tensor erase_region(const SharedRegion& region, const Tensor& g) {
  struct Erasing {
    double zero;
  };
  const auto op = std::make_shared<RegionOp>("write_grad", region);
  op->forward = [](const Call& call) {
    Tensor whole = region_of(call.op)->owned(call.input(0));
    const double zero = call.as<Erasing>().zero;
    const Tensor value = make_number(call.op.name, std::complex(zero, zero), whole.dtype());
    copy_elements(call.op.name, *view_of(region_of(call.op)->of(whole)), *view_of(value));
    return whole;
  };
  op->gradient = [](const Context& e, const Tensor& gg) -> Gradients { return {erase_region(region_of(e.op()), gg)}; };
  op->changes_part = true;
  return call_op(*op, {g}, Erasing{final_zero(kFloat64).to<double>()});
}

/// `base`, whose part `target` has been given the elements of `source`, with an entry that says so. A constant
/// source is left undefined.
Tensor overwritten(const Tensor& base, const View& target, const Tensor& source) {
  const View& whole = *view_of(base);
  const bool is_all = target.data == whole.data && have_one_layout(target, whole);
  const auto op = std::make_shared<RegionOp>("write", is_all ? nullptr : std::make_shared<Region>(whole, target));
  op->forward = [](const Call& call) { return call.input(0).detach(); };
  op->gradient = [](const Context& e, const Tensor& g) -> Gradients {
    const SharedRegion& region = region_of(e.op());
    if (region == nullptr) return {Tensor(), g};
    Tensor by_source = e.input_count() == 2 && e.needs(1) ? clone(read_region(region, {g})) : Tensor();
    return {if_needed(e, 0, [&] { return erase_region(region, g); }), std::move(by_source)};
  };
  op->changes_part = !is_all;
  return source.defined() ? call_op(*op, {base, source}) : call_op(*op, {base});
}

Tensor base_of(const Tensor& x) {
  const TensorImpl& impl = x.impl();
  return impl.base && impl.base->storage.get() == impl.storage.get() ? Tensor(impl.base) : x;
}

/// The elements of `view`, which is off the tape, as a result of `base`.
Tensor reread(const Tensor& base, Tensor view) {
  if (view.is_complex() && !base.is_complex()) return view_as_complex(reread(base, view_as_real(view)));
  if (base.is_complex() && !view.is_complex()) return reread(view_as_real(base), view);
  const Shape sizes = view.sizes();
  for (int64_t axis = 0; axis < sizes.rank(); ++axis) {
    if (sizes[axis] > 1 && view.stride(axis) == 0) view = narrow(view, axis, 0, 1);
  }
  if (overlaps_itself(*view_of(view)))
    fail("unfold", "its windows of shape ", sizes, " overlap, and their base was written on the tape; unfold it again");
  const Tensor result = read_region(std::make_shared<Region>(*view_of(base), *view_of(view)), {base, view});
  return result.sizes() == sizes ? result : expand(result, sizes);
}

/// After a write, `base` takes the place of `result` on the tape, which leaves its views behind.
void give_entry(const Tensor& base, const Tensor& result) {
  Edge edge = result.edge();
  Storage& storage = *base.impl().storage;
  if (edge.entry && storage.may_be_saved()) edge.entry->isolate_all();
  storage.mark_written_on_tape();
  move_edge(base, std::move(edge));
}

}  // namespace

bool detail::may_overlap(const View& a, const View& b) {
  const auto end = [](const View& view) {
    int64_t last = 0;
    for (int64_t axis = 0; axis < view.sizes.rank(); ++axis) last += (view.sizes[axis] - 1) * view.strides[axis];
    return view.data + (last + 1) * element_size(view.dtype);
  };
  return a.numel > 0 && b.numel > 0 && std::less()(a.data, end(b)) && std::less()(b.data, end(a));
}

// It does if some axis does not step past all the finer ones.
bool detail::overlaps_itself(const View& view) {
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

void detail::check_overwritable(const char* op, const Tensor& target) {
  Observer::tell(&Observer::on_taped_write, target);
  const Tensor base = base_of(target);
  if (is_leaf_edge(base.edge())) {
    fail(op, "the target is a leaf that needs a gradient, or a view of one; write to a clone(), or under NoGradGuard");
  }
  if (base.impl().base)
    fail(op, "the target is a view of a tensor that has since been loaded or moved; write to a clone()");
  if (base.impl().is_stray) {
    fail(op,
         "the target shares its elements in a way that the tape cannot follow: it is a transformation's argument, or ",
         "a view that was made under NoGradGuard, by a graph or by a user's op; write to a clone()");
  }
  if (overlaps_itself(*view_of(base)))
    fail(op, "the target is a view of a tensor that overlaps itself; write to a clone()");
}

Tensor detail::before_overwrite(const Tensor& target) {
  const Tensor base = base_of(target);
  const bool is_direct = base.is_same(target) || !base.requires_grad() || !target.requires_grad() ||
                         overlaps_itself(*view_of(base)) || overlaps_itself(*view_of(target));
  return is_direct ? target : reread(base, target.detach());
}

void detail::record_overwrite(const Tensor& target, const Tensor& source) {
  if (is_integral(target.dtype())) return;
  const Tensor base = base_of(target);
  Tensor spread = source.requires_grad() ? to(source, target.device()) : Tensor();
  if (spread.defined() && spread.sizes() != target.sizes()) spread = expand(spread, target.sizes());
  Tensor result;
  if (base.dtype() == target.dtype()) {
    result = overwritten(base, *view_of(target), spread);
  } else if (base.is_complex()) {
    result = view_as_complex(overwritten(view_as_real(base), *view_of(target), spread));
  } else {
    const Tensor pairs = spread.defined() ? view_as_real(to(spread, target.dtype())) : spread;
    result = overwritten(base, *view_of(view_as_real(target)), pairs);
  }
  give_entry(base, result);
}

void detail::record_scatter(const Tensor& target, const Tensor& index, const Tensor& source, const Picking& picking) {
  const Tensor base = base_of(target);
  if (base.is_same(target)) return give_entry(base, with_picks_written(base, index, source, picking));
  if (const auto picks = picks_in_whole(base, target, index, picking))
    return give_entry(base, with_picks_written(base, picks->first, flatten(source), picks->second));
  record_overwrite(target, with_picks_written(before_overwrite(target), index, source, picking));
}

void detail::note_constant_write(const Tensor& target) {
  const TensorImpl& impl = target.impl();
  TensorImpl& base = impl.base && impl.base->storage.get() == impl.storage.get() ? *impl.base : target.impl();
  if (!base.is_stray && !base.has_left_views) return;
  base.has_left_views = false;
  base.storage->mark_written_on_tape();
  base.writes_seen = base.storage->taped_writes();
}

void Tensor::catch_up() const {
  static std::recursive_mutex mutex;  // threads may share a view
  const std::lock_guard lock(mutex);
  if (!impl_->is_behind()) return;
  const Tensor base = base_of(*this);
  if (!base.is_same(*this)) {
    const AutoGradMode recording(true);
    const bool is_on_tape = base.requires_grad() && (impl_->edge.entry || !is_leaf_edge(base.edge()));
    move_edge(*this, is_on_tape ? reread(base, detach()).edge() : Edge());
    return;
  }
  // Its elements were written through a tensor that is no view of it. A leaf or a constant may hold any values.
  const bool is_leaf = is_leaf_edge(impl_->edge) && !impl_->edge.entry->port(0).leaf.expired();
  if (!is_leaf && (impl_->edge.entry || impl_->is_stray)) {
    fail("write", "a ", dtype(), " tensor of shape ", sizes(),
         " was changed on the tape through another that shares its ",
         "elements, such as a detach(), so its gradient is unknown; write to a clone()");
  }
  impl_->writes_seen.store(impl_->storage->taped_writes(), std::memory_order_release);
}

}  // namespace spool
