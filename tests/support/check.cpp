#include "support/check.h"

#include <cmath>
#include <cstring>
#include <iomanip>

namespace spool::test {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

namespace {

bool gpu_only = false;

/// Each test starts from the same seed, whatever ran before it.
class Reseed : public ::testing::EmptyTestEventListener {
  void OnTestStart(const ::testing::TestInfo& /*test*/) override { manual_seed(1); }
};

AssertionResult compare(const Values& found, const Values& expected, double relative, double absolute) {
  if (found.size() != expected.size()) return AssertionFailure() << found.size() << " values, not " << expected.size();
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] == expected[i] || (std::isnan(found[i]) && std::isnan(expected[i]))) continue;
    if (std::isfinite(expected[i]) && std::abs(found[i] - expected[i]) <= relative * std::abs(expected[i]) + absolute) {
      continue;
    }
    return AssertionFailure() << detail::concat(std::setprecision(17), "value ", i, " is ", found[i], ", not ",
                                                expected[i]);
  }
  return AssertionSuccess();
}

}  // namespace

std::vector<Device> devices() {
  if (gpu_only) return {kCUDA};
  return cuda::is_available() ? std::vector<Device>{kCPU, kCUDA} : std::vector<Device>{kCPU};
}

Values values_of(const Tensor& x) {
  const Tensor dense = contiguous(x.detach().cpu().to(x.is_complex() ? kComplex128 : kFloat64));
  const auto* first = static_cast<const double*>(dense.data_ptr());
  return {first, first + dense.numel() * (x.is_complex() ? 2 : 1)};
}

Tensor leaf(const Tensor& values) { return clone(values.detach()).requires_grad_(); }

Tensor vec(const Values& values, Dtype dtype) { return tensor(values, TensorOptions(dtype).device(devices().front())); }

Tensor gradient(const Tensor& y, const Tensor& x) {
  const Tensor g = y.requires_grad() ? autograd::grad({sum(y)}, {x}, {}, true, true, true)[0] : Tensor();
  return g.defined() ? g : zeros_like(x);
}

Tensor scattered(const Tensor& x) {
  Sizes sizes = x.sizes().vec();
  Sizes order(sizes.size());
  std::reverse(sizes.begin(), sizes.end());
  for (size_t axis = 0; axis < order.size(); ++axis) order[axis] = static_cast<int64_t>(order.size() - 1 - axis);
  const Tensor filler = full({2 * x.numel() + 1}, detail::is_integral(x.dtype()) ? 1 : kNan, x.options());
  return permute(view(slice(filler, 0, 1, {}, 2), sizes), order).copy_(x.detach());
}

AssertionResult has_values(const Tensor& x, const Values& expected, double tolerance) {
  return compare(values_of(x), expected, tolerance, 0);
}

AssertionResult is_near(const Tensor& x, const Tensor& expected, double tolerance) {
  if (x.sizes() != expected.sizes()) {
    return AssertionFailure() << detail::concat("shape ", x.sizes(), ", not ", expected.sizes());
  }
  const Values wanted = values_of(expected);
  double largest = 1;
  for (const double value : wanted) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return compare(values_of(x), wanted, 0, tolerance * largest);
}

AssertionResult has_same_bits(const Tensor& x, const Tensor& expected) {
  if (x.sizes() != expected.sizes() || x.dtype() != expected.dtype()) {
    return AssertionFailure() << detail::concat(x.dtype(), x.sizes(), ", not ", expected.dtype(), expected.sizes());
  }
  const Tensor a = contiguous(x.detach().cpu());
  const Tensor b = contiguous(expected.detach().cpu());
  if (x.numel() == 0 || std::memcmp(a.data_ptr(), b.data_ptr(), x.numel() * x.element_size()) == 0) {
    return AssertionSuccess();
  }
  return AssertionFailure() << "the bits differ " << compare(values_of(a), values_of(b), 0, 0).message();
}

AssertionResult fails(const std::function<void()>& call, std::string_view culprit, std::string_view detail) {
  try {
    call();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (message.starts_with(std::string(culprit).append(": ")) && message.find(detail) != std::string_view::npos) {
      return AssertionSuccess();
    }
    return AssertionFailure() << "the message is: " << message;
  }
  return AssertionFailure() << "nothing was thrown";
}

}  // namespace spool::test

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  spool::test::gpu_only = std::count(argv + 1, argv + argc, std::string_view("--gpu-only")) > 0;
  ::testing::UnitTest::GetInstance()->listeners().Append(new spool::test::Reseed);
  return RUN_ALL_TESTS();
}
