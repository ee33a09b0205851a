#pragma once

#include <cstdint>

namespace spool::detail {

/// Every kernel that a backend provides. Where a kernel takes more than its operands, the struct of its attributes is
/// noted; see attributes.h.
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
  kTrunc,
  kMinimum,
  kMaximum,
  kClamp,
  kHypot,
  kHypotSlope,
  kFloorDivide,
  kRemainder,
  kFmod,
  kChain,
  kChainDiv,
  kSteepChain,
  kSteepChainDiv,
  kChainNeg,
  kChainConstant,
  kChainQuotient,
  kChainGradients,
  kProductOrZero,
  kMarkZeros,
  kIsFinalZero,
  kEq,
  kNe,
  kLt,
  kLe,
  kIsFinite,
  kWhere,
  kSqrt,
  kRsqrt,
  kExp,
  kExp2,
  kExpm1,
  kLog,
  kLog1p,
  kLog2,
  kLog10,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kAtan2,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kTanh,
  kTanhGrad,
  kSigmoid,
  kSigmoidGrad,
  kSoftplus,
  kSoftplusGrad,
  kRelu,
  kReluGrad,
  kMarkedReluGrad,
  kLeakyRelu,
  kLeakyReluGrad,
  kElu,      // EluScales
  kEluGrad,  // likewise
  kSilu,
  kSiluGrad,
  kMargin,
  kHardsigmoid,
  kHardsigmoidGrad,
  kHardswish,
  kHardswishGrad,
  kHuber,
  kBinaryLoss,
  kBinaryLossGrad,
  kLogitLoss,
  kLogitLossGrad,
  kGelu,
  kGeluGrad,
  kGeluTanh,
  kGeluTanhGrad,
  kExpSum,
  kSoftmax,
  kSoftmaxGrad,
  kLogSoftmax,
  kLogSoftmaxGrad,
  kLgamma,
  kLgammaGrad,
  kSteepLgammaGrad,
  kDigamma,
  kPolygamma,      // PolygammaOrder
  kPolygammaGrad,  // likewise
  kErf,
  kErfc,
  kErfinv,
  kNdtr,
  kLogNdtr,
  kNdtrRatio,
  kGaussGrad,  // Gaussian
  kLogit,
  kLogitGrad,
  kXlogy,
  kXlog1py,
  kLogaddexp,
  kLogaddexpGrad,
  kLog1mexp,
  // In float64 alone. Tail.
  kZeta,
  kLogRising,
  kIgamma,
  kBetainc,
  kIgammaInverse,
  kBetaincInverse,
  kGammaLogDensity,
  kBetaLogDensity,
  kLogGammaDrawGrad,
  // In float64 alone, and the first input numbers the elements. RandomKey.
  kLogGammaDraw,
  kPoissonDraw,
  kBinomialDraw,
  kLerp,
  kLerpGrad,  // an output that is not wanted is null
  kAdam,      // AdamSettings
  kSgd,       // SgdSettings

  // Reductions. Reducing. The output is dense, in the order of the axes that are kept.
  kSum,
  kProd,
  kAmax,
  kAmin,
  kArgmax,
  kArgmin,

  // Scans. Scanning.
  kCumsum,
  kCumprod,
  kCumprodGrad,
  kLinearScan,

  kCopy,          // broadcasts and converts
  kDiagonalGrad,  // DiagonalAxes; both operands are dense
  kGather,        // AlongAxis
  kScatterAdd,    // Scattering
  kMatmul,        // operands of one rank and batch shape; a third input is a bias that broadcasts

