#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/common/batching.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/linalg/matrices.h>
#include <spool/ops/linalg/rows.h>

namespace spool {

using namespace detail;

namespace {

struct Lu {
  Tensor factors, pivots;

  explicit Lu(const Tensor& columns)
      : factors(columns), pivots(empty({columns.size(0), columns.size(1)}, columns.options().dtype(kInt32))) {}

  static Lu of(const Tensor& a) {
    Lu lu(to_columns(a));
    run_solver(KernelId::kLu, {view_of(lu.factors), view_of(lu.pivots)});
    return lu;
  }

  Tensor unswapped() const { return arange(1, factors.size(1) + 1, pivots.options()); }
  Tensor diagonal() const { return spool::diagonal(factors, 0, 1, 2); }

  /// Which pivots are no larger than the rounding of the products that were taken from them. Scale plays no part.
  Tensor lost_pivots(double rounding = kLostPivot) const {
    const Tensor taken = sum(abs(tril(mT(factors), -1) * factors), -1);
    return abs(diagonal()) <= where(isfinite(taken), taken * rounding, 0);
  }

  Tensor solve(const Tensor& b) const {
    const Tensor x = to_columns(b);
    run_solver(KernelId::kLuSolve, {view_of(x)}, {view_of(factors), view_of(pivots)});
    return from_columns(x, b);
  }
};

/// For the first tensor, which has a suspect pivot.
void refuse_singular(const Tensors& in) {
  const Lu lu = Lu::of(in[0]);
  refuse_flagged(view(lu.lost_pivots(), batch_and(in[0], {in[0].size(-1)})), "is singular: nothing is left of pivot ");
  refuse_singular_to_rounding(
      in[0], [&](const Tensor& b) { return lu.solve(b); }, "is singular, to rounding");
}

void refuse_zero_diagonal(const Tensors& in) {
  refuse_flagged(diagonal(in[0], 0, -2, -1) == 0, "is singular: there is a zero on its diagonal, in row ");
}

/// -a b', with the sign on whichever has fewer elements.
Tensor minus_outer(const Tensor& a, const Tensor& b) {
  return a.size(-1) < a.size(-2) ? matmul(-a, mT(b)) : -matmul(a, mT(b));
}

Tensor solve_with(const Op& op, const Tensor& a, const Tensor& b, const Attributes& attributes = {});

Tensors batch_of_systems(const Batch& batch) {
  return {solve_with(batch.call.op, batch.call.input(0), batch.call.input(1), batch.call.attributes)};
}

/// Of (A, B) with one batch shape.
extern const Op kSolve;
constexpr Op kSolve{
    .name = "linalg_solve",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const Tensor& a = call.input(0);
          if (has_checked_kernels(a))
            return run_checked(KernelId::kCheckedSolve, call, call.view(1).sizes, refuse_singular);
          const Lu lu = Lu::of(a);
          check_values("linalg", ~lu.lost_pivots(kSuspectPivot), {a}, refuse_singular);
          return lu.solve(call.input(1));
        },
    .saves = Saves::kInputsAndOutput,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor by_b = call_op(kSolve, {mT(e.input(0)), g});
      return {e.needs(0) ? minus_outer(by_b, e.output()) : Tensor(), by_b};
    },
    .batch = batch_of_systems,
};

/// The same for one triangle of A. An upper one is its own LU factor, and a lower one is an upper one backwards.
extern const Op kSolveTriangular;
constexpr Op kSolveTriangular{
    .name = "linalg_solve_triangular",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const Tensor& a = call.input(0);
          if (has_checked_kernels(a))
            return run_checked(KernelId::kCheckedTriangularSolve, call, call.view(1).sizes, refuse_zero_diagonal);
          refuse_zero_diagonal({a});
          const bool is_upper = call.as<Triangle>().is_upper;
          const Lu lu(to_columns(triu(is_upper ? a : flip(a, {-2, -1}))));
          lu.pivots.copy_(lu.unswapped());
          return is_upper ? lu.solve(call.input(1)) : flip(lu.solve(flip(call.input(1), -2)), -2);
        },
    .saves = Saves::kInputsAndOutput,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor by_b = call_op(kSolveTriangular, {mT(e.input(0)), g}, Triangle{!e.as<Triangle>().is_upper});
      return {e.needs(0) ? (e.as<Triangle>().is_upper ? triu : tril)(minus_outer(by_b, e.output()), 0) : Tensor(),
              by_b};
    },
    .batch = batch_of_systems,
};

