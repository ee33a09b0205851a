// The special functions that have a closed form.
#pragma once

#include <spool/backends/math/error_function.h>
#include <spool/backends/math/formula.h>

namespace spool::detail::math {

struct Erf : Formula<KernelId::kErf, 1, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return erf(x);
  }
};

struct Erfc : Formula<KernelId::kErfc, 1, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return erfc(x);
  }
};

struct Erfinv : Formula<KernelId::kErfinv, 1, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return erfinv(x);
  }
};

struct Ndtr : Formula<KernelId::kNdtr, 1, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return ndtr(x);
  }
};

struct LogNdtr : Formula<KernelId::kLogNdtr, 1, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return log_ndtr(x);
  }
};

struct NdtrRatio : Formula<KernelId::kNdtrRatio, 1, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return ndtr_ratio(x);
  }
};

struct Gelu : Formula<KernelId::kGelu, 1, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return chain(ndtr(x), x);
  }
};

struct GeluGrad : Formula<KernelId::kGeluGrad, 2, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L g) const {
    const L left = chain(gaussian(x, 0.5), scaled_normal_tail(x) - abs(x) * Element<L>(0.39894228040143268));
    return chain(g, select(x < 0, left, 1 - left));
  }
};

/// GELU's approximation is x (1 + tanh(u)) / 2, which is x sigmoid(2u), and so need not cancel. 2u = x (a + b x^2).
inline constexpr double kGeluLinear = 1.5957691216057308;
inline constexpr double kGeluCubic = kGeluLinear * 0.044715;

struct GeluTanh : Formula<KernelId::kGeluTanh, 1, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return chain(sigmoid(x * fma(x * x, splat<L>(Element<L>(kGeluCubic)), splat<L>(Element<L>(kGeluLinear)))), x);
  }
};

struct GeluTanhGrad : Formula<KernelId::kGeluTanhGrad, 2, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L g) const {
    const L linear = splat<L>(Element<L>(kGeluLinear));
    const L near = clamp(x, -30, 30);  // the slope has reached its limits by then
    const L square = near * near;
    const L e = exp_of_negative(-abs(near) * fma(square, splat<L>(Element<L>(kGeluCubic)), linear));
    const L larger = reciprocal_in_range(e + 1);  // of sigmoid(2u) and 1 less that
    const L rise = near * fma(square, splat<L>(Element<L>(3 * kGeluCubic)), linear);
    return chain(g, larger * fma(e * larger, rise, select(x < 0, e, splat<L>(1))));
  }
};

struct GaussGrad : Formula<KernelId::kGaussGrad, 2, kReals, kModerate> {
  template <class T>
  struct Prepared {
    T factor, rate;

    template <class L>
    SPOOL_INLINE L operator()(L x, L g) const {
      return chain(g, gaussian(x, rate) * factor);
    }
  };

  template <class Self, class T>
  static Prepared<T> prepare(const Attributes& attributes) {
    const auto [factor, rate] = attributes.as<Gaussian>();
    return {T(factor), T(rate)};
  }
};

/// With d the distance to the nearer end, it is n log(2) + 2 atanh(s) for s = (1 - d - 2^n d) / (1 - d + 2^n d). That
/// keeps the digits round 1/2.
struct Logit : Formula<KernelId::kLogit, 1, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    using T = Element<L>;
    const L d = min(1 - x, x);
    const L n = -log_parts(d / (1 - d)).n;
    const L scaled = times_power_of_two(d, select(is_finite(n), n, L{}));
    const L s = ((T(0.5) - scaled) + (T(0.5) - d)) / ((1 - d) + scaled);
    const L size = fma(n, splat<L>(kLn2High<T>), 2 * s + fma(s * s * s, atanh_rest(s * s), n * kLn2Low<T>));
    return select(x < T(0.5), -size, size);
  }
};

struct LogitGrad : Formula<KernelId::kLogitGrad, 2, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L g) const {
    const L run = x * (1 - x);
    return select(is_final_zero(g), g, select(run < 0, splat<L>(Format<L>::kNan), unmarked(g / abs(run))));
  }
};

struct Xlogy : Formula<KernelId::kXlogy, 2, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L y) const {
    return select(is_nan(y), y, chain(x, log(y)));
  }
};

struct Xlog1py : Formula<KernelId::kXlog1py, 2, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L y) const {
    return select(is_nan(y), y, chain(x, log1p(y)));
  }
};

/// Two equal infinities are no distance apart.
template <Real L>
SPOOL_INLINE L lead_over(L a, L b) {
  return select(a == b, L{}, a - b);
}

struct Logaddexp : Formula<KernelId::kLogaddexp, 2, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return max(a, b) + softplus_rest(lead_over(a, b));
  }
};

/// By its first argument.
struct LogaddexpGrad : Formula<KernelId::kLogaddexpGrad, 3, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b, L g) const {
    return chain(g, sigmoid(lead_over(a, b)));
  }
};

/// Maechler, "Accurately computing log(1 - exp(-|a|))", 2012.
struct Log1mexp : Formula<KernelId::kLog1mexp, 1, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return select(x > -kLn2<Element<L>>, log(-expm1(x)), log1p(-exp(x)));
  }
};

using SpecialFormulas = FormulaList<Erf, Erfc, Erfinv, Ndtr, LogNdtr, NdtrRatio, Gelu, GeluGrad, GeluTanh, GeluTanhGrad,
                                    GaussGrad, Logit, LogitGrad, Xlogy, Xlog1py, Logaddexp, LogaddexpGrad, Log1mexp>;

}  // namespace spool::detail::math
