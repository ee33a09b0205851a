#pragma once

#include <spool/core/window.h>

namespace spool::detail {

/// How each element of a result draws on the elements of an input, along one axis. The shapes give the two lengths.
struct Sampling {
  enum Rule : int32_t {
    kMean,        // over a window, whose padding is left out
    kPaddedMean,  // or counts
    kAdaptiveMean,
    kNearest,
    kLinear,
    kAlignedLinear,  // whose first and last elements are those of the input
    kReflect,        // these two are padding
    kReplicate,
  };

  static constexpr double kNudge = 1 + 0x1p-50;  // of a scaled position, so that 33 / 1.1 is 30

  Rule rule;
  int32_t size = 1, stride = 1, padding = 0;
  double scale = 0;  // of an upsampling, or the divisor of a mean; 0 where the rule gives it
};

/// As the window of kWindowArgmax on the CPU, it stands for those of an adaptive pooling.
inline constexpr Window kAdaptiveWindow{};

/// A linear map of images that works along each axis by itself.
struct Resampling {
  Sampling down, across;
  int32_t is_adjoint = 0;  // its transpose, from the shape of the result to that of the input
  int32_t sets_marks = 0;  // whether a pixel that nothing draws on gets a final zero
};

}  // namespace spool::detail
