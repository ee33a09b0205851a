// The gradient is from Murray, "Differentiation of the Cholesky decomposition", 2016.
#include <spool/core/observer.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/linalg/matrices.h>

namespace spool {

using namespace detail;

namespace {

Tensor pivot_shares(const Tensor& lower, const Tensor& a) {
  return square(diagonal(lower, 0, -2, -1)) / diagonal(a, 0, -2, -1);
}

/// The factor from LAPACK's routine, and how much of each diagonal element was left for it: none where that failed.
std::pair<Tensor, Tensor> factorise(const Tensor& a) {
  const Tensor columns = symmetric_columns(a);
  const Tensor info = info_for(columns);
  run_solver(KernelId::kCholesky, {view_of(columns), view_of(info)});
  const Tensor lower = tril(from_columns(columns, a));
  const Tensor has_failed = view(info, batch_and(a, {1})) == arange(1, a.size(-1) + 1, a.device());
  return {lower, where(has_failed, 0, pivot_shares(lower, a))};
}

/// For the first tensor, which has a suspect pivot.
void refuse_indefinite(const Tensors& in) {
  const std::pair<Tensor, Tensor> found = factorise(in[0]);
  refuse_flagged(~(found.second > kLostPivot / 2), "is not positive definite, at its leading minor of order ");
  refuse_singular_to_rounding(
      in[0], [&](const Tensor& b) { return cholesky_solve(b, found.first); },
      "is not positive definite: it is singular, to rounding");
}

constexpr Op kCholesky{
    .name = "linalg_cholesky",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const Tensor& a = call.input(0);
          if (has_checked_kernels(a))
            return run_checked(KernelId::kCheckedCholesky, call, a.sizes(), refuse_indefinite);
          const auto [lower, kept] = factorise(a);
          check_values("linalg", kept > kSuspectPivot, {a}, refuse_indefinite);
          return lower;
        },
    .saves = Saves::kOutput,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor lower = e.output();
      const Tensor middle = 0.5 * mirrored_gradient(matmul(mT(lower), g));
      return {symmetric_part(
          linalg_solve_triangular(lower, linalg_solve_triangular(mT(lower), middle, true), false, false))};
    },
};

/// `factorise`, by the kernel that `kCholesky` takes.
std::pair<Tensor, Tensor> factorise_any(const Call& call) {
  const Tensor& a = call.input(0);
  if (!has_checked_kernels(a)) return factorise(a);
  const Tensor lower = allocate_tensor("linalg", a.sizes(), kFloat64, kCPU);
  const Tensor is_sound = allocate_tensor("linalg", batch_and(a), kBool, kCPU);
  launch(call.op.name, KernelId::kCheckedCholesky, kFloat64, {view_of(lower), view_of(is_sound)}, {&call.view(0)});
  return {lower, pivot_shares(lower, a)};
}

/// The factor, and the share of each pivot, which is 0 where it is lost. A matrix with such a pivot gets the identity,
/// so that the gradient function meets no NaN.
constexpr Op kCholeskyEx{
    .name = "linalg_cholesky_ex",
    .kind = Kind::kStacked,
    .forward_many =
        [](const Call& call) {
          const auto [lower, shares] = factorise_any(call);
          const Tensor is_left = shares > kLostPivot / 2;
          return Outputs{{where(unsqueeze(all(is_left, -1, true), -1), lower, eye(lower.size(-1), lower.options())),
                          where(is_left, shares, 0)}};
        },
    .saves = Saves::kOutput,
    .loses_marks = true,
    .gradient = kCholesky.gradient,
};

}  // namespace

OpList detail::cholesky_ops() { return {&kCholesky, &kCholeskyEx}; }

Tensor linalg_cholesky(const Tensor& a, bool upper) {
  const OpScope scope("linalg_cholesky");
  const Tensor wide = checked_wide("linalg_cholesky", a, true);
  const Tensor lower = call_op(kCholesky, {assumed_symmetric(upper ? mT(wide) : wide)});
  return rounded_like(upper ? mT(lower) : lower, a);
}

std::tuple<Tensor, Tensor> linalg_cholesky_ex(const Tensor& a, bool upper, bool check_errors) {
  const OpScope scope("linalg_cholesky_ex");
  const Tensor wide = checked_wide("linalg_cholesky_ex", a, true);
  if (check_errors || a.numel() == 0)
    return {linalg_cholesky(a, upper), zeros(batch_and(a), a.options().dtype(kInt32))};
  const Tensor whole = assumed_symmetric(upper ? mT(wide) : wide);
  const Tensors parts = call_many(kCholeskyEx, {whole});
  const Tensor shares = parts[1].detach();
  const Tensor least = amin(shares, -1);
  Tensor lower = parts[0];
  Tensor info = zeros(batch_and(a), a.options().dtype(kInt32));
  if (tracing.general != 0 || !are_all_true(least > kSuspectPivot)) {
    const auto solve = [&](const Tensor& b) { return cholesky_solve(b, parts[0].detach()); };
    const Tensor is_singular = any(singular_to_rounding(whole.detach(), solve), -1);
    const Tensor has_failed = (least == 0) | ((least <= kSuspectPivot) & is_singular);
    info = to(where(has_failed, argmin(shares, -1) + 1, 0), kInt32);
    lower = where(unsqueeze(unsqueeze(has_failed, -1), -1), std::numeric_limits<double>::quiet_NaN(), lower);
  }
  return {rounded_like(upper ? mT(lower) : lower, a), info};
}

}  // namespace spool
