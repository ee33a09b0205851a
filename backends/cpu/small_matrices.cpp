// Linear algebra on matrices of a few rows, with loops of fixed lengths. The general routines take many times as long.
#include <spool/backends/cpu/matrix.h>
#include <spool/backends/cpu/thread_pool.h>

#include <cmath>
#include <numeric>

namespace spool::detail::cpu::dense {
namespace {

/// With partial pivoting, as in LAPACK's getrf.
template <int N>
struct Lu {
  double values[N * N];
  int rows[N];  // of A, in the order of the factors
  double sign = 1;

  explicit Lu(const Matrix& a) {
    std::iota(rows, rows + N, 0);
    for (int i = 0; i < N * N; ++i) at(i / N, i % N) = a(i / N, i % N);
    for (int k = 0; k < N; ++k) {
      int pivot = k;
      for (int i = k + 1; i < N; ++i) pivot = std::abs(at(i, k)) > std::abs(at(pivot, k)) ? i : pivot;
      if (pivot != k) {
        for (int j = 0; j < N; ++j) std::swap(at(pivot, j), at(k, j));
        std::swap(rows[pivot], rows[k]);
        sign = -sign;
      }
      for (int i = k + 1; i < N; ++i) {
        if (at(k, k) != 0) at(i, k) /= at(k, k);
        for (int j = k + 1; j < N; ++j) at(i, j) -= at(i, k) * at(k, j);
      }
    }
  }

  double& at(int i, int j) { return values[i * N + j]; }
  Matrix factors() { return {values, N, N, N, 1}; }
};

template <int N>
void solve(const KernelCall& call, int64_t member) {
  Lu<N> lu(member_of(*call.inputs[0], member));
  const Matrix b = member_of(*call.inputs[1], member);
  const Matrix out = member_of(*call.outputs[0], member);
  for (int64_t column = 0; column < call.outputs[0]->sizes.back(); ++column) {
    double x[N];
    for (int i = 0; i < N; ++i) {
      x[i] = b(lu.rows[i], column);
      for (int j = 0; j < i; ++j) x[i] -= lu.at(i, j) * x[j];
    }
    for (int i = N - 1; i >= 0; --i) {
      for (int j = N - 1; j > i; --j) x[i] -= lu.at(i, j) * x[j];
      out(i, column) = x[i] /= lu.at(i, i);
    }
  }
  number_of<bool>(call, 1, member) = are_pivots_sound(lu.factors());
}

/// An upper triangle is a lower one backwards.
template <int N>
void solve_triangular(const KernelCall& call, int64_t member) {
  Matrix a = member_of(*call.inputs[0], member);
  Matrix b = member_of(*call.inputs[1], member);
  Matrix out = member_of(*call.outputs[0], member);
  if (call.attributes.as<Triangle>().is_upper && out.columns > 0) {
    a = a.upside_down().t().upside_down().t();
    b = b.upside_down();
    out = out.upside_down();
  }
  for (int64_t column = 0; column < out.columns; ++column) {
    double x[N];
    for (int i = 0; i < N; ++i) {
      x[i] = b(i, column);
      for (int j = 0; j < i; ++j) x[i] -= a(i, j) * x[j];
      x[i] /= a(i, i);
    }
    for (int i = 0; i < N; ++i) out(i, column) = x[i];
  }
  bool is_sound = true;
  for (int i = 0; i < N; ++i) is_sound = is_sound && a(i, i) != 0;
  number_of<bool>(call, 1, member) = is_sound;
}

template <int N>
void slogdet(const KernelCall& call, int64_t member) {
  Lu<N> lu(member_of(*call.inputs[0], member));
  store_slogdet(call, member, lu.factors(), lu.sign);
}

/// Of the symmetric part.
template <int N>
void cholesky(const KernelCall& call, int64_t member) {
  const Matrix a = member_of(*call.inputs[0], member);
  const Matrix out = member_of(*call.outputs[0], member);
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
  number_of<bool>(call, 1, member) = is_sound;
}

template <int N>
void mirror(const KernelCall& call, int64_t member) {
  const Matrix a = member_of(*call.inputs[0], member);
  const Matrix out = member_of(*call.outputs[0], member);
  const bool takes_mean = call.inputs.size() > 1;
  const Matrix b = takes_mean ? member_of(*call.inputs[1], member) : a;
  for (int i = 0; i < N; ++i) {
    for (int j = 0; j <= i; ++j) out(i, j) = out(j, i) = takes_mean ? 0.5 * a(i, j) + 0.5 * b(i, j) : a(i, j);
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

void run_on_small_matrices(KernelId id, const KernelCall& call) {
  [&]<int... N>(std::integer_sequence<int, N...>) {
    if (id == KernelId::kCheckedSolve) for_each_member<solve<N + 1>...>(call);
    if (id == KernelId::kCheckedTriangularSolve) for_each_member<solve_triangular<N + 1>...>(call);
    if (id == KernelId::kCheckedSlogdet) for_each_member<slogdet<N + 1>...>(call);
    if (id == KernelId::kCheckedCholesky) for_each_member<cholesky<N + 1>...>(call);
    if (id == KernelId::kMirrorLower) for_each_member<mirror<N + 1>...>(call);
  }
  (std::make_integer_sequence<int, kSmallOrder>());
}

}  // namespace spool::detail::cpu::dense
