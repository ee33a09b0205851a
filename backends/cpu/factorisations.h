// Eigen's factorisations, in the form of LAPACK's routines, which is also cuSOLVER's. Matrices are dense and
// column-major, and m >= n. Those that return a number return LAPACK's `info`, which is 0 on success.
#pragma once

#include <cstdint>

namespace spool::detail::cpu {

struct Factorisations {
  /// potrf, on the lower triangle.
  int32_t (*cholesky)(int64_t n, double* a);
  /// getrf. Row k was swapped with row pivots[k] - 1.
  void (*lu)(int64_t n, double* a, int32_t* pivots);
  /// getrs, for k right-hand sides.
  void (*lu_solve)(int64_t n, int64_t k, double* b, const double* lu, const int32_t* pivots);
  /// syevd. The vectors take the place of `a`.
  int32_t (*eigh)(int64_t n, double* a, double* values);
  /// geqrf and orgqr.
  void (*qr)(int64_t m, int64_t n, double* a, double* tau);
  void (*form_q)(int64_t m, int64_t n, double* a, const double* tau);
  /// gesvd, thin. It may spoil `a`.
  int32_t (*svd)(int64_t m, int64_t n, double* a, double* values, double* u, double* vt);
};

}  // namespace spool::detail::cpu

extern "C" const spool::detail::cpu::Factorisations* spool_factorisations();
