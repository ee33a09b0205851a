#pragma once

#include <spool/core/tensor.h>

#include <functional>
#include <iosfwd>
#include <optional>
#include <string>

namespace spool {

struct GradcheckOptions {
  int order = 1;                // derivatives up to this one are checked, from 1 to 8
  double tolerance = 1e-6;      // relative, on top of the estimated error of the finite differences
  int64_t max_elements = 1000;  // with more in all, the inputs are checked along random directions
  bool under_record = false;    // whether to check a Graph of the function too
  bool under_vmap = false;      // and the function on a batch
};

/// The derivative of one output element by one input element, on which a gradient and finite differences disagree.
/// From order 2 on, the outputs are the gradients of the order before, given random incoming gradients.
struct GradientMismatch {
  int order = 1;
  size_t input = 0;     // from order 2 on, the numbers past the last input stand for the incoming gradients
  int64_t element = 0;  // in row-major order; -1 if they disagree only along a direction
  bool is_imaginary_part = false;
  size_t output = 0;  // among those that are real or complex
  int64_t output_element = 0;
  bool is_imaginary_output = false;
  double gradient = 0;
  double finite_difference = 0;
};

class GradcheckReport {
 public:
  enum class Cause : uint8_t {
    kNone,
    kWrongGradient,   // an op's gradient function is wrong
    kDetached,        // a value that depends on an input has left the tape
    kKink,            // the function has no derivative at this point
    kIllConditioned,  // rounding spoils the gradient or the differences
    kNotANumber,      // the function itself gives NaN here
  };

  GradcheckReport() = default;
  GradcheckReport(Cause cause, std::string culprit, std::optional<GradientMismatch> mismatch, std::string text)
      : cause_(cause), culprit_(std::move(culprit)), mismatch_(mismatch), text_(std::move(text)) {}

  bool ok() const { return cause_ == Cause::kNone; }
  explicit operator bool() const { return ok(); }
  Cause cause() const { return cause_; }
  /// The name of the op whose gradient is wrong, or "record" or "vmap", if only that gives other values. Else empty.
  const std::string& culprit() const { return culprit_; }
  /// In the culprit alone if there is one, and else in the whole function.
  const std::optional<GradientMismatch>& mismatch() const { return mismatch_; }

  friend std::ostream& operator<<(std::ostream& out, const GradcheckReport& report);

 private:
  Cause cause_ = Cause::kNone;
  std::string culprit_;
  std::optional<GradientMismatch> mismatch_;
  std::string text_ = "the gradients agree with finite differences";
};

/// Compares the gradients of `f` with finite differences, and on a mismatch finds out why.
///
/// It works on double-precision copies, so the inputs and their gradients stay as they are. Integer inputs, such as
/// labels, are passed through; it is an error if there are no others, or if `f` is not deterministic.
GradcheckReport gradcheck(const std::function<Tensor(const Tensors&)>& f, const Tensors& inputs,
                          const GradcheckOptions& options = {});
GradcheckReport gradcheck(const std::function<Tensors(const Tensors&)>& f, const Tensors& inputs,
                          const GradcheckOptions& options = {});

}  // namespace spool
