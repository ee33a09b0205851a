// Eigenvalues, QR, the SVD and what follows from it. The gradients are from Giles, "Collected matrix derivative
// results", 2008; Seeger and others, "Auto-differentiating linear algebra", 2017; and Townsend, "Differentiating the
// singular value decomposition", 2016.
#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/linalg/matrices.h>

namespace spool {

using namespace detail;

namespace {

void check_finite(const Tensor& a) {
  refuse_flagged(~all(flatten(isfinite(a), -2), -1, true), "has a value that is not finite", false);
}
void check_converged(const Tensor& info, const Tensor& a) {
  refuse_flagged(view(info != 0, batch_and(a, {1})), "did not converge", false);
}

/// Divides element (i, j) by values[j] - values[i], for values in a row, and leaves zeros on the diagonal.
Tensor over_gaps(const Tensor& x, const Tensor& values) {
  return chain_div(where(eye(x.size(-1), x.options().dtype(kBool)), 0, x), values - mT(values));
}

/// Which pairs of the values in a row are equal but for rounding: the solver's, or that of the dtype that they are
/// given in. The vectors of such a pair are not unique, and a quotient by their gap is noise.
Tensor are_tied(const Tensor& values, Dtype dtype) {
  const Tensor sizes = abs(values.detach());
  const Tensor noise = 0x1p-44 * amax(sizes, -1, true) + (dtype == kFloat64 ? 0 : 0x1p-20) * (sizes + mT(sizes));
  return abs(values.detach() - mT(values.detach())) <= noise;
}

/// Which vectors the result depends on, as a row, given their gradients and those of the values. In V f(values) V', the
/// vectors of a value at which f is 0 get a zero that is not final, and that value gets a gradient.
Tensor are_used(const Tensor& by_vectors, const Tensor& by_own_values) {
  return any(by_vectors != 0, -2, true) | (any(~is_final_zero(by_vectors), -2, true) & (by_own_values != 0));
}

/// `over_gaps`, with NaN for a tied pair if either of its vectors `is_used`, and else 0.
Tensor over_clear_gaps(const Tensor& x, const Tensor& values, const Tensor& is_tied, const Tensor& is_used) {
  return over_gaps(where(is_tied & (is_used | mT(is_used)), std::numeric_limits<double>::quiet_NaN(), x), values);
}

struct Spectral {
  Word<Dtype> dtype;  // that the values will be rounded to
  Word<bool> is_values_only;
};

/// A graph may yet be asked for one.
bool may_need_gradient(const Tensor& a) { return tracing.is_active || (GradMode::is_enabled() && a.requires_grad()); }

/// The gradient of the values needs the vectors, and cuSOLVER is always asked for them.
bool can_skip_vectors(const Tensor& a) { return a.is_cpu() && !may_need_gradient(a); }

/// Given no other outputs, the CPU's routine finds just the values, which are NaN if it fails.
Outputs values_only(KernelId kernel, const Tensor& columns, const Tensor& values, const Tensor& a) {
  run_solver(kernel, {view_of(columns), view_of(values)});
  refuse_flagged(view(isnan(values), batch_and(a, {a.size(-1)})), "did not converge", false);
  return {{from_columns(values, a)}};
}

/// U diag(g) V', for g in a row: all of the gradient if the vectors have none.
Tensor by_values(const Tensor& u, const Tensor& g, const Tensor& v) { return matmul(u, mT(g) * mT(v)); }

/// The values as a row, and the vectors.
constexpr Op kEigh{
    .name = "linalg_eigh",
    .kind = Kind::kStacked,
    .forward_many =
        [](const Call& call) {
          const Tensor& a = call.input(0);
          check_finite(a);
          const Tensor vectors = symmetric_columns(a);
          const Tensor values = empty({vectors.size(0), a.size(-1), 1}, a.options());
          if (call.as<Spectral>().is_values_only) return values_only(KernelId::kEigh, vectors, values, a);
          const Tensor info = info_for(vectors);
          run_solver(KernelId::kEigh, {view_of(vectors), view_of(values), view_of(info)});
          check_converged(info, a);
          return Outputs{{from_columns(values, a), from_columns(vectors, a)}};
        },
    .saves = Saves::kOutput,
    .is_steep = true,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& /*first*/) -> Gradients {
      const Tensor values = e.output(0);
      const Tensor vectors = e.output(1);
      if (vectors.numel() == 0) return {vectors};
      if (e.gradient(0).defined() && !e.gradient(1).defined())
        return {symmetric_part(by_values(vectors, e.gradient(0), vectors))};
      const Tensors gs = gradients_or_zeros(e);
      const Tensor is_used = are_used(gs[1], gs[0]);
      const Tensor middle =
          diag_embed(squeeze(gs[0], -2)) +
          over_clear_gaps(matmul(mT(vectors), gs[1]), values, are_tied(values, e.as<Spectral>().dtype), is_used);
      return {symmetric_part(matmul(matmul(vectors, middle), mT(vectors)))};
    },
};

/// For a matrix that is not wide: Q and R.
constexpr Op kQr{
    .name = "linalg_qr",
    .kind = Kind::kStacked,
    .forward_many =
        [](const Call& call) {
          const Tensor& a = call.input(0);
          const Tensor columns = to_columns(a);
          const Tensor tau = empty({columns.size(0), a.size(-1)}, a.options());
          run_solver(KernelId::kQr, {view_of(columns), view_of(tau)});
          const Tensor r = triu(narrow(from_columns(columns, a), -2, 0, a.size(-1)));
          run_solver(KernelId::kFormQ, {view_of(columns)}, {view_of(tau)});
          return Outputs{{from_columns(columns, a), r}};
        },
    .saves = Saves::kOutput,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& /*first*/) -> Gradients {
      const Tensors factors{e.output(0), e.output(1)};
      const Tensors gs = gradients_or_zeros(e);
      Tensor middle = e.gradient(1).defined() ? matmul(factors[1], mT(gs[1])) : gs[1];
      if (e.gradient(0).defined()) middle = middle - matmul(mT(gs[0]), factors[0]);
      middle = mirrored_gradient(middle);
      return {linalg_solve_triangular(mT(factors[1]), gs[0] + matmul(factors[0], middle), false, false)};
    },
};

