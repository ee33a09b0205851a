#pragma once

#include <spool/backends/math/exponential.h>
#include <spool/backends/math/formula.h>
#include <spool/backends/math/trigonometry.h>

namespace spool::detail::math {

struct Sqrt : Formula<KernelId::kSqrt, 1, kFields, kCheap> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return sqrt(x);
  }
};

struct Rsqrt : Formula<KernelId::kRsqrt, 1, kFields, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return splat<L>(1) / sqrt(x);
  }
};

struct Exp : Formula<KernelId::kExp, 1, kFields, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return exp(x);
  }
};

struct Exp2 : Formula<KernelId::kExp2, 1, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return exp2(x);
  }
};

struct Expm1 : Formula<KernelId::kExpm1, 1, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return expm1(x);
  }
};

struct Log : Formula<KernelId::kLog, 1, kFields, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return log(x);
  }
};

struct Log1p : Formula<KernelId::kLog1p, 1, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return log1p(x);
  }
};

struct Log2 : Formula<KernelId::kLog2, 1, kFields, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return log2(x);
  }
};

struct Log10 : Formula<KernelId::kLog10, 1, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return log10(x);
  }
};

struct Sin : Formula<KernelId::kSin, 1, kFields, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return sin(x);
  }
};

struct Cos : Formula<KernelId::kCos, 1, kFields, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return cos(x);
  }
};

struct Tan : Formula<KernelId::kTan, 1, kFields, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return tan(x);
  }
};

struct Asin : Formula<KernelId::kAsin, 1, kFields, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return asin(x);
  }
};

struct Acos : Formula<KernelId::kAcos, 1, kFields, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return acos(x);
  }
};

struct Atan : Formula<KernelId::kAtan, 1, kFields, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return atan(x);
  }
};

struct Sinh : Formula<KernelId::kSinh, 1, kFields, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return sinh(x);
  }
};

struct Cosh : Formula<KernelId::kCosh, 1, kFields, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return cosh(x);
  }
};

struct Tanh : Formula<KernelId::kTanh, 1, kFields, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return tanh(x);
  }
};

struct Asinh : Formula<KernelId::kAsinh, 1, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return asinh(x);
  }
};

struct Acosh : Formula<KernelId::kAcosh, 1, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return acosh(x);
  }
};

struct Atanh : Formula<KernelId::kAtanh, 1, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return atanh(x);
  }
};

struct Sigmoid : Formula<KernelId::kSigmoid, 1, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return sigmoid(x);
  }
};

struct Softplus : Formula<KernelId::kSoftplus, 1, kReals, kCostly> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return softplus(x);
  }
};

struct Atan2 : Formula<KernelId::kAtan2, 2, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L y, L x) const {
    return atan2(y, x);
  }
};

struct Hypot : Formula<KernelId::kHypot, 2, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    return hypot(a, b);
  }
};

/// a / hypot(a, b), even where that hypot is denormal or overflows. It is 0 wherever a is.
struct HypotSlope : Formula<KernelId::kHypotSlope, 2, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    const L size = max(abs(a), abs(b));
    const L p = select(abs(a) == size, times_sign(splat<L>(1), a), a / size);
    const L q = select(abs(b) == size, splat<L>(1), b / size);
    return select(a == 0, L{}, p / sqrt(fma(p, p, q * q)));
  }
};

/// The floor of the exact quotient. An integer divided by zero gives zero.
struct FloorDivide : Formula<KernelId::kFloorDivide, 2, kOrdered, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    if constexpr (std::integral<L>) {
      if (b == 0 || b == -1) return static_cast<L>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
      return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    } else {
      const L quotient = floor(a / b);  // too high by one if the division rounded up to a whole number
      const Sum<L> back = exact_product(quotient, b);
      const L rest = select(quotient == 0, a, (a - back.high) - back.low);
      return select(is_finite(quotient) && select(b < 0, -rest, rest) < 0, quotient - 1, quotient);
    }
  }
};

/// With the sign of a, and exact. An integer divided by zero gives zero.
struct Fmod : Formula<KernelId::kFmod, 2, kOrdered, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    if constexpr (std::integral<L>) {
      return b == 0 || b == -1 ? 0 : a % b;
    } else {
      // A small quotient is right or one too high, and a fused product leaves the exact rest.
      const L quotient = floor(abs(a / b));
      if (kHasFma && !any(!(quotient < Format<L>::kAllIntegers / 2 && is_finite(b)))) {
        const L rest = fma(-quotient, abs(b), abs(a));
        return times_sign(select(rest < 0, rest + abs(b), rest), a);
      }
      for (int i = 0; i < kWidth<L>; ++i) set_lane(a, i, std::fmod(lane_at(a, i), lane_at(b, i)));
      return a;
    }
  }
};

