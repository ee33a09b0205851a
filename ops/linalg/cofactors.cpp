// With A = U diag(s) V', det(A + U E V') is det(U) det(V) det(diag(s) + E). The terms of first and second order in E
// have products of all the values but one or two, so nothing is divided by a small one.
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/linalg/matrices.h>

namespace spool::detail {
namespace {

/// For each element, the product of the others along the last axis.
Tensor product_of_others(const Tensor& x) {
  return cumprod(x, -1, {.exclusive = true}) * cumprod(x, -1, {.exclusive = true, .reverse = true});
}

struct SignedSvd {
  Tensor u, s, vt;
  Tensor orientation;  // det(U) det(V)

  explicit SignedSvd(const Tensor& a) {
    std::tie(u, s, vt) = linalg_svd(a);
    orientation = unsqueeze(unsqueeze(std::get<0>(linalg_slogdet(matmul(u.detach(), vt.detach()))), -1), -1);
  }

  Tensor turned_back(const Tensor& middle) const { return orientation * matmul(matmul(u, middle), vt); }
};

constexpr Op kCofactors{
    .name = "cofactors",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const SignedSvd f(call.input(0));
          return f.turned_back(diag_embed(product_of_others(f.s)));
        },
    .saves = Saves::kInputs,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const SignedSvd f(e.input(0));
      const Tensor is_diagonal = eye(g.size(-1), g.options().dtype(kBool));
      const Tensor all_but_two = where(is_diagonal, 0, product_of_others(where(is_diagonal, 1, unsqueeze(f.s, -2))));
      const Tensor turned = matmul(matmul(mT(f.u), g), mT(f.vt));
      const Tensor along = sum(all_but_two * unsqueeze(diagonal(turned, 0, -2, -1), -2), -1);
      return {f.turned_back(diag_embed(along) - all_but_two * mT(turned))};
    },
};

constexpr Op kDetByCofactors{
    .name = "det_by_cofactors",
    .kind = Kind::kStacked,
    .forward = [](const Call& call) { return linalg_det(call.input(0)); },
    .saves = Saves::kInputs,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {chain(unsqueeze(unsqueeze(g, -1), -1), cofactors(e.input(0)))};
    },
};

/// The powers of two that bring the largest element along an axis near 1.
Tensor exponents_along(const Tensor& a, int64_t axis) {
  const Tensor largest = amax(abs(a.detach()), axis, true);
  return where(largest > 0, clamp(round(log2(largest)), -1000, 1000), 0);
}

}  // namespace

OpList cofactor_ops() { return {&kCofactors, &kDetByCofactors}; }

Tensor det_by_cofactors(const Tensor& a) {
  if (a.numel() == 0) return call_op(kDetByCofactors, {a});
  // An SVD's errors are relative to the largest element, so the units of the columns and rows are taken out first.
  const Tensor columns = exponents_along(a, -2);
  const Tensor even = a * pow(2, -columns);
  const Tensor rows = exponents_along(even, -1);
  const Tensor half = pow(2, (sum(columns, {-2, -1}) + sum(rows, {-2, -1})) / 2);  // the whole may overflow
  return call_op(kDetByCofactors, {even * pow(2, -rows)}) * half * half;
}

Tensor cofactors(const Tensor& a) { return call_op(kCofactors, {a}); }

}  // namespace spool::detail