/// For a matrix that is not wide: U, the values as a row, and V. Its attributes are those of `kEigh`.
constexpr Op kSvd{
    .name = "linalg_svd",
    .kind = Kind::kStacked,
    .forward_many =
        [](const Call& call) {
          const Tensor& a = call.input(0);
          check_finite(a);
          const Tensor columns = to_columns(a);
          const Tensor values = empty({columns.size(0), a.size(-1), 1}, a.options());
          if (call.as<Spectral>().is_values_only) return values_only(KernelId::kSvd, columns, values, a);
          const Tensor u = empty_like(columns);
          const Tensor vt = empty({columns.size(0), a.size(-1), a.size(-1)}, a.options());
          const Tensor info = info_for(columns);
          run_solver(KernelId::kSvd, {view_of(columns), view_of(values), view_of(u), view_of(vt), view_of(info)});
          check_converged(info, a);
          return Outputs{{from_columns(u, a), from_columns(values, a), mT(from_columns(vt, a))}};
        },
    .saves = Saves::kOutput,
    .is_steep = true,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& /*first*/) -> Gradients {
      const Tensors factors{e.output(0), e.output(1), e.output(2)};
      if (e.gradient(1).defined() && !e.gradient(0).defined() && !e.gradient(2).defined())
        return {by_values(factors[0], e.gradient(1), factors[2])};
      const Tensors gs = gradients_or_zeros(e);
      const Tensor& u = factors[0];
      const Tensor& s = factors[1];
      const Tensor left = matmul(mT(u), gs[0]);
      const Tensor right = matmul(mT(factors[2]), gs[2]);
      if (s.numel() == 0) return {u};
      const Tensor is_used = are_used(gs[0], gs[1]) | are_used(gs[2], gs[1]);
      const Tensor together = left + right - mT(left + right);
      const Tensor apart = left - right - mT(left - right);
      const Tensor is_tied = are_tied(s, e.as<Spectral>().dtype);
      const Tensor turn = 0.5 * (over_clear_gaps(together, s, is_tied, is_used) + chain_div(apart, s + mT(s)));
      Tensor by_v = matmul(u, turn + diag_embed(squeeze(gs[1], -2)));
      if (u.size(-2) > u.size(-1)) {  // a value that is zero ties with those of the columns that U lacks
        // That does no harm where its vector's gradient is as small, as it is in U f(s) V' with f(0) = 0.
        const Tensor sizes = amax(abs(gs[0].detach()), -2, true);
        const Tensor is_harmless = sizes <= 0x1p-36 * amax(sizes, -1, true);
        const Tensor clear = where(is_harmless | (s > 0x1p-44 * amax(s.detach(), -1, true)), s, 0);
        by_v = by_v + chain_div(gs[0] - matmul(u, left), clear);
      }
      return {matmul(by_v, mT(factors[2]))};
    },
};