  // Of the rows of a dense matrix, as far as the output is wide. On the CPU, a second input is the first rank.
  kArgsort,  // Sorting
  // Where the greatest or least so far lies, in a dense tensor. Leading. A backend may lack it.
  kRunningLeader,
  // Windows over the last two axes of [N, C, H, W]. The attributes are a Window's, and outputs are dense.
  kWindowArgmax,
  kUnfold,  // to [C, kernel, kernel, N, rows, columns]; only a backend that lacks kConv needs this and its adjoint
  kFold,
  // Fused forms of what ops can also compose, for a backend that gains by them. Outputs are dense.
  kConv,            // of (x, weight, bias or not)
  kConvInputGrad,   // of (g, weight)
  kConvWeightGrad,  // of (x, g)
  kResample,        // see ops/neural/resample.cpp
  kMaxPoolGrad,     // of (g, the result of kWindowArgmax). The attributes are a Window's
  kBatchNorm,       // see ops/neural/batch_norm.cpp
  kBatchNormGrad,
  kRowSoftmax,  // of operands of one dtype, which on a GPU are dense, as for the next three. OverAxes, with one axis
  kRowSoftmaxGrad,  // of (y, g)
  kRowLogSoftmax,
  kRowLogsumexp,
  kRowScanZeros,   // of (a scan's gradient, g). ScanZeros
  kLayerNorm,      // of (x, weight, bias), along the last axis, or for group_norm by groups. Normalising
  kLayerNormGrad,  // of (x, weight, g), by all three
  kAttention,      // of (query, key, value, mask or not), whose rows are dense. Attending
  kAttentionGrad,  // of (g, query, key, value, mask or not), by the three

  // More fused forms, which save a GPU its launches.
  kRowLogSoftmaxGrad,  // as kRowSoftmaxGrad
  kCrossEntropy,       // see ops/neural/cross_entropy.cpp
  kCrossEntropyGrad,
  // Of whole lists of dense tensors. The operands of one tensor follow those of the one before.
  kAdamOfList,   // see optim/updates.cpp
  kSgdOfList,    // likewise
  kNormOfList,   // see nn/utils.cpp
  kScaleOfList,  // likewise

  // For the CPU's float64 matrices, of any layout. The last output says which are surely far from singular.
  kCheckedSolve,            // of (A, B)
  kCheckedTriangularSolve,  // likewise. Triangle
  kCheckedSlogdet,          // the logarithm and the sign
  kCheckedCholesky,
  kMirrorLower,  // the symmetric matrix of a lower triangle, or of the mean of two. It has no such output

  // LAPACK's routines, in place, on dense stacks of column-major float64 matrices. See backends/stacked.h.
  kCholesky,
  kLu,
  kLuSolve,
  kEigh,
  kQr,
  kFormQ,
  kSvd,
  // Fill a dense output. Drawing, for the random ones.
  kArange,  // Counting
  kUniform,
  kNormal,
  kRandint,
  kRandperm,

  kCount,
};

/// A sum of at most so many evenly spaced reals is taken in their order, whatever the strides.
inline constexpr int kShortSum = 16;

constexpr bool broadcasts(KernelId id) { return id < KernelId::kSum || id == KernelId::kCopy; }

/// Whether its results are 0 or 1.
constexpr bool is_predicate(KernelId id) { return id >= KernelId::kIsFinalZero && id <= KernelId::kIsFinite; }

/// Whether, on a GPU, an input may be one number on the CPU.
constexpr bool takes_host_numbers(KernelId id) {
  return broadcasts(id) || id == KernelId::kAdamOfList || id == KernelId::kSgdOfList;
}

/// Whether its attributes begin with a RandomKey.
constexpr bool is_random(KernelId id) {
  return id >= KernelId::kUniform || (id >= KernelId::kLogGammaDraw && id <= KernelId::kBinomialDraw);
}

/// Whether it is `kChain` of its second input and a costly function of its first, with the same rounding.
constexpr bool weighs_a_slope(KernelId id) {
  return id == KernelId::kSoftplusGrad || id == KernelId::kGeluGrad || id == KernelId::kGaussGrad;
}

constexpr bool is_solver(KernelId id) { return id >= KernelId::kCholesky && id <= KernelId::kSvd; }

/// Whether what an output held before matters, though it is not among the inputs.
constexpr bool reads_outputs(KernelId id) { return id == KernelId::kScatterAdd || is_solver(id); }

}  // namespace spool::detail
