#include "ops/op_table.h"

#include <spool/autograd/gtest.h>
#include <spool/core/observer.h>
#include <spool/core/tape.h>
#include <spool/ops/common/registry.h>

#include <cmath>
#include <cstring>
#include <fstream>
#include <map>
#include <set>

namespace spool::test {
namespace {

template <class T>
Tensor evaluate(T (*formula)(const std::vector<Array<T>>&, const Index&), const Tensors& inputs, const Index& sizes) {
  constexpr Dtype kDtype = detail::dtype_of<T>();
  std::vector<Array<T>> arrays;
  for (const Tensor& input : inputs) {
    const Tensor dense = contiguous(to(input.cpu(), kDtype));
    arrays.push_back({input.sizes().vec(), {dense.data_ptr<T>(), dense.data_ptr<T>() + dense.numel()}});
  }
  Tensor result = empty(sizes, kDtype);
  Index at(sizes.size());
  for (int64_t i = 0; i < result.numel(); ++i) {
    result.data_ptr<T>()[i] = formula(arrays, at);
    for (auto axis = std::ssize(at) - 1; axis >= 0 && ++at[axis] == sizes[axis]; --axis) at[axis] = 0;
  }
  return result;
}

TEST_P(OpTable, ReplaysToTheSameBits) {
  const HoldFrom all(0);
  for (const Dtype dtype : {kInt64, kBFloat16, kFloat32, kComplex128}) {
    if (!result_dtype(dtype)) continue;
    const auto function = [&](const Tensors& in) {
      return has_gradient(dtype) && !is_integral(dtype) ? differentiate({in.begin(), in.end() - 1}, in.back())
                                                        : Tensors{clone(op().call({in.begin(), in.end() - 1}))};
    };
    const CapturedFunction captured = capture(function);
    for (int round = 0; round < 2; ++round) {  // on other values the second time
      int count = 0;
      for_each_case(dtype, [&](Tensors inputs, const Case& /*shapes*/) {
        if (++count > 6) return;
        inputs.push_back(seed_for(inputs));
        const Tensors results = captured(inputs);
        const Tensors expected = function(inputs);
        for (size_t k = 0; k < expected.size(); ++k) EXPECT_TRUE(has_same_bits(results.at(k), expected[k])) << k;
      });
    }
    EXPECT_GT(captured.statistics().replays, 0) << captured.statistics().reason;
  }
}

TEST_P(OpTable, GivesTheReferenceValuesInEveryDtypeAndLayout) {
  for (const Dtype dtype : detail::kDtypes) {
    for_each_case(dtype, [&](const Tensors& inputs, const Case& shapes) {
      const std::optional<Dtype> wanted = result_dtype(dtype);
      if (!wanted) {
        EXPECT_THROW(op().call(inputs), Error);
        return;
      }
      if (is_integral(dtype) && !op().has_reference_at_integers) {
        const Tensors floats = transformed(inputs, [](const Tensor& x) { return x.to(kFloat32); });
        EXPECT_TRUE(has_same_bits(op().call(inputs), op().call(floats)));
        return;
      }
      const Tensor exact = is_complex(dtype) ? evaluate(op().reference.complex, inputs, shapes.output)
                                             : evaluate(op().reference.real, inputs, shapes.output);
      for (const Tensors& layout : {inputs, transformed(inputs, scattered)}) {
        const Tensor result = op().call(layout);
        ASSERT_EQ(result.dtype(), *wanted);
        EXPECT_EQ(result.device(), inputs[0].device());
        EXPECT_TRUE(is_near(result, to(exact, *wanted), tolerance(*wanted)));
      }
    });
  }
}

TEST_P(OpTable, HasTheGradientsOfFiniteDifferencesToSecondOrder) {
  for (const Dtype dtype : {kFloat64, kComplex128}) {
    if (!has_gradient(dtype)) continue;
    for_each_case(dtype, [&](const Tensors& inputs, const Case& shapes) {
      if (!is_large(shapes)) {
        const GradcheckReport report = gradcheck(op().call, inputs, {.order = 2});
        EXPECT_TRUE(report.ok()) << report;
        return;
      }
      // Along one random direction for each input.
      const Tensors directions = transformed(inputs, [](const Tensor& x) { return randn_like(x.to(kFloat64)) / 50; });
      const Tensor weights = seed_for(inputs);
      const auto along = [&](const Tensors& steps) {
        Tensors moved = inputs;
        for (size_t k = 0; k < moved.size(); ++k) {
          if (!is_integral(moved[k].dtype())) moved[k] = moved[k] + steps[0][static_cast<int64_t>(k)] * directions[k];
        }
        return mean(op().call(moved) * weights);
      };
      const GradcheckReport report = gradcheck(along, {zeros(std::ssize(inputs), inputs[0].device())}, {.order = 2});
      EXPECT_TRUE(report.ok()) << report;
    });
  }
}

TEST_P(OpTable, HasTheSameGradientsInEveryDtypeAndLayout) {
  for (const Dtype dtype : {kFloat16, kBFloat16, kFloat32, kFloat64, kComplex64}) {
    if (!has_gradient(dtype)) continue;
    for_each_case(dtype, [&](const Tensors& inputs, const Case&) {
      const auto widened = [](const Tensor& x) {
        return is_integral(x.dtype()) ? x : x.to(promote_types(x.dtype(), kFloat64));
      };
      const Tensor seed = seed_for(inputs);
      const Tensors exact = differentiate(transformed(inputs, widened), widened(seed));
      const Tensors found = differentiate(transformed(inputs, scattered), scattered(seed));
      for (size_t k = 1; k < found.size(); ++k) {
        EXPECT_EQ(found[k].dtype(), dtype);
        EXPECT_TRUE(is_near(found[k], to(exact[k], dtype), 4 * tolerance(dtype))) << "input " << k - 1;
      }
    });
  }
}

TEST_P(OpTable, GivesTheSameBitsOnAnyNumberOfThreads) {
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    if (!result_dtype(dtype)) continue;
    for_each_case(dtype, [&](const Tensors& inputs, const Case&) {
      const Tensor seed = seed_for(inputs);
      const auto run = [&](int threads) {
        const ThreadCount count(threads);
        return seed.is_floating_point() ? differentiate(inputs, seed) : Tensors{op().call(inputs)};
      };
      const Tensors alone = run(1);
      for (const Tensors& shared : {run(2), run(3)}) {
        for (size_t k = 0; k < alone.size(); ++k) EXPECT_TRUE(has_same_bits(shared[k], alone[k]));
      }
    });
  }
}

TEST_P(OpTable, AgreesWithTheCpu) {
  if (devices().back().is_cpu()) GTEST_SKIP() << "there is no GPU";
  for (const Dtype dtype : {kBFloat16, kFloat32, kFloat64, kInt64}) {
    if (!result_dtype(dtype)) continue;
    for_each_case(dtype, [&](const Tensors& inputs, const Case&) {
      const Tensor seed = seed_for(inputs);
      const auto run = [&](Device device) {
        const Tensors moved = transformed(inputs, [&](const Tensor& x) { return x.to(device); });
        return has_gradient(dtype) && !is_integral(dtype) ? differentiate(moved, seed.to(device))
                                                          : Tensors{op().call(moved)};
      };
      const Tensors expected = run(kCPU);
      const Tensors found = run(kCUDA);
      for (size_t k = 0; k < found.size(); ++k) {
        EXPECT_TRUE(found[k].is_cuda());
        EXPECT_TRUE(is_near(found[k], expected[k], tolerance(found[k].dtype()))) << "result " << k;
      }
    });
  }
}

/// The CPU's are held to finite differences, which take too long on the emulator.
TEST_P(OpTable, HasTheSecondDerivativesOfTheCpu) {
  if (devices().back().is_cpu()) GTEST_SKIP() << "there is no GPU";
  for (const Dtype dtype : {kFloat64, kComplex128}) {
    if (!has_gradient(dtype)) continue;
    for_each_case(dtype, [&](const Tensors& inputs, const Case&) {
      const Tensor seed = seed_for(inputs);
      const auto run = [&](Device device) {
        Tensors variables;
        const Tensor result = op().call(transformed(inputs, [&](const Tensor& x) {
          return is_integral(x.dtype()) ? x.to(device) : variables.emplace_back(leaf(x.to(device)));
        }));
        const Tensor weights = leaf(seed.to(device));
        Tensor total = sum(abs(weights));
        for (const Tensor& slope : autograd::grad({result}, variables, {weights}, true, true))
          total = total + sum(abs(slope + 100));
        variables.push_back(weights);
        return autograd::grad({total}, variables, {}, false, false, /*allow_unused=*/true);
      };
      const Tensors expected = run(kCPU);
      const Tensors found = run(kCUDA);
      for (size_t k = 0; k < found.size(); ++k) {
        ASSERT_EQ(found[k].defined(), expected[k].defined());
        if (!found[k].defined()) continue;
        EXPECT_TRUE(is_near(found[k], expected[k], 1e-10)) << "input " << k;
      }
    });
  }
}

/// Makes the gradient of one op 0.01% too large, or if it has none, gives it one.
class PlantedFault : detail::Observer {
 public:
  explicit PlantedFault(std::string op) : op_(std::move(op)) {}

