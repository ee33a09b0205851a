// Linear algebra on matrices of a few rows, each in one kernel with its checks. Eigen's routines, and the ops that
// would check their results, take many times as long as this arithmetic.
#include <spool/backends/cpu/backend.h>
#include <spool/backends/cpu/thread_pool.h>

#include <cmath>
#include <numeric>

namespace spool::detail::cpu {
namespace {

/// One member of a stack.
struct Matrix {
  Matrix(const View& view, int64_t member) : data(reinterpret_cast<double*>(view.data)) {
    const int64_t rank = view.sizes.rank();
    std::tie(down, across) = std::pair(view.strides[rank - 2], view.strides[rank - 1]);
    for (int64_t axis = rank - 3; member > 0; member /= view.sizes[axis--])
      data += axis == 0 ? std::exchange(member, 0) * view.strides[0] : member % view.sizes[axis] * view.strides[axis];
  }
  double& operator()(int64_t row, int64_t column) const { return data[row * down + column * across]; }

  double* data;
  int64_t down = 0, across = 0;
};

template <class T>
T& element(const KernelCall& call, size_t output, int64_t member) {
  return reinterpret_cast<T*>(call.outputs[output]->data)[member];
}

/// With partial pivoting, as in LAPACK's getrf.
template <int N>
struct Lu {
  double at[N][N];
  int rows[N];  // of A, in the order of the factors
  double sign = 1;

  explicit Lu(const Matrix& a) {
    std::iota(rows, rows + N, 0);
    for (int i = 0; i < N * N; ++i) at[i / N][i % N] = a(i / N, i % N);
    for (int k = 0; k < N; ++k) {
      int pivot = k;
      for (int i = k + 1; i < N; ++i) pivot = std::abs(at[i][k]) > std::abs(at[pivot][k]) ? i : pivot;
      if (pivot != k) {
        std::swap(at[pivot], at[k]);
        std::swap(rows[pivot], rows[k]);
        sign = -sign;
      }
      for (int i = k + 1; i < N; ++i) {
        if (at[k][k] != 0) at[i][k] /= at[k][k];
        for (int j = k + 1; j < N; ++j) at[i][j] -= at[i][k] * at[k][j];
      }
    }
  }

  /// Whether the pivot is no more than that part of the products that were taken from it.
  bool is_within(int k, double part) const {
    double taken = 0;
    for (int j = 0; j < k; ++j) taken += std::abs(at[k][j] * at[j][k]);
    return std::abs(at[k][k]) <= (std::isfinite(taken) ? taken * part : 0);
  }

