// The kernels of linear algebra. A batch is shared among the threads, and a single matrix uses them all itself.
#include <spool/backends/cpu/kernels/factorisations.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/stacked.h>

namespace spool::detail::cpu {
namespace dense {
namespace {

using Routine = void (*)(const KernelCall& call, int64_t member);

template <Routine Each>
void for_members(const KernelCall& call, const View& stack) {
  const Matrix first = member_of(stack, 0);
  const int64_t size = first.rows * first.columns;
  const int64_t work = std::min(size, kWorkPerPiece) * std::min(first.rows, first.columns) + 512;
  parallel_for(Partition(stack.numel / size, work), [&](int64_t begin, int64_t end) {
    for (int64_t member = begin; member < end; ++member) Each(call, member);
  });
}

// These take any layout, and have their checks inside.

struct Factored {
  Workspace memory;
  Matrix lu = memory.t();
  Scratch<int32_t> pivots{lu.rows};

  explicit Factored(const Matrix& a) : memory(a.rows, a.rows) {
    copy(lu, a);
    factor_lu(lu, pivots.data());
  }
};

void checked_solve(const KernelCall& call, int64_t member) {
  const Factored factored(member_of(*call.inputs[0], member));
  number_of<bool>(call, 1, member) = are_pivots_sound(factored.lu);
  if (call.outputs[0]->numel == 0) return;
  const Matrix x = member_of(*call.outputs[0], member);
  copy(x, member_of(*call.inputs[1], member));
  solve_lu(factored.lu, factored.pivots.data(), x);
}

void checked_triangular_solve(const KernelCall& call, int64_t member) {
  const Matrix a = member_of(*call.inputs[0], member);
  bool is_sound = true;
  for (int64_t i = 0; i < a.rows; ++i) is_sound = is_sound && a(i, i) != 0;
  number_of<bool>(call, 1, member) = is_sound;
  if (call.outputs[0]->numel == 0) return;
  const Matrix x = member_of(*call.outputs[0], member);
  copy(x, member_of(*call.inputs[1], member));
  solve_triangular(a, call.attributes.as<Triangle>().is_upper ? Part::kUpper : Part::kLower, x);
}

void checked_slogdet(const KernelCall& call, int64_t member) {
  const Factored factored(member_of(*call.inputs[0], member));
  double sign = 1;
  for (int64_t k = 0; k < factored.lu.rows; ++k) sign = factored.pivots[k] == k + 1 ? sign : -sign;
  store_slogdet(call, member, factored.lu, sign);
}

/// Of the symmetric part.
void checked_cholesky(const KernelCall& call, int64_t member) {
  const Matrix a = member_of(*call.inputs[0], member);
  const Matrix out = member_of(*call.outputs[0], member);
  const Workspace lower(a.rows, a.rows);
  copy(lower, a);
  for (int64_t j = 0; j < a.rows; ++j) {
    double* column = lower.at(0, j);
    for (int64_t i = j; i < a.rows; ++i) column[i] = 0.5 * column[i] + 0.5 * a(j, i);
  }
  factor_cholesky(lower.t());
  copy(out, lower);
  bool is_sound = true;
  for (int64_t i = 0; i < a.rows; ++i) {
    std::fill_n(out.at(i, i + 1), a.rows - i - 1, 0);
    is_sound = is_sound && out(i, i) * out(i, i) / a(i, i) > kSuspectPivot;
  }
  number_of<bool>(call, 1, member) = is_sound;
}

void average_with(const Matrix& a, const Matrix& b) {
  const Workspace turned(a.columns, a.rows);
  copy(turned.t(), b);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < a.columns; ++j) a(i, j) = 0.5 * a(i, j) + 0.5 * turned(j, i);
  }
}

/// Of one input, or of the mean of two.
void mirror_lower(const KernelCall& call, int64_t member) {
  const Matrix out = member_of(*call.outputs[0], member);
  constexpr int64_t kStrip = 32;
  for_ranges(divide_up(out.rows, kStrip), kStrip * out.rows, [&](int64_t begin, int64_t end) {
    for (int64_t top = begin * kStrip; top < std::min(end * kStrip, out.rows); top += kStrip) {
      const int64_t height = std::min(kStrip, out.rows - top);
      const Matrix strip = out.block(top, 0, height, top + height);
      copy(strip, member_of(*call.inputs[0], member).from(top, 0));
      if (call.inputs.size() > 1) average_with(strip, member_of(*call.inputs[1], member).from(top, 0));
      copy(out.block(0, top, top, height), strip.t());
      for (int64_t i = top; i < top + height; ++i) {
        for (int64_t j = top; j < i; ++j) out(j, i) = out(i, j);
      }
    }
  });
}

template <KernelId Id, Routine Each>
void add_checked(KernelTable& table) {
  table.add_exactly(Id, kFloat64, [](const KernelCall& call) {
    if (call.inputs[0]->sizes.back() <= kSmallOrder) return run_on_small_matrices(Id, call);
    for_members<Each>(call, *call.inputs[0]);
  });
}

// These have the form of LAPACK's routines, which is also cuSOLVER's: in place, on column-major matrices.

Matrix in_columns(const View* stack, int64_t member) {
  return {member_of(*stack, member).data, stack->sizes[2], stack->sizes[1], 1, stack->sizes[2]};
}

/// Calls `change` with a copy whose rows are dense.
template <class Change>
void change_by_rows(const Matrix& a, const Change& change) {
  const Workspace turned(a.columns, a.rows);
  copy(turned.t(), a);
  change(turned.t());
  copy(a, turned.t());
}

void potrf(const KernelCall& call, int64_t member) {
  const Matrix a = in_columns(call.outputs[0], member);
  factor_cholesky(a.t());
  int64_t good = 0;
  while (good < a.rows && a(good, good) > 0) ++good;
  *Stacked{call, member}.info() = static_cast<int32_t>(good < a.rows ? good + 1 : 0);
}

void getrf(const KernelCall& call, int64_t member) {
  change_by_rows(in_columns(call.outputs[0], member), [&](const Matrix& a) {
    factor_lu(a, Stacked{call, member}.out<int32_t>(1));
  });
}

void getrs(const KernelCall& call, int64_t member) {
  change_by_rows(in_columns(call.outputs[0], member), [&](const Matrix& x) {
    solve_lu(in_columns(call.inputs[0], member), Stacked{call, member}.in<int32_t>(1), x);
  });
}

/// With no `info` among its outputs, it finds the values alone, and they are NaN if it fails.
void syevd(const KernelCall& call, int64_t member) {
  const Stacked s{call, member};
  const Matrix a = in_columns(call.outputs[0], member);
  const bool wants_vectors = call.outputs.size() > 2;
  const bool has_converged = factor_eigh(a, s.out(1), wants_vectors ? a : Matrix{});
  if (!has_converged) std::fill_n(s.out(1), a.columns, NAN);
  if (wants_vectors) *s.info() = has_converged ? 0 : 1;
}

/// Likewise.
void gesvd(const KernelCall& call, int64_t member) {
  const Stacked s{call, member};
  const bool wants_vectors = call.outputs.size() > 2;
  const bool has_converged = factor_svd(in_columns(call.outputs[0], member), s.out(1),
                                        wants_vectors ? in_columns(call.outputs[2], member) : Matrix{},
                                        wants_vectors ? in_columns(call.outputs[3], member).t() : Matrix{});
  if (!has_converged) std::fill_n(s.out(1), s.columns(), NAN);
  if (wants_vectors) *s.info() = has_converged ? 0 : 1;
}

void geqrf(const KernelCall& call, int64_t member) {
  // The elements are squared, so a column that is far from 1 is brought near it. That changes R alone.
  const Matrix a = in_columns(call.outputs[0], member);
  const Scratch<int> exponents(a.columns);
  for (int64_t j = 0; j < a.columns; ++j) {
    const double squares = dot(a.at(0, j), a.at(0, j), a.rows);
    exponents[j] = squares > 0x1p-200 && squares < 0x1p200 ? 0 : normalise(a.block(0, j, a.rows, 1)).value_or(0);
  }
  factor_qr(a, Stacked{call, member}.out(1));
  for (int64_t j = 0; j < a.columns; ++j) {
    for (int64_t i = 0; i <= j && exponents[j] != 0; ++i) a(i, j) = std::ldexp(a(i, j), exponents[j]);
  }
}

void orgqr(const KernelCall& call, int64_t member) {
  const Matrix q = in_columns(call.outputs[0], member);
  const Workspace reflectors(q.rows, q.columns);
  copy(reflectors, q);
  set_identity(q);
  reflect(q, Reflecting::kIdentityByQ, reflectors, Stacked{call, member}.in(0));
}

template <Routine Each>
void add_in_place(KernelTable& table, KernelId id) {
  table.add_exactly(id, kFloat64, [](const KernelCall& call) { for_members<Each>(call, *call.outputs[0]); });
}

void add_all(KernelTable& table) {
  add_checked<KernelId::kCheckedSolve, checked_solve>(table);
  add_checked<KernelId::kCheckedTriangularSolve, checked_triangular_solve>(table);
  add_checked<KernelId::kCheckedSlogdet, checked_slogdet>(table);
  add_checked<KernelId::kCheckedCholesky, checked_cholesky>(table);
  add_checked<KernelId::kMirrorLower, mirror_lower>(table);
  add_in_place<potrf>(table, KernelId::kCholesky);
  add_in_place<getrf>(table, KernelId::kLu);
  add_in_place<getrs>(table, KernelId::kLuSolve);
  add_in_place<syevd>(table, KernelId::kEigh);
  add_in_place<geqrf>(table, KernelId::kQr);
  add_in_place<orgqr>(table, KernelId::kFormQ);
  add_in_place<gesvd>(table, KernelId::kSvd);
}

}  // namespace
}  // namespace dense

void add_linalg_kernels(KernelTable& table) { dense::add_all(table); }

}  // namespace spool::detail::cpu
