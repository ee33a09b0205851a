// By scaling and squaring: exp(A) is exp(A / 2^s), squared s times.
//
// The norm sets s, and a graph cannot see it. So there the whole is one op, which reads the norm when it runs. Only
// for a few elements is it quicker to stay in the plan, and take every squaring that might be needed.
#include <spool/core/observer.h>
#include <spool/ops/common/batching.h>
#include <spool/ops/linalg/matrices.h>

namespace spool {

using namespace detail;

namespace {

constexpr const char* kMatrixExpName = "matrix_exp";
constexpr int64_t kSquaringsInPlan = 65;
constexpr int64_t kMostElementsInPlan = 36;

struct LeadingBlock {
  int64_t size;  // its norm sets the squarings
};

/// exp(A) - I, to float64's precision for a norm up to 1/2. Taylor's terms go in pairs, by Horner's rule in A^2.
Tensor matrix_expm1(const Tensor& a) {
  const Tensor squared = matmul(a, a);
  Tensor total;
  for (int k = 13; k > 0; k -= 2) {
    const Tensor higher = total.defined() ? squared + matmul(squared, total) : squared;
    total = (a + higher / (k + 1)) / k;
  }
  return total;
}

/// `count` squarings of I + `rest`, for each matrix. A one on the diagonal is held apart until its element has fallen
/// to a half. Else a large element elsewhere, which asks for many squarings, would cost the small ones their digits.
Tensor squared_over(Tensor rest, const Tensor& count, int64_t most) {
  Tensor held = ones_like(diagonal(rest, 0, -2, -1));
  for (int64_t done = 0; done < most; ++done) {
    const Tensor released = where(diagonal(rest, 0, -2, -1) < -0.5, held, 0) * (count > done);
    held = held - released;
    rest = rest + diag_embed(released);
    rest = where(unsqueeze(count > done, -1), matmul(rest, rest) + rest * (unsqueeze(held, -1) + unsqueeze(held, -2)),
                 rest);
  }
  return rest + diag_embed(held);
}

Tensor scale_and_square(const Tensor& a, LeadingBlock block, std::optional<int64_t> squarings = {}) {
  const Tensor norms = amax(sum(abs(slice(slice(a.detach(), -2, 0, block.size), -1, 0, block.size)), -2), -1, true);
  const Tensor needed = clamp_min(ceil(log2(norms)) + 1, 0);
  // A matrix that is not finite is scaled by NaN, and so all of its result is NaN.
  const Tensor count = where(isfinite(norms), needed, std::numeric_limits<double>::quiet_NaN());
  const Tensor finite_count = nan_to_num(count);
  const int64_t most = squarings ? *squarings : max(finite_count).item<int64_t>();
  check_values(kMatrixExpName, finite_count <= most, {norms}, [](const Tensors& in) {
    fail(kMatrixExpName, "a norm of ", max(nan_to_num(in[0], 0, 0)).item<double>(), " is past a graph's limit of 2^64");
  });
  return squared_over(matrix_expm1(a * unsqueeze(exp2(-count), -1)), count, most);
}

Tensor exponentiate(const Tensor& a, LeadingBlock block);

/// Only graphs hold it, so it is not in the registry.
/// The gradient is the upper right block of exp([A', G; 0, A']). It is linear in G, so G's norm plays no part.
constexpr Op kMatrixExp{
    .name = kMatrixExpName,
    .kind = Kind::kStacked,
    .forward = [](const Call& call) { return scale_and_square(call.input(0), call.as<LeadingBlock>()); },
    .saves = Saves::kInputs,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor at = mT(e.input(0));
      const Tensor both =
          exponentiate(cat({cat({at, g}, -1), cat({zeros_like(at), at}, -1)}, -2), e.as<LeadingBlock>());
      return {slice(slice(both, -2, 0, at.size(-1)), -1, at.size(-1))};
    },
    .batch = [](const Batch& batch) { return Tensors{exponentiate(batch.whole(0), batch.call.as<LeadingBlock>())}; },
    .needs_host = true,
};

Tensor exponentiate(const Tensor& a, LeadingBlock block) {
  if (a.numel() == 0) return clone(a);
  if (!tracing.sees_ops) return scale_and_square(a, block);
  if (a.numel() <= kMostElementsInPlan) return scale_and_square(a, block, kSquaringsInPlan);
  return call_op(kMatrixExp, {a}, block);
}

}  // namespace

Tensor linalg_matrix_exp(const Tensor& a) {
  const OpScope scope(kMatrixExpName);
  check_matrices(kMatrixExpName, a, true);
  return to(exponentiate(to(a, kFloat64), {a.size(-1)}), a.dtype());
}

}  // namespace spool
