// Linear algebra on real matrices in the last two axes, under LibTorch's names. The other axes are a batch, and
// broadcast. All is computed in float64 and rounded once. Most of these make the host wait for a GPU, to check.
#pragma once

#include <spool/core/tensor.h>

#include <string_view>

namespace spool {

/// The X of A X = B, or without `left`, of X A = B. B may be a vector, or a batch of them with A's batch shape.
/// A matrix is singular, and an error, if float64's rounding of its elements would leave no digit of X.
Tensor linalg_solve(const Tensor& a, const Tensor& b, bool left = true);
/// Reads that triangle of A alone, and with `unitriangular`, not its diagonal.
Tensor linalg_solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left = true,
                               bool unitriangular = false);
Tensor linalg_inv(const Tensor& a);
inline Tensor inverse(const Tensor& a) { return linalg_inv(a); }

/// The determinant's sign, and the log of its size. At a singular matrix, the gradient is an error.
std::tuple<Tensor, Tensor> linalg_slogdet(const Tensor& a);
inline std::tuple<Tensor, Tensor> slogdet(const Tensor& a) { return linalg_slogdet(a); }
/// NaN where the determinant is negative.
Tensor logdet(const Tensor& a);
/// It has its first and second derivatives at singular matrices too.
Tensor linalg_det(const Tensor& a);
inline Tensor det(const Tensor& a) { return linalg_det(a); }

/// I + A + A^2 / 2 + ... In a graph, a tensor of up to 36 elements is refused if a norm is past 2^64.
Tensor linalg_matrix_exp(const Tensor& a);
inline Tensor matrix_exp(const Tensor& a) { return linalg_matrix_exp(a); }

// As in LibTorch, Cholesky and eigh read one triangle of a symmetric matrix, and their gradients are symmetric.

/// L with L L' = A, or its transpose. A matrix that is not positive definite is an error.
Tensor linalg_cholesky(const Tensor& a, bool upper = false);
/// The same, and `info` in int32: 0, or the order of the leading minor at which a matrix fails. That is no error
/// without `check_errors`. Its factor is then all NaN, and passes back a gradient of zero.
std::tuple<Tensor, Tensor> linalg_cholesky_ex(const Tensor& a, bool upper = false, bool check_errors = false);
/// A^-1 B and A^-1, given such a factor of A.
Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper = false);
Tensor cholesky_inverse(const Tensor& factor, bool upper = false);

/// The eigenvalues in rising order, and their vectors as columns. `uplo` is "L" or "U".
std::tuple<Tensor, Tensor> linalg_eigh(const Tensor& a, std::string_view uplo = "L");
Tensor linalg_eigvalsh(const Tensor& a, std::string_view uplo = "L");

// The vectors of values that are equal but for rounding are not unique, and nor are two or more columns that complete
// a square basis. A gradient through those is not finite.

/// Q and R. `mode` is "reduced", "complete" or "r", for which Q is empty.
std::tuple<Tensor, Tensor> linalg_qr(const Tensor& a, std::string_view mode = "reduced");
/// U, the singular values in falling order, and V'.
std::tuple<Tensor, Tensor, Tensor> linalg_svd(const Tensor& a, bool full_matrices = true);
Tensor linalg_svdvals(const Tensor& a);

/// U and P with A = U P. U has A's shape and orthonormal columns, or rows if it is wide, and P is the root of A' A.
/// The derivatives hold at equal singular values. Below full rank U is not unique, and they are not finite.
std::tuple<Tensor, Tensor> linalg_polar(const Tensor& a);

/// Singular values up to `rcond` times the largest count as zero. By default that is max(m, n) times float64's
/// eps, and so do those that the rounding of A's own elements could have made.
Tensor linalg_pinv(const Tensor& a, std::optional<double> rcond = {});
/// The least X that minimises |A X - B|; for each column, the sum of its squared residuals, if A is tall, and else
/// nothing; the rank; and the singular values. Whatever the driver, it is by the SVD.
std::tuple<Tensor, Tensor, Tensor, Tensor> linalg_lstsq(const Tensor& a, const Tensor& b,
                                                        std::optional<double> rcond = {},
                                                        std::optional<std::string_view> driver = {});

}  // namespace spool
