#pragma once

#include <cstdint>

namespace spool::detail {

/// Every kernel that a backend provides. Where a kernel takes more than its operands, its attributes are noted.
enum class KernelId : uint8_t {
  kNone,

  // Elementwise: inputs broadcast, and any operand may have any dtype. An output that has fewer elements than
  // the broadcast shape receives the sum over the axes that it lacks.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kPow,
  kNeg,
  kAbs,
  kSign,
  kConj,
  kFloor,
  kCeil,
  kRound,
  kMinimum,
  kMaximum,
  kClamp,
  kHypot,
  kChain,
  kChainDiv,
  kProductOrZero,
  kEq,
  kNe,
  kLt,
  kLe,
  kIsFinite,
  kWhere,
  kSqrt,
  kRsqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kLog2,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kAtan2,
  kSinh,
  kCosh,
  kTanh,
  kTanhGrad,
  kSigmoid,
  kSigmoidGrad,
  kSoftplus,
  kSoftplusGrad,
  kRelu,
  kReluGrad,
  kExpSum,
  kSoftmax,
  kSoftmaxGrad,
  kLogSoftmax,
  kLogSoftmaxGrad,
  kLgamma,
  kLgammaGrad,
  kDigamma,
  kPolygamma,      // ints: order
  kPolygammaGrad,  // ints: order of the forward op
  kErf,
  kErfc,
  kErfinv,
  kNdtr,
  kLogNdtr,
  kNdtrRatio,
  kGaussGrad,  // reals: a factor, and the rate of the exponent
  kLogit,
  kLogitGrad,
  kXlogy,
  kXlog1py,
  kLogaddexp,
  kLogaddexpGrad,
  kLog1mexp,
  // In float64 alone. ints: the order of the derivative by each of two shapes, and whether the tail is the upper one.
  // reals: the relative error at which to stop.
  kZeta,
  kLogRising,
  kIgamma,
  kBetainc,
  kIgammaInverse,
  kBetaincInverse,
  kGammaLogDensity,
  kBetaLogDensity,
  kLogGammaDrawGrad,
  // In float64 alone, and the first input numbers the elements. ints: seed and first counter.
  kLogGammaDraw,
  kPoissonDraw,
  kBinomialDraw,
  kLerp,
  kLerpGrad,  // an output that is not wanted is null
  kAdam,      // reals: beta1, beta2, eps, weight decay
  kSgd,       // reals: momentum, dampening, weight decay; ints: nesterov

  // Reductions. ints: the axis mask. The output is dense, in the order of the axes that are kept.
  kSum,  // reals: a divisor
  kProd,
  kAmax,
  kAmin,
  kArgmax,
  kArgmin,

  // Scans. ints: axis, exclusive, reverse.
  kCumsum,
  kCumprod,
  kCumprodGrad,
  kLinearScan,

  kCopy,          // broadcasts and converts
  kDiagonalGrad,  // ints: offset, axis, axis; both operands are dense
  kGather,        // ints: axis
  kScatterAdd,    // ints: axis; adds into its output
  kMatmul,        // operands of one rank and batch shape; a third input is a bias that broadcasts

  // Fill a dense output. ints: seed and first counter for the random ones.
  kArange,   // ints or reals: start, step
  kUniform,  // reals: low, high
  kNormal,   // reals: mean, deviation
  kRandint,  // ints: seed, counter, number of values
  kRandperm,

  kCount,
};

/// Whether the kernel broadcasts its inputs. On a GPU, such a kernel also takes an input that is one number on the CPU.
constexpr bool broadcasts(KernelId id) { return id < KernelId::kSum || id == KernelId::kCopy; }

}  // namespace spool::detail