/// Its gradient needs no second factorisation.
constexpr Op kInverse{
    .name = "linalg_inv",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const Tensor& a = call.input(0);
          return solve_with(kSolve, a, eye(a.size(-1), a.options()));
        },
    .saves = Saves::kOutput,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor inverse = e.output();
      return {minus_outer(matmul(mT(inverse), g), inverse)};
    },
};

struct Suspicion {
  Word<bool> is_wanted;
};

/// The logarithm, the sign, and on request whether the matrix may be close to a singular one.
constexpr Op kSlogdet{
    .name = "linalg_slogdet",
    .kind = Kind::kStacked,
    .forward_many =
        [](const Call& call) {
          if (has_checked_kernels(call.input(0))) {
            Tensors parts;
            for (const Dtype dtype : {kFloat64, kFloat64, kBool})
              parts.push_back(allocate_tensor("linalg", batch_and(call.input(0)), dtype, kCPU));
            launch(call.op.name, KernelId::kCheckedSlogdet, kFloat64,
                   {view_of(parts[0]), view_of(parts[1]), view_of(parts[2])}, {&call.view(0)});
            call.as<Suspicion>().is_wanted ? void(parts[2] = ~parts[2]) : parts.pop_back();
            return Outputs{parts};
          }
          const Lu lu = Lu::of(call.input(0));
          const Tensor pivots = where(lu.lost_pivots(), 0, lu.diagonal());
          const Tensor signs = sign(where(lu.pivots == lu.unswapped(), pivots, -pivots));
          Tensors parts{sum(log(abs(pivots)), 1), prod(signs, 1)};
          if (call.as<Suspicion>().is_wanted) parts.push_back(any(lu.lost_pivots(kSuspectPivot), 1));
          for (Tensor& part : parts) part = view(part, batch_and(call.input(0)));
          return Outputs{parts};
        },
    .saves = Saves::kInputs,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {chain(unsqueeze(unsqueeze(g, -1), -1), mT(linalg_inv(e.input(0))))};
    },
};

/// `op(A, B)` for matrices B that broadcast with A. Those that share an A are columns of a single system.
Tensor solve_with(const Op& op, const Tensor& a, const Tensor& b, const Attributes& attributes) {
  if (b.dim() < 2 || b.size(-2) != a.size(-1))
    fail(op.name, "matrices of shape ", a.sizes(), " do not fit right-hand sides of shape ", b.sizes());
  if (broadcast_shapes(op.name, batch_and(a), batch_and(b)) != batch_and(a)) {
    const auto of_rows = [&](Arg rows, Arg each) { return mT(solve_with(op, each, mT(rows), attributes)); };
    return mT(with_batch_as_rows(mT(b), a, of_rows));
  }
  return call_op(op, {a, expand(b, batch_and(a, {b.size(-2), b.size(-1)}))}, attributes);
}

/// `compute(A, B)` in float64.
template <class Compute>
Tensor with_system(const char* op, const Tensor& a, const Tensor& b, const Compute& compute) {
  return in_double(op, {a, b}, [&](const Tensors& in, Dtype) {
    check_matrices(op, a, true);
    return compute(in[0], in[1]);
  });
}

Tensor identity_like(const char* op, const Tensor& a) {
  const OpScope scope(op);
  check_matrices(op, a, true);
  return eye(a.size(-1), a.options());
}

struct Determinants {
  Tensor logarithm, sign, is_suspect;