/// U, the values as a row, and V, for any shape.
Tensors thin_svd(const Tensor& a, Dtype dtype = kFloat64) {
  const bool is_wide = a.size(-2) < a.size(-1);
  Tensors parts = call_many(kSvd, {is_wide ? mT(a) : a}, Spectral{dtype, false});
  if (is_wide) std::swap(parts[0], parts[2]);
  return parts;
}

/// As a row.
Tensor singular_values(const Tensor& a, Dtype dtype) {
  if (!can_skip_vectors(a)) return thin_svd(a, dtype)[1];
  return call_many(kSvd, {a.size(-2) < a.size(-1) ? mT(a) : a}, Spectral{dtype, true})[0];
}

struct Cutoffs {
  double rcond;
  double rounding;  // the relative error of A's elements
};

/// Which singular values count, given the factors of A. Rounding can move a value by its share of |u|' |A| |v|, so a
/// column that is merely small is kept.
Tensor is_kept(const Tensor& a, const Tensors& f, const Cutoffs& cutoffs) {
  Tensor is_large = f[1] > slice(f[1], -1, 0, 1) * cutoffs.rcond;
  if (cutoffs.rounding == 0) return is_large;
  return is_large & (f[1] > cutoffs.rounding * sum(abs(f[0]) * matmul(abs(a), abs(f[2])), -2, true));
}

Tensor pinv_from(const Tensors& f, const Tensor& counts) { return matmul(where(counts, f[2] / f[1], 0), mT(f[0])); }

/// Its gradient holds while the rank does, and at equal singular values too (Golub and Pereyra, 1973).
constexpr Op kPinv{
    .name = "linalg_pinv",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const Tensors f = thin_svd(call.input(0));
          return pinv_from(f, is_kept(call.input(0), f, call.as<Cutoffs>()));
        },
    .saves = Saves::kInputsAndOutput,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      // No product is larger than the matrix, or than a square on its shorter side.
      const bool is_wide = g.size(-2) > g.size(-1);
      const auto turned = [&](const Tensor& x) { return is_wide ? mT(x) : x; };
      const Tensor a = turned(e.input(0));
      const Tensor p = turned(e.output());
      const Tensor gt = mT(turned(g));
      const Tensor pg = matmul(p, gt);
      const Tensor outside = matmul(gt - matmul(a, pg), matmul(p, mT(p)));
      return {turned(outside + matmul(mT(p), pg - matmul(pg, matmul(p, a)) - mT(pg)))};
    },
};

/// The X of P X + X P = C, given P = V diag(values) V' with the values in a row. The gradient goes to P, though only V
/// and the values are read, so this op too is kept from the registry and from gradcheck.
Tensor solve_lyapunov(const Tensor& p, const Tensor& c, const Tensor& values, const Tensor& vectors) {
  struct Lyapunov : RuntimeOp {
    Lyapunov() {
      name = "solve_lyapunov";
      kind = Kind::kStacked;
      forward_many = [](const Call& call) {
        const Tensor& v = call.input(3);
        const Tensor turned = matmul(matmul(mT(v), call.input(1)), v) / (call.input(2) + mT(call.input(2)));
        return Outputs{{matmul(matmul(v, turned), mT(v))}, {0, 2, 3, 4}};
      };
      gradient = [](const Context& e, const Tensor& g) -> Gradients {
        const Tensors saved = e.chosen();
        const Tensor by_c = solve_lyapunov(saved[0], g, saved[1], saved[2]);
        const Tensor xt = mT(saved[3]);
        return {e.needs(0) ? -(matmul(by_c, xt) + matmul(xt, by_c)) : Tensor(), by_c, Tensor(), Tensor()};
      };
      loses_marks = true;
      is_repeatable = false;
    }
  };
  static const auto* const op = new std::shared_ptr(std::make_shared<const Lyapunov>());
  return call_many(**op, {p, c, values.detach(), vectors.detach()})[0];
}