  bool is_sound() const {
    for (int k = 0; k < N; ++k) {
      if (is_within(k, kSuspectPivot)) return false;
    }
    return true;
  }
};

template <int N>
void solve(const KernelCall& call, int64_t member) {
  const Lu<N> lu(Matrix(*call.inputs[0], member));
  const Matrix b(*call.inputs[1], member);
  const Matrix out(*call.outputs[0], member);
  for (int64_t column = 0; column < call.outputs[0]->sizes.back(); ++column) {
    double x[N];
    for (int i = 0; i < N; ++i) {
      x[i] = b(lu.rows[i], column);
      for (int j = 0; j < i; ++j) x[i] -= lu.at[i][j] * x[j];
    }
    for (int i = N - 1; i >= 0; --i) {
      for (int j = N - 1; j > i; --j) x[i] -= lu.at[i][j] * x[j];
      out(i, column) = x[i] /= lu.at[i][i];
    }
  }
  element<bool>(call, 1, member) = lu.is_sound();
}

template <int N>
void solve_triangular(const KernelCall& call, int64_t member) {
  const Matrix a(*call.inputs[0], member);
  const Matrix b(*call.inputs[1], member);
  const Matrix out(*call.outputs[0], member);
  const auto nth = [is_upper = bool{call.attributes.as<Triangle>().is_upper}](int k) {
    return is_upper ? N - 1 - k : k;
  };
  for (int64_t column = 0; column < call.outputs[0]->sizes.back(); ++column) {
    double x[N];
    for (int i = 0; i < N; ++i) {
      x[i] = b(nth(i), column);
      for (int j = 0; j < i; ++j) x[i] -= a(nth(i), nth(j)) * x[j];
      out(nth(i), column) = x[i] /= a(nth(i), nth(i));
    }
  }
  bool is_sound = true;
  for (int i = 0; i < N; ++i) is_sound = is_sound && a(i, i) != 0;
  element<bool>(call, 1, member) = is_sound;
}

template <int N>
void slogdet(const KernelCall& call, int64_t member) {
  const Lu<N> lu(Matrix(*call.inputs[0], member));
  double logarithm = 0;
  double sign = lu.sign;
  for (int k = 0; k < N; ++k) {
    const double pivot = lu.is_within(k, kLostPivot) ? 0 : lu.at[k][k];
    logarithm += std::log(std::abs(pivot));
    sign *= (pivot > 0 ? 1 : 0) - (pivot < 0 ? 1 : 0);
  }
  element<double>(call, 0, member) = logarithm;
  element<double>(call, 1, member) = sign;
  element<bool>(call, 2, member) = lu.is_sound();
}

/// Of the symmetric part.
template <int N>
void cholesky(const KernelCall& call, int64_t member) {
  const Matrix a(*call.inputs[0], member);
  const Matrix out(*call.outputs[0], member);
  double lower[N][N] = {};
  bool is_sound = true;
  for (int i = 0; i < N; ++i) {
    for (int j = 0; j <= i; ++j) {
      double rest = 0.5 * a(i, j) + 0.5 * a(j, i);
      for (int k = 0; k < j; ++k) rest -= lower[i][k] * lower[j][k];
      lower[i][j] = j < i ? rest / lower[j][j] : std::sqrt(rest);
      if (j == i) is_sound = is_sound && rest > 0 && rest / a(i, i) > kSuspectPivot;
    }
    for (int j = 0; j < N; ++j) out(i, j) = lower[i][j];
  }
  element<bool>(call, 1, member) = is_sound;
}

template <int N>
void mirror(const KernelCall& call, int64_t member) {
  const Matrix a(*call.inputs[0], member);
  const Matrix out(*call.outputs[0], member);
  for (int i = 0; i < N; ++i) {
    for (int j = 0; j <= i; ++j) out(i, j) = out(j, i) = a(i, j);
  }
}

using Routine = void (*)(const KernelCall& call, int64_t member);

template <Routine... ByOrder>
void for_each_member(const KernelCall& call) {
  const int64_t n = call.inputs[0]->sizes.back();
  const Routine routine = std::array{ByOrder...}[n - 1];
  const int64_t members = call.inputs[0]->numel / (n * n);
  if (members == 1) return routine(call, 0);
  parallel_for(Partition(members, 4 * n * (n * n + call.outputs[0]->numel / members) + 32),
               [&](int64_t begin, int64_t end) {
                 for (int64_t member = begin; member < end; ++member) routine(call, member);
               });
}

}  // namespace

void add_small_matrix_kernels(KernelTable& table) {
  [&]<int... N>(std::integer_sequence<int, N...>) {
    table.add_exactly(KernelId::kSmallSolve, kFloat64, for_each_member<solve<N + 1>...>);
    table.add_exactly(KernelId::kSmallTriangularSolve, kFloat64, for_each_member<solve_triangular<N + 1>...>);
    table.add_exactly(KernelId::kSmallSlogdet, kFloat64, for_each_member<slogdet<N + 1>...>);
    table.add_exactly(KernelId::kSmallCholesky, kFloat64, for_each_member<cholesky<N + 1>...>);
    table.add_exactly(KernelId::kSmallMirror, kFloat64, for_each_member<mirror<N + 1>...>);
  }
  (std::make_integer_sequence<int, kSmallOrder>());
}

}  // namespace spool::detail::cpu
