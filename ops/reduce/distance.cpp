#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/linalg/matrices.h>
#include <spool/ops/linalg/rows.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

struct Metric {
  double p;
  Word<bool> is_by_product;
};

/// Calls `visit(rows, differences)` for a block of the rows of `a` at a time, so that the differences are never all in
/// memory. `rows(x)` cuts that block out of x.
template <class Visit>
void for_each_block_of_pairs(const Tensor& a, const Tensor& b, const Visit& visit) {
  const int64_t at_once = std::max<int64_t>((1 << 18) / std::max<int64_t>(b.numel(), 1), 1);
  for (int64_t first = 0; first == 0 || first < a.size(-2); first += at_once) {
    const auto rows = [&](const Tensor& x) { return slice(x, -2, first, first + at_once); };
    visit(rows, unsqueeze(rows(a), -2) - unsqueeze(b, -3));
  }
}

/// |a|^2 + |b|^2 - 2 a b, where what rounding alone could have left counts as 0.
Tensor distances_by_product(const Tensor& a, const Tensor& b) {
  const Tensor lengths = sum(square(a), -1, true) + mT(sum(square(b), -1, true));
  const Tensor squares = matmul(-2 * a, mT(b)).add_(lengths);
  return sqrt(where(squares < lengths * (0x1p-53 * static_cast<double>(a.size(-1) + 2)), 0, squares));
}

/// Of the p-norm `length` by each of the `differences`.
Tensor norm_slopes(const Tensor& differences, const Tensor& length, double p) {
  if (p == 2) return differences / length;
  Tensor sides = sign(differences.detach());
  if (p == 1) return sides;
  if (std::isfinite(p)) {
    // So that a difference of zero has the right second derivative, 0 above p = 2 and none below.
    const Tensor ratio = differences / length;
    return product_or_zero(ratio, pow(abs(ratio), p - 2));
  }
  const Tensor leading = where(abs(differences) == length, sides, 0);
  return leading / clamp_min(sum(abs(leading), -1, true), 1);
}

Gradients distance_gradients(const Context& e, const Tensor& g) {
  const double p = e.as<Metric>().p;
  if (p == 0 || e.input(0).size(-1) == 0) return Gradients(2);
  const Tensor length = where(e.output() == 0, 1, e.output());
  if (e.as<Metric>().is_by_product) {
    const Tensor a = to(e.input(0), kFloat64);
    const Tensor b = to(e.input(1), kFloat64);
    const Tensor pulls = to(g, kFloat64) / length;
    return {if_needed(e, 0, [&] { return a * sum(pulls, -1, true) - matmul(pulls, b); }),
            if_needed(e, 1, [&] { return b * mT(sum(pulls, -2, true)) - matmul(mT(pulls), a); })};
  }
  Tensors by_a;
  Tensor by_b = zeros_like(e.input(1));
  for_each_block_of_pairs(e.input(0), e.input(1), [&](const auto& rows, const Tensor& differences) {
    const Tensor pulls = chain(unsqueeze(rows(g), -1), norm_slopes(differences, unsqueeze(rows(length), -1), p));
    by_a.push_back(sum(pulls, -2));
    by_b = by_b - sum(pulls, -3);
  });
  return {cat(by_a, -2), by_b};
}

/// Of two stacks of rows with one batch shape. `g` must be 0 where the distance is.
constexpr Op kDistances{
    .name = "cdist",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const Tensor& a = call.input(0);
          const Tensor& b = call.input(1);
          const auto metric = call.as<Metric>();
          if (metric.is_by_product) return to(distances_by_product(to(a, kFloat64), to(b, kFloat64)), a.dtype());
          Tensors blocks;
          for_each_block_of_pairs(a, b, [&](const auto& /*rows*/, const Tensor& differences) {
            blocks.push_back(norm(differences, metric.p, -1));
          });
          return cat(blocks, -2);
        },
    .saves = Saves::kInputsAndOutput,
    .loses_marks = true,
    .gradient = distance_gradients,
};

/// The stacks broadcast, and neither is repeated.
Tensor distances_of_stacks(const Tensor& a, const Tensor& b, const Metric& metric) {
  const Shape stacks = broadcast_shapes("cdist", batch_and(a), batch_and(b));
  const auto again = [&](Arg rows, Arg others) { return distances_of_stacks(rows, others, metric); };
  if (batch_and(b) != stacks) return contiguous(with_batch_as_rows(a, b, again));
  if (batch_and(a) != stacks) return contiguous(mT(with_batch_as_rows(b, a, again)));
  return call_op(kDistances, {a, b}, metric);
}

}  // namespace

OpList detail::distance_ops() { return {&kDistances}; }

Tensor cdist(const Tensor& a, const Tensor& b, double p, std::optional<int64_t> compute_mode) {
  const OpScope scope("cdist");
  if (a.dim() < 2 || b.dim() < 2 || a.size(-1) != b.size(-1))
    fail("cdist", "shapes ", a.sizes(), " and ", b.sizes(), " are not [..., P, M] and [..., R, M]");
  if (!a.is_floating_point() || b.dtype() != a.dtype())
    fail("cdist", "dtypes ", a.dtype(), " and ", b.dtype(), " are not one floating dtype");
  if (!(p >= 0)) fail("cdist", "p is ", p, ", and not 0 or more");
  const int64_t mode = compute_mode.value_or(0);
  if (mode < 0 || mode > 2) fail("cdist", "the mode ", mode, " is not 0, 1 or 2");
  const bool suits_product = a.dtype() != kFloat64 && std::max(a.size(-2), b.size(-2)) > 25;
  const Metric metric{p, p == 2 && (mode == 1 || (mode == 0 && suits_product))};
  // A distance of 0 is a kink, and abs has the rule for those: no slope, and NaN for a second derivative that it hides.
  return narrowed(abs(distances_of_stacks(widened(a), widened(b), metric)), a);
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim, double eps) {
  constexpr const char* kName = "cosine_similarity";
  const OpScope scope(kName);
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  if (!is_floating(dtype)) fail(kName, "dtype ", dtype, " is not supported");
  if (!(eps >= 0)) fail(kName, "eps is ", eps, ", and not 0 or more");
  const Shape shape = broadcast_shapes(kName, a.sizes(), b.sizes());
  const int64_t axis = wrap_axis(kName, dim, shape);
  // Each is broadcast along that axis alone, so that no length is found twice.
  const auto direction = [&](const Tensor& x) {
    Shape own = x.sizes();
    while (own.rank() < shape.rank()) own.insert(0, 1);
    if (!own.empty()) own[axis] = shape[axis];
    const Tensor wide = expand(to(x, compute_dtype(dtype)), own);
    return wide / clamp_min(norm(wide, 2, axis, true), eps);
  };
  const Tensor u = direction(a);
  const Tensor v = direction(b);
  if (checked_numel(kName, shape) / 4 <= u.numel() + v.numel()) return to(sum(u * v, axis), dtype);
  // Of all pairs, it is a matrix product.
  const Tensor products = matmul(unsqueeze(movedim(u, axis, -1), -2), unsqueeze(movedim(v, axis, -1), -1));
  return to(squeeze(squeeze(products, -1), -1), dtype);
}

}  // namespace spool
