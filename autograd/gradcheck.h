#pragma once

#include <spool/core/tensor.h>

#include <functional>
#include <iosfwd>
#include <string>
#include <utility>

namespace spool {

struct GradcheckOptions {
  int order = 1;            // derivatives up to this one are checked, from 1 to 8
  double tolerance = 1e-6;  // relative, on top of the estimated error of the finite differences
};

class GradcheckReport {
 public:
  GradcheckReport() = default;
  explicit GradcheckReport(std::string mismatch) : mismatch_(std::move(mismatch)) {}

  bool ok() const { return mismatch_.empty(); }
  explicit operator bool() const { return ok(); }

  /// The first mismatch: its order, input, element and both values.
  friend std::ostream& operator<<(std::ostream& out, const GradcheckReport& report);

 private:
  std::string mismatch_;
};

/// Compares the gradients of `f` with finite differences, for every element of every real or complex input.
/// It works on double-precision copies, so the inputs and their gradients stay as they are; integer inputs are
/// passed through. It costs four calls of `f` for each element.
GradcheckReport gradcheck(const std::function<Tensor(const Tensors&)>& f, const Tensors& inputs,
                          const GradcheckOptions& options = {});
GradcheckReport gradcheck(const std::function<Tensors(const Tensors&)>& f, const Tensors& inputs,
                          const GradcheckOptions& options = {});

}  // namespace spool
