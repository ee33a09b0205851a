// Finite differences of a random weighted sum of a function's outputs, which stands for its whole Jacobian.
#pragma once

#include <spool/autograd/functional.h>

#include <random>
#include <span>

namespace spool::detail {

/// A dense float64 or complex128 copy on the CPU, off the tape.
Tensor widened_on_cpu(const Tensor& x);

/// The real numbers in such a tensor.
std::span<double> reals_of(const Tensor& x);

/// A move of some of the reals of one input. Each is scaled to the size of its real.
struct Direction {
  struct Move {
    size_t real;
    double length;
  };

  size_t input;
  std::vector<Move> moves;

  /// The derivative along it, given the gradient of its input.
  double slope(std::span<const double> gradient) const;
};

/// A power of two near the size of `x`, or 1 at zero.
double scale_of(double x);

/// How a derivative compares with finite differences.
struct Comparison {
  enum class Verdict : uint8_t {
    kAgrees,
    kUnresolved,  // it agrees, but the differences are too coarse to show a small error
    kNoisy,       // it differs, but so do the differences among themselves
    kKink,        // the function jumps, has two slopes, or is not finite on one side
    kDiffers,
  };

  Verdict verdict;
  double claimed, found;
  double error;  // the estimated one of `found`
  double step;   // that gave it

  bool is_mismatch() const { return verdict >= Verdict::kNoisy; }
};

/// A function of real or complex tensors on the CPU, at one point.
class Differences {
 public:
  /// Outputs that are not finite get no weight.
  Differences(ManyToManyFunction f, Tensors point, std::mt19937_64& random);

  const ManyToManyFunction& function() const { return f_; }
  /// Leaves, and the outputs on the tape behind them.
  const Tensors& inputs() const { return inputs_; }
  const Tensors& outputs() const { return outputs_; }
  const Tensors& weights() const { return weights_; }

  /// The inputs, with one moved.
  Tensors moved(const Direction& direction, double step) const;

  /// One pair of steps is enough where the two agree well. Else it searches steps of all sizes.
  Comparison compare(const Direction& direction, double claimed, double tolerance) const;

  /// One real of one output, and its derivative along a direction by the gradient and by the differences.
  struct Entry {
    size_t output, real;
    double claimed, found;
  };
  /// Halves the outputs until the one that a mismatch lies in is left.
  Entry isolate(const Direction& direction, double step) const;

 private:
  struct Rung;
  Rung measure(const Direction& direction, double step) const;
  bool is_lost_in_rounding(const Direction& direction, const Comparison& comparison, double tolerance) const;
  Comparison judge(std::span<const Rung> rungs, double claimed, double tolerance, double unit) const;

  ManyToManyFunction f_;
  Tensors inputs_;
  Tensors outputs_;
  Tensors centre_;  // the outputs, dense
  Tensors weights_;
  double largest_output_ = 0;
};

}  // namespace spool::detail