/// With the sign of b.
struct Remainder : Formula<KernelId::kRemainder, 2, kOrdered, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L a, L b) const {
    const L rest = Fmod{}(a, b);
    return select(select(b < 0, -rest, rest) < 0, rest + b, rest);
  }
};

/// Of (y, g). The slopes of sigmoid and tanh come from the output as it was rounded, since that is what a loss on it
/// saw: the 1 / (1 - y) of log(1 - y) must meet the same 1 - y here.
struct SigmoidGrad : Formula<KernelId::kSigmoidGrad, 2, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L y, L g) const {
    return chain(g, y * (1 - y));
  }
};

struct SoftplusGrad : Formula<KernelId::kSoftplusGrad, 2, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L g) const {
    return chain(g, sigmoid(x));
  }
};

struct TanhGrad : Formula<KernelId::kTanhGrad, 2, kFields> {
  template <class L>
  SPOOL_INLINE L operator()(L y, L g) const {
    return chain(g, conjugate((splat<L>(1) - y) * (splat<L>(1) + y)));
  }
};

struct Pow : Formula<KernelId::kPow, 2, kNumbers, kCostly> {
  template <Real L>
  SPOOL_INLINE L operator()(L x, L y) const {
    return pow(x, y);
  }
  SPOOL_INLINE Complex operator()(Complex x, Complex y) const {
    if (y == 0.0) return 1;
    return x == 0.0 && y.real() > 0 ? Complex() : exp(y * log(x));
  }
  /// A negative power is truncated towards zero.
  SPOOL_INLINE int64_t operator()(int64_t x, int64_t y) const {
    if (y < 0 && x != 1 && x != -1) return 0;
    int64_t result = 1;
    for (auto bits = static_cast<uint64_t>(y); bits != 0; bits >>= 1, x *= x) {
      if ((bits & 1) != 0) result *= x;
    }
    return result;
  }
};

// The softmax family works from three numbers for each row: its maximum, how many elements reach that, and the
// sum of exp(x - maximum) over the others. Kept apart, that sum has all its digits even where it is tiny.
struct ExpSum : Formula<KernelId::kExpSum, 2, kReals, kModerate, 2> {
  static constexpr bool kMayBeSummed = true;

  template <class L>
  SPOOL_INLINE Several<L, 2> operator()(L x, L top) const {
    return {{select(x == top, splat<L>(1), L{}), select(x == top, L{}, exp(x - top))}};
  }
};

struct Softmax : Formula<KernelId::kSoftmax, 3, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L top, L total) const {
    return select(is_finite(top), exp(x - top) / total, splat<L>(Format<L>::kNan));
  }
};

/// y (g - mean), where the mean of g under y comes in two parts.
struct SoftmaxGrad : Formula<KernelId::kSoftmaxGrad, 4, kReals, kCheap> {
  static constexpr bool kMayBeSummed = true;

  template <class L>
  SPOOL_INLINE L operator()(L y, L g, L mean, L rest) const {
    return product_or_zero((g - mean) - rest, y);
  }
};

struct LogSoftmax : Formula<KernelId::kLogSoftmax, 3, kReals, kCheap> {
  template <class L>
  SPOOL_INLINE L operator()(L x, L top, L log_total) const {
    return (x - top) - log_total;
  }
};

/// g - exp(y) total, arranged so that nothing cancels when one class takes both the probability and the gradient.
struct LogSoftmaxGrad : Formula<KernelId::kLogSoftmaxGrad, 3, kReals, kModerate> {
  template <class L>
  SPOOL_INLINE L operator()(L y, L g, L total) const {
    const auto [n, rest] = exp_parts(clamp(y, -kExpRange<L>, kExpRange<L>));
    const L probability = times_power_of_two(rest + 1, n);
    return select(n == 0, (g - total) - chain(total, rest), g - chain(total, probability));
  }
};

using ElementaryFormulas =
    FormulaList<Sqrt, Rsqrt, Exp, Exp2, Expm1, Log, Log1p, Log2, Log10, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh,
                Tanh, Asinh, Acosh, Atanh, Sigmoid, Softplus, Atan2, Hypot, HypotSlope, FloorDivide, Fmod, Remainder,
                SigmoidGrad, SoftplusGrad, TanhGrad, Pow, ExpSum, Softmax, SoftmaxGrad, LogSoftmax, LogSoftmaxGrad>;

}  // namespace spool::detail::math
