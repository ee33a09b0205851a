// The fixture of the tests that run once for each record.
#pragma once

#include "ops/op_record.h"
#include "support/check.h"

namespace spool::test {

using detail::concat;
using detail::is_complex;
using detail::is_integral;

inline double tolerance(Dtype dtype) {
  if (is_integral(dtype)) return 0;
  if (detail::is_half(dtype)) return dtype == kFloat16 ? 0x1p-9 : 0x1p-6;
  return detail::real_dtype(dtype) == kFloat32 ? 0x1p-20 : 0x1p-47;
}

/// Evenly spaced values in a random order, so that no two tie and none lies on a kink.
inline Tensor draw(const Index& sizes, const Range& range, Dtype dtype, double phase) {
  const int64_t count = spool::empty(sizes).numel();
  const auto spaced = [&] { return reshape((randperm(count, kFloat64) + phase) / count, sizes); };
  const Tensor values = range.low + (range.high - range.low) * spaced();
  if (is_complex(dtype)) return to(complex(values, (range.high - range.low) * (spaced() - 0.5) / 8), dtype);
  if (dtype == kBool) return values >= (range.low + range.high) / 2;
  return to(dtype == kUInt8 ? abs(values) : values, dtype);
}

class OpTable : public ::testing::TestWithParam<const OpRecord*> {
 protected:
  static const OpRecord& op() { return *GetParam(); }

  static std::optional<Dtype> result_dtype(Dtype dtype) {
    return is_complex(dtype) && op().reference.complex == nullptr ? std::nullopt : op().dtype(dtype);
  }

  static bool has_gradient(Dtype dtype) { return !is_integral(result_dtype(dtype).value_or(kBool)); }

  static bool is_large(const Case& shapes) {
    return spool::empty(shapes.inputs[0]).numel() + spool::empty(shapes.output).numel() > 60;
  }

  /// Calls `check(inputs, case)` for each device and case.
  static void for_each_case(Dtype dtype, const std::function<void(const Tensors&, const Case&)>& check) {
    for (const Device device : devices()) {
      for (const Case& shapes : op().cases) {
        SCOPED_TRACE(concat(dtype, " on ", device, ", first input ", IntArrayRef(shapes.inputs[0])));
        Tensors inputs;
        for (const Range& range : op().ranges) {
          const double phase = 0.31 + 0.17 * static_cast<double>(inputs.size());
          inputs.push_back(draw(shapes.inputs[inputs.size()], range, range.dtype.value_or(dtype), phase).to(device));
        }
        check(inputs, shapes);
      }
    }
  }

  static Tensors transformed(Tensors tensors, const std::function<Tensor(const Tensor&)>& change) {
    for (Tensor& each : tensors) each = change(each);
    return tensors;
  }

  /// The result, then the gradient of each input that has one.
  static Tensors differentiate(const Tensors& inputs, const Tensor& seed) {
    Tensors variables;
    const Tensor result = op().call(transformed(inputs, [&](const Tensor& x) {
      return is_integral(x.dtype()) ? x : variables.emplace_back(x.detach().requires_grad_());
    }));
    Tensors all = autograd::grad({result}, variables, {seed});
    all.insert(all.begin(), result);
    return all;
  }

  static Tensor seed_for(const Tensors& inputs) {
    const Tensor result = op().call(inputs);
    return draw(result.sizes().vec(), {0.5, 1.5}, result.dtype(), 0.5).to(result.device());
  }
};

/// Addresses, since GoogleTest copies a parameter many times at the start of each process.
inline std::vector<const OpRecord*> records_where(bool (*is_wanted)(const OpRecord&)) {
  std::vector<const OpRecord*> addresses;
  for (const OpRecord& record : all_records()) {
    if (is_wanted(record)) addresses.push_back(&record);
  }
  return addresses;
}

}  // namespace spool::test

/// For each `record` that meets the condition.
#define INSTANTIATE_OP_TESTS(suite, ...)                                                                       \
  INSTANTIATE_TEST_SUITE_P(                                                                                    \
      Ops, suite,                                                                                              \
      ::testing::ValuesIn(records_where([]([[maybe_unused]] const OpRecord& record) { return __VA_ARGS__; })), \
      [](const auto& each) { return each.param->name; })
