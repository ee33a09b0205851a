// Finds out why a gradient is wrong: it traces the function, and tries each op alone on the inputs that it had.
#pragma once

#include <spool/autograd/checker.h>

#include <memory>

namespace spool::detail {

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
