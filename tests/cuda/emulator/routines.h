// The CPU's kernels as LAPACK's routines on one column-major matrix. Those that return a number return its `info`.
#pragma once

#include <spool/core/backend.h>

#include <vector>

namespace emulator {

class Routines {
 public:
  int cholesky(int64_t n, double* a) const { return run_with_info(Id::kCholesky, {matrix(a, n, n)}); }
  void lu(int64_t n, double* a, int* pivots) const { run(Id::kLu, {matrix(a, n, n), matrix(pivots, n)}); }
  void lu_solve(int64_t n, int64_t k, double* b, const double* factors, const int* pivots) const {
    run(Id::kLuSolve, {matrix(b, n, k)}, {matrix(factors, n, n), matrix(pivots, n)});
  }
  int eigh(int64_t n, double* a, double* values) const {
    return run_with_info(Id::kEigh, {matrix(a, n, n), matrix(values, n)});
  }
  void qr(int64_t m, int64_t n, double* a, double* tau) const { run(Id::kQr, {matrix(a, m, n), matrix(tau, n)}); }
  void form_q(int64_t m, int64_t n, double* a, const double* tau) const {
    run(Id::kFormQ, {matrix(a, m, n)}, {matrix(tau, n)});
  }
  int svd(int64_t m, int64_t n, double* a, double* values, double* u, double* vt) const {
    return run_with_info(Id::kSvd, {matrix(a, m, n), matrix(values, n), matrix(u, m, n), matrix(vt, n, n)});
  }

 private:
  using Id = spool::detail::KernelId;
  using View = spool::detail::View;

  template <class T>
  static View matrix(const T* data, int64_t rows, int64_t columns = 1) {
    return {.data = reinterpret_cast<std::byte*>(const_cast<T*>(data)),
            .numel = rows * columns,
            .dtype = std::is_same_v<T, double> ? spool::kFloat64 : spool::kInt32,
            .sizes = {1, columns, rows},
            .strides = {rows * columns, rows, 1}};
  }

  static void run(Id id, const std::vector<View>& outputs, const std::vector<View>& inputs = {}) {
    const auto addresses = [](const std::vector<View>& views) {
      std::vector<const View*> all;
      all.reserve(views.size());
      for (const View& view : views) all.push_back(&view);
      return all;
    };
    const spool::detail::Kernel kernel = spool::detail::backend(spool::kCPU).kernels.find(id, spool::kFloat64);
    kernel({"cuSOLVER", addresses(outputs), addresses(inputs), {}});
  }

  static int run_with_info(Id id, std::vector<View> outputs) {
    int info = 0;
    outputs.push_back(matrix(&info, 1));
    run(id, outputs);
    return info;
  }
};

}  // namespace emulator