 private:
  void on_gradient(detail::Entry& entry, std::span<Tensor> arrived, detail::Gradients& results,
                   const Proceed& proceed) override {
    if (entry.op().name != op_) return proceed();
    for (Tensor& g : arrived) g = g.defined() ? g * 1.0001 : g;
    proceed();
    const auto is_given = [&](const Tensor& g) { return g.defined() && op_ != "abs_slope"; };  // which gives zeros
    if (std::none_of(results.begin(), results.end(), is_given)) results[0] = arrived[0] * 1e-4;
  }

  std::string op_;
};

TEST_P(OpTable, HasAPlantedFaultFoundAndNamed) {
  const detail::OpList ops = detail::all_ops();
  const auto found =
      std::find_if(ops.begin(), ops.end(), [](const detail::Op* each) { return each->name == op().name; });
  if (found == ops.end() || ((*found)->gradient == nullptr && (*found)->adjoint == nullptr))
    GTEST_SKIP() << "no gradient of its own";
  // Some ops do nothing to real numbers.
  const bool wants_complex = !has_gradient(kFloat64) || op().name == "conj" || op().name == "complex_part";
  for_each_case(wants_complex ? kComplex128 : kFloat64, [&](const Tensors& inputs, const Case& shapes) {
    if (&shapes != op().cases.data()) return;
    if (op().name == "resample" && !inputs[0].is_cpu()) return;  // a GPU composes it of other ops
    const auto chain = [&](const Tensors& in) {
      const Tensor result =
          op().call(transformed(in, [](const Tensor& x) { return is_integral(x.dtype()) ? x : x + sin(x) / 100; }));
      return cumsum(flatten(result * (1 + cos(result) / 10)), 0) + mean(in[0] * in[0]);
    };
    EXPECT_GRADCHECK(chain, inputs);
    const PlantedFault fault(op().name);
    const GradcheckReport report = gradcheck(chain, inputs);
    EXPECT_EQ(report.culprit(), op().name) << report;
  });
}

TEST(OpRegistry, EveryOpHasARecord) {
  std::set<std::string> recorded;
  for (const OpRecord& record : all_records()) recorded.insert(record.name);
  for (const detail::Op* op : detail::all_ops()) EXPECT_TRUE(recorded.contains(op->name)) << op->name;
}

/// The tests above hold each record's dtypes to the truth, on every device.
TEST(OpRegistry, TheReferencePageIsCurrent) {
  std::set<std::string> registered;
  for (const detail::Op* op : detail::all_ops()) registered.insert(op->name);
  std::map<std::string, std::array<std::set<std::string>, 2>> rows;  // the registered ops, and the composed
  for (const OpRecord& record : all_records()) {
    if (record.name.find("__") != std::string::npos) continue;
    std::string dtypes;
    for (const Dtype dtype : detail::kDtypes) {
      if (record.dtype(dtype) && (!is_complex(dtype) || record.reference.complex != nullptr))
        dtypes += concat(" ", dtype);
    }
    for (const auto& [each, group] : {std::pair{"uint8 int32 int64", "integers"},
                                      {"float16 bfloat16 float32 float64", "floats"},
                                      {"complex64 complex128", "complex"},
                                      {"bool integers floats complex", "all"}}) {
      if (const size_t at = dtypes.find(each); at != std::string::npos) dtypes.replace(at, std::strlen(each), group);
    }
    rows[record.ranges[0].dtype ? " int32 int64" : dtypes][registered.contains(record.name) ? 0 : 1].insert(
        record.name);
  }
  std::string table = "| dtypes | registered | composed |\n|---|---|---|\n";
  for (const auto& [dtypes, kinds] : rows) {
    table += "|" + dtypes;
    for (const std::set<std::string>& names : kinds) {
      table += " |";
      for (const std::string& name : names) table += concat(" `", name, "`");
    }
    table += " |\n";
  }

  constexpr const char* kPath = SPOOL_TESTS_DIR "/../docs/ops.md";
  const std::string page = concat(std::ifstream(kPath).rdbuf());
  const std::string wanted = page.substr(0, page.find("| dtypes |")) + table;
  if (std::getenv("SPOOL_WRITE_DOCS") != nullptr) std::ofstream(kPath) << wanted;
  EXPECT_TRUE(concat(std::ifstream(kPath).rdbuf()) == wanted)
      << "docs/ops.md is out of date; run this test with SPOOL_WRITE_DOCS=1";
}

}  // namespace

}  // namespace spool::test