/// For a matrix that is not wide: the U of A = U P, and for the gradient, P's values as a row and its vectors. A value
/// that does not count leaves U free, and is NaN. U' dU is skew, and solves P X + X P = U' dA - dA' U.
constexpr Op kPolar{
    .name = "linalg_polar",
    .kind = Kind::kStacked,
    .forward_many =
        [](const Call& call) {
          const Tensors f = thin_svd(call.input(0));
          const Tensor counts = is_kept(call.input(0), f, call.as<Cutoffs>());
          return Outputs{{matmul(f[0], mT(f[2])), where(counts, f[1], std::numeric_limits<double>::quiet_NaN()), f[2]}};
        },
    .saves = Saves::kInputsAndOutput,
    .loses_marks = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor u = e.output(0);
      const Tensor p = symmetric_part(matmul(mT(u), e.input(0)));
      const auto solve = [&](const Tensor& c) { return solve_lyapunov(p, c, e.output(1), e.output(2)); };
      const Tensor along = matmul(mT(u), g);
      const Tensor turn = solve(along - mT(along));
      const Tensor within = matmul(u, 0.5 * (turn - mT(turn)));  // a small value magnifies what is not quite skew
      if (u.size(-2) == u.size(-1)) return {within};
      const Tensor inverse = solve(expand(2 * eye(p.size(-1), p.options()), p.sizes()));
      return {within + matmul(g - matmul(u, along), inverse)};
    },
};

/// Orthonormal columns, and after them as many more as make a square.
Tensor completed(const Tensor& basis) {
  const int64_t size = basis.size(-2);
  if (size == basis.size(-1)) return basis;
  const Tensor whole = call_many(kQr, {constant_pad_nd(basis.detach(), {0, size - basis.size(-1)})})[0];
  Tensor more = slice(whole, -1, basis.size(-1));
  if (basis.requires_grad() && GradMode::is_enabled()) {
    // These steps leave the values as they are. One more column is unique, and moves so as to stay orthonormal.
    // Several are not, so any gradient that they get must not come out finite: the slope of a root at 0 sees to that.
    const Tensor apart = more - matmul(basis, matmul(mT(basis), more));
    const Tensor moving = more.size(-1) == 1 ? apart * rsqrt(sum(square(apart), -2, true))
                                             : sqrt(expand(sum(basis - basis.detach(), {-2, -1}, true), more.sizes()));
    more = more + (moving - moving.detach());
  }
  return cat({basis, more}, -1);
}

Tensors eigh_of_triangle(const char* op, const Tensor& a, std::string_view uplo, bool wants_vectors) {
  if (uplo != "L" && uplo != "U") fail(op, "the triangle '", uplo, "' is neither 'L' nor 'U'");
  const Tensor wide = checked_wide(op, a, true);
  return call_many(kEigh, {assumed_symmetric(uplo == "U" ? mT(wide) : wide)},
                   Spectral{a.dtype(), !wants_vectors && can_skip_vectors(wide)});
}

Cutoffs cutoffs(const char* op, const Tensor& a, std::optional<double> rcond) {
  if (rcond && !(*rcond >= 0)) fail(op, "rcond is ", *rcond, ", and not 0 or more");
  if (rcond) return {*rcond, 0};
  const double rounding = a.dtype() == kFloat64 ? 0 : 1 - limits_of(a.dtype()).below_one;
  return {0x1p-52 * static_cast<double>(std::max(a.size(-1), a.size(-2))), 2 * rounding};
}

}  // namespace

OpList detail::decomposition_ops() { return {&kEigh, &kQr, &kSvd, &kPinv, &kPolar}; }

Tensors detail::gradients_or_zeros(const Context& e) {
  Tensors all;
  for (const OutputType& type : e.output_types()) {
    const Tensor& g = e.gradient(all.size());
    all.push_back(
        g.defined() ? g : full(type.shape, final_zero(type.dtype), TensorOptions(type.dtype).device(type.device)));
  }
  return all;
}

std::tuple<Tensor, Tensor> linalg_eigh(const Tensor& a, std::string_view uplo) {
  const OpScope scope("linalg_eigh");
  const Tensors parts = eigh_of_triangle("linalg_eigh", a, uplo, true);
  return {rounded_like(squeeze(parts[0], -2), a), rounded_like(parts[1], a)};
}

