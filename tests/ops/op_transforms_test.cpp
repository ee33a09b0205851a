// Every op under `record` and `vmap`, against plain calls and a loop.
#include <spool/autograd/plan/lowering.h>
#include <spool/core/observer.h>
#include <spool/ops/common/registry.h>

#include "ops/op_table.h"

namespace spool::test {
namespace {

class OpTransforms : public OpTable {
 protected:
  static Tensors call(const Tensors& in) { return {op().call(in)}; }

  /// Calls `check(inputs, others)` for the first few small cases. `others` are drawn in the same way.
  static void for_pairs(Dtype dtype, const std::function<void(const Tensors&, const Tensors&)>& check) {
    std::vector<Tensors> first;
    size_t next = 0;
    for_each_case(dtype, [&](const Tensors& inputs, const Case&) { first.push_back(inputs); });
    for_each_case(dtype, [&](const Tensors& others, const Case& shapes) {
      const Tensors& inputs = first[next++];
      const int64_t position = &shapes - op().cases.data();
      const bool is_quick = others[0].is_cpu() ? !is_large(shapes) || (dtype == kFloat32 && others[0].numel() < 5000)
                                               : position < 2 && dtype == kFloat64;
      if (is_quick || (position == 0 && others[0].is_cpu())) check(inputs, others);
    });
  }

  /// The result of `f`, its gradients, and in float64 a second derivative.
  static Tensors with_derivatives(const ManyToManyFunction& f, const Tensors& inputs) {
    Tensors variables;
    Tensors all = f(transformed(
        inputs, [&](const Tensor& x) { return is_integral(x.dtype()) ? x : variables.emplace_back(leaf(x)); }));
    if (!all[0].requires_grad()) return all;
    const Tensor seed = reshape(cos(arange(all[0].numel(), all[0].device())), all[0].sizes()).to(all[0].dtype());
    Tensor total = zeros({}, kFloat64);
    for (const Tensor& slope : detail::pull_back({all[0]}, {seed}, variables, true))
      total = total + sum(abs(all.emplace_back(slope) + 100));
    if (variables[0].dtype() != kFloat64) return all;
    for (const Tensor& curvature : detail::pull_back({total}, {ones_like(total)}, variables, false))
      all.push_back(curvature);
    return all;
  }

  /// Without `create_graph`, so that a graph's gradient is a plan.
  static Tensors first_derivatives(const ManyToManyFunction& f, const Tensors& inputs) {
    Tensors variables;
    const Tensor y = f(transformed(
        inputs, [&](const Tensor& x) { return is_integral(x.dtype()) ? x : variables.emplace_back(leaf(x)); }))[0];
    return detail::pull_back({y}, {reshape(cos(arange(y.numel(), y.device())), y.sizes()).to(y.dtype())}, variables,
                             false);
  }

  static void expect_near(const Tensors& found, const Tensors& expected, double slack) {
    ASSERT_EQ(found.size(), expected.size());
    for (size_t k = 0; k < found.size(); ++k) {
      EXPECT_EQ(found[k].dtype(), expected[k].dtype()) << "result " << k;
      EXPECT_TRUE(is_near(found[k], expected[k], slack * tolerance(found[k].dtype()))) << "result " << k;
    }
  }
};

TEST_P(OpTransforms, IsTheSameUnderRecord) {
  for (const Dtype dtype : {kInt64, kBFloat16, kFloat32, kFloat64, kComplex128}) {
    if (!result_dtype(dtype)) continue;
    for_pairs(dtype, [&](const Tensors& inputs, const Tensors& examples) {
      const Tensors expected = with_derivatives(call, inputs);
      const Graph graph = record(call, examples);
      // A GPU's batch_norm is one kernel that writes the running statistics, so a graph holds its composed form.
      if (op().name != std::string("batch_norm") || inputs[0].is_cpu()) {
        EXPECT_TRUE(has_same_bits(graph(inputs)[0], expected[0]));
      }
      expect_near(with_derivatives(graph, inputs), expected, 64);
      const Graph whole = record([](const Tensors& in) { return with_derivatives(call, in); }, examples);
      const Tensors planned = whole(inputs);
      expect_near(planned, expected, 64);
      const Tensors op_by_op = [&] {
        const detail::Observer watching;
        return whole(inputs);
      }();
      for (size_t k = 0; k < planned.size(); ++k) EXPECT_TRUE(has_same_bits(planned[k], op_by_op[k])) << k;
      std::vector<detail::View> layouts;
      for (const Tensor& x : inputs) layouts.push_back(*detail::view_of(contiguous(x)));
      // The derivatives of a symmetric function upload their tables of indices.
      const std::string name = op().name;
      const bool crosses_devices = (name == "transfer" || name == "linalg_symmetric_function") && !inputs[0].is_cpu();
      EXPECT_NE(detail::plan::lower(whole, layouts, false).has_value(), crosses_devices);
      expect_near(first_derivatives(graph, inputs), first_derivatives(call, inputs), 64);
    });
  }
}

TEST_P(OpTransforms, IsALoopUnderVmapWithAnyArgumentsBatched) {
  for (const Dtype dtype : {kInt64, kBFloat16, kFloat32, kFloat64, kComplex128}) {
    if (!result_dtype(dtype)) continue;
    for_pairs(dtype, [&](const Tensors& first, const Tensors& second) {
      if (std::ranges::any_of(first, [](const Tensor& x) { return x.dim() > 6; })) return;
      const unsigned all = (1U << first.size()) - 1;
      for (unsigned subset = dtype == kFloat64 && first[0].is_cpu() ? 1 : all; subset <= all; ++subset) {
        SCOPED_TRACE(concat("subset ", subset));
        VmapOptions options;
        Tensors arguments = first;
        for (size_t k = 0; k < first.size(); ++k) {
          options.in_dims.emplace_back((subset >> k & 1) != 0 ? std::optional(0) : std::nullopt);
          if (options.in_dims[k]) arguments[k] = stack({first[k], second[k]});
        }
        const auto looped = [&](const ManyToManyFunction& f, const Tensors& in) {
          std::array<Tensors, 2> each{in, in};
          for (int64_t n = 0; n < 2; ++n) {
            for (size_t k = 0; k < in.size(); ++k) each[n][k] = options.in_dims[k] ? in[k][n] : in[k];
            each[n] = f(each[n]);
          }
          for (size_t k = 0; k < each[0].size(); ++k) each[0][k] = stack({each[0][k], each[1][k]});
          return each[0];
        };
        const double slack = dtype == kBFloat16 ? 4 : 256;
        expect_near(with_derivatives(vmap(call, options), arguments),
                    with_derivatives([&](const Tensors& in) { return looped(call, in); }, arguments), slack);
        const auto each_with_own = [](const Tensors& in) { return with_derivatives(call, in); };
        expect_near(vmap(each_with_own, options)(arguments), looped(each_with_own, arguments), slack);
      }
    });
  }
}

INSTANTIATE_OP_TESTS(OpTransforms, true);

TEST(OpRegistry, NoOpOfOursIsLooped) {
  for (const detail::Op* op : detail::all_ops()) {
    const bool has_rule =
        op->batch != nullptr || (op->kind != detail::Kind::kOpaque && op->kind != detail::Kind::kOwnRule);
    EXPECT_TRUE(has_rule) << op->name;
  }
}

}  // namespace
}  // namespace spool::test
