#include <spool/core/grad_mode.h>
#include <spool/ops/chain.h>
#include <spool/ops/cofactors.h>
#include <spool/ops/matrices.h>
#include <spool/ops/registry.h>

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
  Tensor lost_pivots(double rounding = 0x1p-50) const {
    const Tensor taken = sum(abs(tril(mT(factors), -1) * factors), -1);
    return abs(diagonal()) <= where(isfinite(taken), taken * rounding, 0);
  }

  Tensor solve(const Tensor& b) const {
    const Tensor x = to_columns(b);
    run_solver(KernelId::kLuSolve, {view_of(x)}, {view_of(factors), view_of(pivots)});
    return from_columns(x, b);
  }
};

/// Of A, and its factors and pivots.
void refuse_singular(const Tensors& in) {
  Lu lu(in[1]);
  lu.pivots = in[2];
  if (!any(lu.lost_pivots(kSuspectPivot)).item<bool>()) return;
  refuse_flagged(view(lu.lost_pivots(), batch_and(in[0], {in[0].size(-1)})), "is singular: nothing is left of pivot ");
  refuse_singular_to_rounding(
      in[0], [&](const Tensor& b) { return lu.solve(b); }, "is singular, to rounding");
}

/// Of (A, B) with one batch shape.
extern const Op kSolve;
constexpr Op kSolve{
    .name = "linalg_solve",
    .forward =
        [](const Call& call) {
          const Tensor& a = call.input(0);
          const Lu lu = Lu::of(a);
          check_on_host("linalg", {a, lu.factors, lu.pivots}, refuse_singular);
          return lu.solve(call.input(1));
        },
    .saves = Saves::kInputsAndOutput,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor by_b = call_op(kSolve, {mT(e.input(0)), g});
      return {e.needs(0) ? -matmul(by_b, mT(e.output())) : Tensor(), by_b};
    },
};

/// The same for one triangle of A. An upper one is its own LU factor, and a lower one is an upper one backwards.
/// ints: whether it is upper.
extern const Op kSolveTriangular;
constexpr Op kSolveTriangular{
    .name = "linalg_solve_triangular",
    .forward =
        [](const Call& call) {
          const Tensor& a = call.input(0);
          refuse_flagged(diagonal(a, 0, -2, -1) == 0, "is singular: there is a zero on its diagonal, in row ");
          const bool is_upper = call.attributes.ints[0] != 0;
          const Lu lu(to_columns(triu(is_upper ? a : flip(a, {-2, -1}))));
          lu.pivots.copy_(lu.unswapped());
          return is_upper ? lu.solve(call.input(1)) : flip(lu.solve(flip(call.input(1), -2)), -2);
        },
    .saves = Saves::kInputsAndOutput,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor by_b = call_op(kSolveTriangular, {mT(e.input(0)), g}, {{1 - e.integer(0)}});
      return {e.needs(0) ? (e.integer(0) != 0 ? triu : tril)(-matmul(by_b, mT(e.output())), 0) : Tensor(), by_b};
    },
};

/// Along a last axis: the sign, the logarithm, and if ints[0] asks, 1 if the matrix may be close to a singular one.
constexpr Op kSlogdet{
    .name = "linalg_slogdet",
    .forward =
        [](const Call& call) {
          const Lu lu = Lu::of(call.input(0));
          const Tensor pivots = where(lu.lost_pivots(), 0, lu.diagonal());
          const Tensor signs = sign(where(lu.pivots == lu.unswapped(), pivots, -pivots));
          Tensors parts{prod(signs, 1), sum(log(abs(pivots)), 1)};
          if (call.attributes.ints[0] != 0) parts.push_back(to(any(lu.lost_pivots(kSuspectPivot), 1), kFloat64));
          return view(stack(parts, 1), batch_and(call.input(0), {std::ssize(parts)}));
        },
    .saves = Saves::kInputs,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {chain(unsqueeze(narrow(g, -1, 1, 1), -1), mT(linalg_inv(e.input(0))))};
    },
};

/// `op(A, B)` for matrices B that broadcast with A. With one A, all of them are columns of a single system.
Tensor solve_with(const Op& op, const Tensor& a, const Tensor& b, const Attributes& attributes = {}) {
  if (b.dim() < 2 || b.size(-2) != a.size(-1))
    fail(op.name, "matrices of shape ", a.sizes(), " do not fit right-hand sides of shape ", b.sizes());
  if (a.dim() == 2 && b.dim() > 2) {
    const Tensor x = call_op(op, {a, mT(flatten(mT(b), 0, -2))}, attributes);
    return mT(reshape(mT(x), mT(b).sizes()));
  }
  const auto stacked = [batch = broadcast_shapes(op.name, batch_and(a), batch_and(b))](const Tensor& x) {
    Shape shape = batch;
    shape.push_back(x.size(-2));
    shape.push_back(x.size(-1));
    return expand(x, shape);
  };
  return call_op(op, {stacked(a), stacked(b)}, attributes);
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

Tensor signs_and_logarithms(const char* op, const Tensor& a, bool with_suspects = false) {
  check_matrices(op, a, true);
  return call_op(kSlogdet, {to(a, kFloat64)}, {{with_suspects ? 1 : 0}});
}

}  // namespace

OpList detail::solve_ops() { return {&kSolve, &kSolveTriangular, &kSlogdet}; }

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
    const Attributes attributes{{upper == left ? 1 : 0}};
    return left ? solve_with(kSolveTriangular, system, sides, attributes)
                : mT(solve_with(kSolveTriangular, mT(system), mT(sides), attributes));
  });
}

Tensor linalg_inv(const Tensor& a) {
  return with_system("linalg_inv", a, identity_like("linalg_inv", a),
                     [](const Tensor& matrices, const Tensor& sides) { return solve_with(kSolve, matrices, sides); });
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
  const Tensor both = to(signs_and_logarithms("slogdet", a), a.dtype());
  return {clone(select(both.detach(), -1, 0)), clone(select(both, -1, 1))};
}

Tensor logdet(const Tensor& a) {
  const OpScope scope("logdet");
  const Tensor both = signs_and_logarithms("logdet", a);
  return to(select(both, -1, 1) + log(select(both.detach(), -1, 0)), a.dtype());
}

Tensor linalg_det(const Tensor& a) {
  const OpScope scope("det");
  const auto value_of = [](const Tensor& found) {
    const Tensor size = exp(select(found, -1, 1));
    return size * where(isnan(size), size, select(found, -1, 0)).detach();  // a sign of 0 would hide NaN from the slope
  };
  const Tensor found = signs_and_logarithms("det", a, true);
  const Tensor is_suspect = select(found.detach(), -1, 2) > 0;
  // A replay cannot branch on values.
  if (!found.requires_grad() || a.numel() == 0 || (Recorder::current() == nullptr && !any(is_suspect).item<bool>()))
    return to(value_of(found), a.dtype());

  // The derivatives through the logarithm need an inverse. Each form gets the identity in place of the other's
  // matrices.
  const Tensor picks = unsqueeze(unsqueeze(is_suspect, -1), -1);
  const Tensor wide = to(a, kFloat64);
  const Tensor identity = identity_like("det", wide);
  const Tensor regular = value_of(call_op(kSlogdet, {where(picks, identity, wide)}));
  const Tensor singular = det_by_cofactors(where(picks, wide, identity));
  return to(where(is_suspect, singular, regular), a.dtype());
}

}  // namespace spool