Tensor linalg_eigvalsh(const Tensor& a, std::string_view uplo) {
  const OpScope scope("linalg_eigvalsh");
  return rounded_like(squeeze(eigh_of_triangle("linalg_eigvalsh", a, uplo, false)[0], -2), a);
}

std::tuple<Tensor, Tensor> linalg_qr(const Tensor& a, std::string_view mode) {
  const OpScope scope("linalg_qr");
  if (mode != "reduced" && mode != "complete" && mode != "r")
    fail("linalg_qr", "the mode '", mode, "' is not 'reduced', 'complete' or 'r'");
  const Tensor wide = checked_wide("linalg_qr", a, false);
  const int64_t rows = a.size(-2);
  const Tensors parts = call_many(kQr, {slice(wide, -1, 0, rows)});
  const Tensor& q = parts[0];
  const Tensor r = a.size(-1) <= rows ? parts[1] : cat({parts[1], matmul(mT(q), slice(wide, -1, rows))}, -1);
  if (mode == "complete")
    return {rounded_like(completed(q), a), rounded_like(constant_pad_nd(r, {0, 0, 0, rows - r.size(-2)}), a)};
  return {mode == "r" ? empty(0, a.options()) : rounded_like(q, a), rounded_like(r, a)};
}

std::tuple<Tensor, Tensor, Tensor> linalg_svd(const Tensor& a, bool full_matrices) {
  const OpScope scope("linalg_svd");
  const Tensors f = thin_svd(checked_wide("linalg_svd", a, false), a.dtype());
  return {rounded_like(full_matrices ? completed(f[0]) : f[0], a), rounded_like(squeeze(f[1], -2), a),
          rounded_like(mT(full_matrices ? completed(f[2]) : f[2]), a)};
}

Tensor linalg_svdvals(const Tensor& a) {
  const OpScope scope("linalg_svdvals");
  return rounded_like(squeeze(singular_values(checked_wide("linalg_svdvals", a, false), a.dtype()), -2), a);
}

std::tuple<Tensor, Tensor> linalg_polar(const Tensor& a) {
  const OpScope scope("linalg_polar");
  const Tensor wide = checked_wide("linalg_polar", a, false);
  const auto turned = [&](const Tensor& x) { return a.size(-2) < a.size(-1) ? mT(x) : x; };
  const Tensor u = turned(call_many(kPolar, {turned(wide)}, cutoffs("linalg_polar", a, {}))[0]);
  return {rounded_like(u, a), rounded_like(symmetric_part(matmul(mT(u), wide)), a)};
}

Tensor linalg_pinv(const Tensor& a, std::optional<double> rcond) {
  const OpScope scope("linalg_pinv");
  const Tensor wide = checked_wide("linalg_pinv", a, false);
  return rounded_like(call_op(kPinv, {wide}, cutoffs("linalg_pinv", a, rcond)), a);
}

std::tuple<Tensor, Tensor, Tensor, Tensor> linalg_lstsq(const Tensor& a, const Tensor& b, std::optional<double> rcond,
                                                        std::optional<std::string_view> /*driver*/) {
  const OpScope scope("linalg_lstsq");
  const Tensor wide = checked_wide("linalg_lstsq", a, false);
  const Tensor sides = checked_wide("linalg_lstsq", are_vectors(a, b) ? unsqueeze(b, -1) : b, false);
  if (sides.size(-2) != a.size(-2))
    fail("linalg_lstsq", "matrices of shape ", a.sizes(), " do not fit right-hand sides of shape ", b.sizes());
  const Cutoffs least = cutoffs("linalg_lstsq", a, rcond);
  const Tensors f = thin_svd(wide);
  const Tensor counts = is_kept(wide, f, least);
  const Tensor inverse = may_need_gradient(wide) ? call_op(kPinv, {wide}, least) : pinv_from(f, counts);
  const Tensor rough = matmul(inverse, sides);
  const Tensor x = rough + matmul(inverse, sides - matmul(wide, rough));  // one step of refinement
  const Tensor residuals =
      a.size(-2) > a.size(-1) ? sum(square(sides - matmul(wide, x)), -2) : empty(0, wide.options());
  const Tensor rank = sum(counts, {-2, -1});
  return {rounded_like(are_vectors(a, b) ? squeeze(x, -1) : x, a), rounded_like(residuals, a), rank,
          rounded_like(squeeze(f[1], -2), a)};
}

}  // namespace spool
