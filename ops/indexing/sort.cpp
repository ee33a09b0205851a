#include <spool/core/check.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

#include <bit>

namespace spool {

using namespace detail;

namespace {

int64_t length_of(const char* op, const Tensor& x, int64_t dim) {
  const int64_t axis = wrap_axis(op, dim, x.sizes());
  return x.dim() == 0 ? 1 : x.size(axis);
}

struct RanksFrom : Sorting {
  int64_t first;  // 0 but on the CPU, whose kernel can select
};

/// Along the last axis, as far as the shape that it is told.
constexpr Op kArgsort{
    .name = "argsort",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const Tensor& x = call.input(0);
          Tensor positions = empty(*call.shape, x.options().dtype(kInt64));
          if (positions.numel() == 0) return positions;
          const Tensor rows = reshape(contiguous(x), {-1, x.size(-1)});
          const Tensor columns = view(positions, {-1, call.shape->back()});
          const int64_t first = call.as<RanksFrom>().first;
          const Tensor rank = first > 0 ? make_number(call.op.name, first, kInt64) : rows;
          const std::array inputs{view_of(rows), view_of(rank)};
          launch(KernelId::kArgsort, x.dtype(),
                 {call.op.name, std::array{view_of(columns)}, {inputs.data(), first > 0 ? 2U : 1U}, call.attributes});
          return positions;
        },
};

Tensor first_in_order(const char* op, const Tensor& x, int64_t dim, int64_t count, bool descending,
                      int64_t skipped = 0) {
  if (x.is_complex()) fail(op, "dtype ", x.dtype(), " is not supported");
  if (x.dim() == 0) return zeros({}, x.options().dtype(kInt64));
  if (skipped > 0 && !x.is_cpu())
    return narrow(first_in_order(op, x, dim, skipped + count, descending), dim, skipped, count);
  const Tensor turned = transpose(x.detach(), dim, -1);
  Shape shape = turned.sizes();
  shape[shape.rank() - 1] = count;
  return contiguous(transpose(call_op(kArgsort, {turned}, RanksFrom{{descending}, skipped}, shape), dim, -1));
}

/// Of the rows of `sorted`, at ranks that need not be whole.
Tensor at_ranks(const Tensor& sorted, const Tensor& ranks, std::string_view interpolation) {
  const auto at = [&](const Tensor& whole) { return index_select(sorted, -1, to(whole, kInt64)); };
  if (interpolation == "lower") return at(floor(ranks));
  if (interpolation == "higher") return at(ceil(ranks));
  if (interpolation == "nearest") return at(round(ranks));
  if (interpolation != "linear" && interpolation != "midpoint") {
    fail("quantile", "the interpolation '", interpolation,
         "' is not 'linear', 'lower', 'higher', 'midpoint' or 'nearest'");
  }
  const Tensor below = floor(ranks);
  const Tensor share = to(interpolation == "linear" ? ranks - below : (ceil(ranks) - below) / 2, sorted.dtype());
  const Tensor lower = at(below);
  const Tensor upper = at(clamp_max(below + 1, sorted.size(-1) - 1));
  // lerp is exact between equals, but its difference may not be finite.
  return where(isfinite(upper.detach() - lower.detach()), lerp(lower, upper, share),
               product_or_zero(lower, 1 - share) + product_or_zero(upper, share));
}

}  // namespace

Tensor argsort(const Tensor& x, int64_t dim, bool descending) {
  const OpScope scope("argsort");
  return first_in_order("argsort", x, dim, length_of("argsort", x, dim), descending);
}

std::tuple<Tensor, Tensor> sort(const Tensor& x, int64_t dim, bool descending) {
  const OpScope scope("sort");
  const Tensor positions = argsort(x, dim, descending);
  return {gather(x, dim, positions), positions};
}

std::tuple<Tensor, Tensor> topk(const Tensor& x, int64_t k, int64_t dim, bool largest, bool /*sorted*/) {
  const OpScope scope("topk");
  if (k < 0 || k > length_of("topk", x, dim))
    fail("topk", "k is ", k, ", which is out of range for axis ", dim, " of shape ", x.sizes());
  const Tensor positions = first_in_order("topk", x, dim, k, largest);
  return {gather(x, dim, positions), positions};
}

