// The factorisations of one matrix. Each does most of its arithmetic in `multiply`, and so on the threads.
#pragma once

#include <spool/backends/cpu/kernels/dense.h>

namespace spool::detail::cpu::dense {

// In elimination.cpp. What these write to has dense rows.

enum class Part : uint8_t { kLower, kUnitLower, kUpper };

/// x = a^-1 x, where only that part of `a` is read.
void solve_triangular(const Matrix& a, Part part, const Matrix& x);
/// The U of U' U = a, from and in the upper triangle; the other is spoilt. A pivot that fails leaves a zero or NaN.
void factor_cholesky(const Matrix& a);
/// With partial pivoting. Row k was swapped with row pivots[k] - 1.
void factor_lu(const Matrix& a, int32_t* pivots);
void solve_lu(const Matrix& lu, const int32_t* pivots, const Matrix& x);

// In reflectors.cpp. From here on, columns are dense. Reflector j is I - tau[j] v v', where v has a one in row j, and
// below that what column j of a matrix holds. Q is the product of them all.

enum class Reflecting : uint8_t {
  kByQ,
  kByTransposedQ,
  kIdentityByQ,  // as the first, for columns of the identity
};

void reflect(const Matrix& c, Reflecting how, const Matrix& reflectors, const double* tau);
/// Leaves R and the reflectors in a matrix that is not wide.
void factor_qr(const Matrix& a, double* tau);

/// The next two take a square of order n whose largest element is near 1, padded with zeros to a multiple of this.
inline constexpr int64_t kPadding = std::max<int64_t>(kLanes, 4);

/// The diagonal, and what lies beside it. Each has n elements, and the last of `beside` is zero.
struct Band {
  int64_t n;
  double* diagonal;
  double* beside;
};

/// Q' a Q, for a symmetric matrix, in which the reflectors are left from row 1 on.
void tridiagonalise(const Matrix& a, const Band& band, double* tau);
/// Q' a P. The reflectors of Q are left in `a`, and those of P in `right`, from row 1 on.
void bidiagonalise(const Matrix& a, const Band& band, double* tau, const Matrix& right, double* right_tau);

// In secular.cpp. The values take the place of the diagonal, in no order. Vectors are not wanted where their matrices
// have no data, and the values are the same either way. All that follow return whether they converged.

bool diagonalise_tridiagonal(const Band& band, const Matrix& vectors);
bool diagonalise_bidiagonal(const Band& band, const Matrix& u, const Matrix& v);

// In spectra.cpp. They spoil `a`, and fail at once if it is not finite.

/// The values rise. `vectors` may be `a`.
bool factor_eigh(const Matrix& a, double* values, const Matrix& vectors);
/// Thin, of a matrix that is not wide. The values fall, and `v` may have dense rows.
bool factor_svd(const Matrix& a, double* values, const Matrix& u, const Matrix& v);

}  // namespace spool::detail::cpu::dense