  Determinants(const char* op, const Tensor& a, bool wants_suspects = false) {
    check_matrices(op, a, true);
    const Tensors parts = call_many(kSlogdet, {to(a, kFloat64)}, Suspicion{wants_suspects});
    logarithm = parts[0];
    sign = parts[1].detach();
    if (wants_suspects) is_suspect = parts[2];
  }

  Tensor value() const {
    const Tensor size = exp(logarithm);
    return size * where(isnan(size), size, sign).detach();  // a sign of 0 would hide NaN from the slope
  }
};

}  // namespace

OpList detail::solve_ops() { return {&kSolve, &kSolveTriangular, &kInverse, &kSlogdet}; }

Tensor linalg_solve(const Tensor& a, const Tensor& b, bool left) {
  return with_system("linalg_solve", a, b, [&](const Tensor& matrices, const Tensor& sides) {
    const Tensor system = left ? matrices : mT(matrices);
    if (are_vectors(a, b)) return squeeze(solve_with(kSolve, system, unsqueeze(sides, -1)), -1);
    return left ? solve_with(kSolve, system, sides) : mT(solve_with(kSolve, system, mT(sides)));
  });
}

Tensor linalg_solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left, bool unitriangular) {
  return with_system("linalg_solve_triangular", a, b, [&](const Tensor& matrices, const Tensor& sides) {
    const Tensor system = unitriangular ? where(eye(a.size(-1), a.options().dtype(kBool)), 1, matrices) : matrices;
    const Triangle attributes{upper == left};
    return left ? solve_with(kSolveTriangular, system, sides, attributes)
                : mT(solve_with(kSolveTriangular, mT(system), mT(sides), attributes));
  });
}

Tensor linalg_inv(const Tensor& a) {
  return in_double("linalg_inv", {a}, [&](const Tensors& in, Dtype) {
    check_matrices("linalg_inv", a, true);
    return call_op(kInverse, {in[0]});
  });
}

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper) {
  return with_system("cholesky_solve", factor, b, [&](const Tensor& matrices, const Tensor& sides) {
    const Tensor lower = upper ? mT(matrices) : matrices;
    return linalg_solve_triangular(mT(lower), linalg_solve_triangular(lower, sides, false), true);
  });
}

Tensor cholesky_inverse(const Tensor& factor, bool upper) {
  const OpScope scope("cholesky_inverse");
  return cholesky_solve(identity_like("cholesky_inverse", factor), factor, upper);
}

std::tuple<Tensor, Tensor> linalg_slogdet(const Tensor& a) {
  const OpScope scope("slogdet");
  const Determinants found("slogdet", a);
  return {to(found.sign, a.dtype()), to(found.logarithm, a.dtype())};
}

Tensor logdet(const Tensor& a) {
  const OpScope scope("logdet");
  const Determinants found("logdet", a);
  return to(found.logarithm + log(found.sign), a.dtype());
}

Tensor linalg_det(const Tensor& a) {
  const OpScope scope("det");
  const bool is_on_tape = GradMode::is_enabled() && a.requires_grad() && a.numel() > 0;
  const Determinants found("det", a, is_on_tape);
  const Tensor& is_suspect = found.is_suspect;
  const bool may_branch = tracing.general == 0;
  if (!is_on_tape || (may_branch && !any(is_suspect).item<bool>())) return to(found.value(), a.dtype());

  // The derivatives through the logarithm need an inverse. Each form gets the identity in place of the other's
  // matrices.
  const Tensor picks = unsqueeze(unsqueeze(is_suspect, -1), -1);
  const Tensor wide = to(a, kFloat64);
  const Tensor identity = identity_like("det", wide);
  const Tensor regular = Determinants("det", where(picks, identity, wide)).value();
  const Tensor singular = det_by_cofactors(where(picks, wide, identity));
  return to(where(is_suspect, singular, regular), a.dtype());
}

}  // namespace spool
