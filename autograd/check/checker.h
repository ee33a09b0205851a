// Finds where a function's gradients differ from finite differences, order by order. gradcheck.cpp finds out why.
#pragma once

#include <spool/autograd/check/differences.h>
#include <spool/autograd/gradcheck.h>

#include <memory>

namespace spool::detail {

/// `f` as a function of CPU copies of its inputs at `positions`. The other inputs stay as they are, and each copy
/// goes back to the device of its input. Undefined and integer outputs are dropped.
ManyToManyFunction of_variables(ManyToManyFunction f, Tensors inputs, std::vector<size_t> positions);

/// Whether all of them have the precision that finite differences need.
bool are_double(const Tensors& outputs);

class Checker {
 public:
  struct Finding {
    Direction direction;
    Comparison comparison;
  };

  /// At order 1, of a function of the inputs at `positions`.
  Checker(const ManyToManyFunction& f, const Tensors& inputs, std::vector<size_t> positions,
          const GradcheckOptions& options);

  int order() const { return order_; }
  /// Of the function whose first derivative is this order's.
  const Differences& differences() const { return differences_; }

  /// Rules a mismatch out. It is told whether that is slight beside the largest element of the gradient, or beside 1.
  using Dismiss = std::function<bool(const Finding& finding, bool is_slight)>;

  /// The first place where the gradient plainly differs; failing that, the first where it may.
  std::optional<Finding> find_mismatch(const Dismiss& dismiss = {});
  /// Whether that search met a place where it could not have seen a small error.
  bool has_blind_spots() const { return has_blind_spots_; }
  GradientMismatch describe(const Finding& finding) const;

  /// Goes on to the gradient, as a function of the inputs and the weights.
  void raise_order();

 private:
  Finding examine(Direction direction, std::span<const double> gradient);
  Direction along_real(size_t input, size_t real) const;
  Direction along_all(size_t input, std::span<const double> gradient, bool is_uphill);
  Finding narrow_down(const Finding& whole, std::span<const double> gradient);

  GradcheckOptions options_;
  std::vector<size_t> positions_;
  size_t next_position_;
  std::mt19937_64 random_{1};  // not the user's generator, which a check should leave alone
  Differences differences_;
  int order_ = 1;
  bool has_blind_spots_ = false;
};

// Finds out why a gradient is wrong: it traces the function, and tries each op alone on the inputs that it had.

bool have_same_bits(const Tensor& a, const Tensor& b);
bool has_nan(const Tensor& x);

/// Of the function that `checker` is at. `inputs` are the user's.
class Investigation {
 public:
  Investigation(const Checker& checker, const Tensors& inputs, const GradcheckOptions& options);
  ~Investigation();

  /// The report on the first op that is wrong alone.
  std::optional<GradcheckReport> find_culprit();
  /// Whether every op is right and smooth and nothing is detached, so that a mismatch shows only rounding.
  bool is_only_rounding(const Checker::Finding& finding, bool is_slight);

  GradcheckReport explain(const Checker::Finding& finding);
  GradcheckReport explain_nan() const;
  GradcheckReport explain_infinity();

 private:
  class Case;
  std::unique_ptr<Case> case_;
};

}  // namespace spool::detail
