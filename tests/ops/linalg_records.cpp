// A factorisation is checked through a product of its factors that their signs do not change.
#include <spool/autograd/matrix_function.h>
#include <spool/ops/linalg/matrices.h>

#include "ops/structural_record.h"

namespace spool::test {
namespace {

using Matrix = std::vector<std::vector<double>>;

/// From a stack, with `boost` added along its diagonal.
Matrix member(const Array<double>& stack, int64_t index, double boost = 0) {
  Matrix a;
  for (int64_t i = 0; i < stack.sizes[1]; ++i) {
    a.push_back(stack.row({index, i, 0}));
    if (i < stack.sizes[2]) a[i][i] += boost;
  }
  return a;
}

template <class Element>
Matrix build(size_t rows, size_t columns, const Element& element) {
  Matrix a(rows, std::vector<double>(columns));
  for (size_t k = 0; k < rows * columns; ++k) a[k / columns][k % columns] = element(k / columns, k % columns);
  return a;
}

Matrix turned(const Matrix& a) {
  return build(a[0].size(), a.size(), [&](size_t i, size_t j) { return a[j][i]; });
}
Matrix lower(const Matrix& a) {
  return build(a.size(), a.size(), [&](size_t i, size_t j) { return j <= i ? a[i][j] : 0; });
}
Matrix symmetric(const Matrix& a) {
  return build(a.size(), a.size(), [&](size_t i, size_t j) { return (a[i][j] + a[j][i]) / 2; });
}

Matrix operator*(const Matrix& a, const Matrix& b) {
  return build(a.size(), b[0].size(),
               [&](size_t i, size_t j) { return series(std::ssize(b), [&](int64_t k) { return a[i][k] * b[k][j]; }); });
}

/// By Gauss and Jordan, with no pivoting.
Matrix inverted(Matrix a, double* determinant = nullptr) {
  Matrix b = build(a.size(), a.size(), [](size_t i, size_t j) { return i == j ? 1 : 0; });
  for (size_t k = 0; k < a.size(); ++k) {
    const double pivot = a[k][k];
    if (determinant != nullptr) *determinant *= pivot;
    for (Matrix* each : {&b, &a}) {
      *each = build(a.size(), a.size(), [&, m = *each](size_t i, size_t j) {
        return i == k ? m[k][j] / pivot : m[i][j] - a[i][k] * m[k][j] / pivot;
      });
    }
  }
  return b;
}

double determinant(const Matrix& a) {
  double product = 1;
  inverted(a, &product);
  return product;
}

Matrix cofactors_of(const Matrix& a) {
  return build(a.size(), a.size(),
               [&, inverse = inverted(a)](size_t i, size_t j) { return determinant(a) * inverse[j][i]; });
}

Tensor in_float64(Tensor (*function)(const Tensor&), const Tensor& a) {
  linalg_det(a);  // for its checks
  return function(a.to(kFloat64)).to(a.dtype());
}

Matrix pseudo_inverse(const Matrix& a) {
  return a.size() < a[0].size() ? turned(pseudo_inverse(turned(a))) : inverted(turned(a) * a) * turned(a);
}

/// `compute` in float64 of the first input with 3 added along its diagonal, which keeps it far from singular.
template <class Compute>
Tensor boosted(const Tensors& in, const Compute& compute) {
  const auto wide = [](const Tensor& x) { return x.is_floating_point() ? x.to(kFloat64) : x; };
  const Tensor a = wide(in[0]);
  return compute(a + 3 * eye(a.size(-2), a.size(-1), a.options()), wide(in.back())).to(in[0].dtype());
}

Tensor symmetric(const Tensor& a) { return a.is_floating_point() ? (a + mT(a)) / 2 : a; }

}  // namespace

#define ON_MATRICES(name, ...) \
  CALL(name, boosted(in, [](const Tensor& a, [[maybe_unused]] const Tensor& b) { return __VA_ARGS__; }))
#define FORMULA(...)                                                                  \
  reals([](const auto& in, const Index& at) {                                         \
    const Matrix a = member(in[0], at[0], 3);                                         \
    [[maybe_unused]] const Matrix b = member(in.back(), at[0]);                       \
    return Matrix(__VA_ARGS__)[at.size() > 1 ? at[1] : 0][at.size() > 2 ? at[2] : 0]; \
  })

std::vector<OpRecord> linalg_records() {
  constexpr Range kSmall{-0.7, 0.7};
  // clang-format off
  const std::vector<Case> systems{{{{2, 3, 3}, {2, 3, 2}}, {2, 3, 2}}, {{{1, 2, 2}, {3, 2, 1}}, {3, 2, 1}}, {{{0, 2, 2}, {0, 2, 1}}, {0, 2, 1}},
                                  {{{2, 0, 0}, {2, 0, 3}}, {2, 0, 3}}};
  const std::vector<Case> squares{{{{2, 3, 3}}, {2, 3, 3}}, {{{1, 1, 1}}, {1, 1, 1}}, {{{0, 2, 2}}, {0, 2, 2}}, {{{2, 0, 0}}, {2, 0, 0}}};
  const std::vector<Case> scalars{{{{2, 3, 3}}, {2}}, {{{0, 2, 2}}, {0}}, {{{2, 0, 0}}, {2}}};
  const std::vector<Case> any_shape{{{{2, 3, 2}}, {2, 3, 2}}, {{{1, 2, 4}}, {1, 2, 4}}, {{{1, 3, 3}}, {1, 3, 3}}, {{{2, 0, 3}}, {2, 0, 3}}};

  return {
      {ON_MATRICES("linalg_solve", linalg_solve(a, b)), FORMULA(inverted(a) * b), no_integers, {kSmall, kAny}, systems},
      {ON_MATRICES("linalg_solve_triangular", linalg_solve_triangular(a, b, false)), FORMULA(inverted(lower(a)) * b), no_integers, {kSmall, kAny}, systems},
      {ON_MATRICES("linalg_solve_triangular__right", mT(linalg_solve_triangular(mT(a), mT(b), true, false))), FORMULA(inverted(lower(a)) * b),
       no_integers, {kSmall, kAny}, systems},
      {ON_MATRICES("cholesky_solve", cholesky_solve(b, a)), FORMULA(inverted(lower(a) * turned(lower(a))) * b), no_integers, {kSmall, kAny}, systems},
      {ON_MATRICES("cholesky_inverse", cholesky_inverse(mT(a), true)), FORMULA(inverted(lower(a) * turned(lower(a)))), no_integers, {kSmall}, squares},
      {ON_MATRICES("linalg_inv", linalg_inv(a)), FORMULA(inverted(a)), no_integers, {kSmall}, squares},
      {ON_MATRICES("linalg_slogdet", std::get<1>(slogdet(flip(a, -1)))), FORMULA({{std::log(determinant(a))}}), no_integers, {kSmall}, scalars},
      {ON_MATRICES("logdet", logdet(a)), FORMULA({{std::log(determinant(a))}}), no_integers, {kSmall}, scalars},
      {ON_MATRICES("linalg_det", linalg_det(a)), FORMULA({{determinant(a)}}), no_integers, {kSmall}, scalars},
      {ON_MATRICES("det_by_cofactors", in_float64(detail::det_by_cofactors, a)), FORMULA({{determinant(a)}}), no_integers, {kSmall}, scalars},
      {ON_MATRICES("cofactors", in_float64(detail::cofactors, a)), FORMULA(cofactors_of(a)), no_integers, {kSmall}, squares},
      {ON_MATRICES("linalg_cholesky", matmul(linalg_cholesky(symmetric(a)), linalg_cholesky(symmetric(a), true))), FORMULA(symmetric(a)), no_integers,
       {kSmall}, squares},
      {ON_MATRICES("linalg_cholesky_ex", matmul(std::get<0>(linalg_cholesky_ex(symmetric(a))), std::get<0>(linalg_cholesky_ex(symmetric(a), true)))),
       FORMULA(symmetric(a)), no_integers, {kSmall}, squares},
      {ON_MATRICES("linalg_symmetric_function", linalg_symmetric_function(symmetric(a), [](const Tensor& x) { return 1 / x; })),
       FORMULA(inverted(symmetric(a))), no_integers, {kSmall}, squares},
      {ON_MATRICES("linalg_polar", std::apply([](const Tensor& u, const Tensor& p) { return matmul(u, matmul(p, matmul(p, p))); }, linalg_polar(a))),
       FORMULA(a * turned(a) * a), no_integers, {kSmall}, any_shape},
      {ON_MATRICES("linalg_eigh", std::apply([](const Tensor& w, const Tensor& v) { return matmul(v * unsqueeze(w * w, -2), mT(v)); }, linalg_eigh(symmetric(a)))),
       FORMULA(symmetric(a) * symmetric(a)), no_integers, {kSmall}, squares},
      {ON_MATRICES("linalg_qr", std::apply([](const Tensor& q, const Tensor& r) { return matmul(q, matmul(r, matmul(mT(r), r))); }, linalg_qr(a))),
       FORMULA(a * turned(a) * a), no_integers, {kSmall}, any_shape},
      {ON_MATRICES("linalg_svd", std::apply([](const Tensor& u, const Tensor& s, const Tensor& vt) { return matmul(u * unsqueeze(s * s * s, -2), vt); },
                                      linalg_svd(a, false))),
       FORMULA(a * turned(a) * a), no_integers, {kSmall}, any_shape},
      {ON_MATRICES("linalg_pinv", mT(linalg_pinv(a))), FORMULA(turned(pseudo_inverse(a))), no_integers, {kSmall}, any_shape},
      {ON_MATRICES("linalg_lstsq", std::get<0>(linalg_lstsq(a, b))), FORMULA(pseudo_inverse(a) * b), no_integers, {kSmall, kAny},
       {{{{2, 3, 2}, {2, 3, 2}}, {2, 2, 2}}, {{{1, 2, 3}, {2, 2, 1}}, {2, 3, 1}}}},
  };
  // clang-format on
}

}  // namespace spool::test