std::tuple<Tensor, Tensor> median(const Tensor& x, int64_t dim, bool keepdim) {
  const OpScope scope("median");
  if (length_of("median", x, dim) == 0) fail("median", "axis ", dim, " of shape ", x.sizes(), " is empty");
  Tensor position = first_in_order("median", x, dim, 1, false, (length_of("median", x, dim) - 1) / 2);
  if (x.dim() > 0 && x.is_floating_point()) {
    const Tensor greatest = argmax(x.detach(), dim, true);
    position = where(isnan(gather(x.detach(), dim, greatest)), greatest, position);
  }
  const Tensor value = gather(x, dim, position);
  if (keepdim) return {value, position};
  return {squeeze(value, dim), squeeze(position, dim)};
}

Tensor median(const Tensor& x) {
  const OpScope scope("median");
  return std::get<0>(median(flatten(x), 0));
}

Tensor quantile(const Tensor& x, const TensorOrScalar& q, std::optional<int64_t> dim, bool keepdim,
                std::string_view interpolation) {
  constexpr const char* kName = "quantile";
  const OpScope scope(kName);
  if (!x.is_floating_point()) fail(kName, "dtype ", x.dtype(), " is not supported");
  const Tensor fractions =
      q.is_number() ? full({}, q.number(), x.options().dtype(kFloat64)) : to(q.tensor(), x.options().dtype(kFloat64));
  if (fractions.dim() > 1) fail(kName, "the fractions have shape ", fractions.sizes(), ", not one axis");
  const auto refuse = [](double fraction) { fail(kName, "the fraction ", fraction, " is not in [0, 1]"); };
  if (!q.is_number()) {
    check_values(kName, (fractions >= 0) & (fractions <= 1), {fractions},
                 [refuse](const Tensors& in) { refuse(flatten(in[0])[argmin(in[1])].item<double>()); });
  } else if (const auto fraction = q.number().to<double>(); !(fraction >= 0 && fraction <= 1)) {
    refuse(fraction);
  }
  Shape shape = reduced_shape(x.sizes(), reduced_axes(kName, dim ? IntArrayRef(*dim) : IntArrayRef(), x), keepdim);
  if (fractions.dim() > 0) shape.insert(0, fractions.numel());
  const Tensor rows = dim && x.dim() > 0 ? movedim(x, *dim, -1) : flatten(x);
  if (rows.size(-1) == 0) fail(kName, "shape ", x.sizes(), " has no elements to choose from");
  const Tensor sorted = widened(std::get<0>(sort(rows)));
  const Tensor greatest = narrow(sorted, -1, -1, 1);
  const Tensor values = at_ranks(sorted, flatten(fractions) * (rows.size(-1) - 1), interpolation);
  return narrowed(reshape(movedim(where(isnan(greatest), greatest, values), -1, 0), shape), x);
}

// A binary search, which finds the bits of every answer together, from the highest.
Tensor searchsorted(const Tensor& sorted, const TensorOrScalar& values, bool out_int32, bool right) {
  constexpr const char* kName = "searchsorted";
  const OpScope scope(kName);
  const Tensor given = beside(kName, values, sorted).detach();
  const auto rows_of = [](const Tensor& x) { return std::vector(x.sizes().begin(), x.sizes().end() - 1); };
  if (sorted.dim() == 0 || (sorted.dim() > 1 && (given.dim() == 0 || rows_of(given) != rows_of(sorted))))
    fail(kName, "values of shape ", given.sizes(), " do not fit sorted rows of shape ", sorted.sizes());
  if (sorted.is_complex() || given.is_complex()) fail(kName, "complex numbers have no order");
  const int64_t length = sorted.size(-1);
  if (out_int32 && length > INT32_MAX) fail(kName, "a position up to ", length, " does not fit dtype int32");
  const Tensor sought = sorted.dim() == 1 && given.dim() > 0 ? flatten(given) : given;
  const auto is_less = [](const Tensor& a, const Tensor& b) { return (a < b) | (isnan(b) & ~isnan(a)); };
  Tensor found = zeros(sought.sizes(), sorted.options().dtype(kInt64));
  for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(length))); step > 0; step /= 2) {
    const Tensor further = clamp_max(found + step, length);
    const Tensor passed = gather(sorted.detach(), -1, further - 1);
    found = where(right ? ~is_less(sought, passed) : is_less(passed, sought), further, found);
  }
  return to(reshape(found, given.sizes()), out_int32 ? kInt32 : kInt64);
}

}  // namespace spool
