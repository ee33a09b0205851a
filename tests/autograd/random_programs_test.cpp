// Seeded random programs over the op table, plain against captured and recorded.
#include <spool/core/observer.h>

#include "ops/op_record.h"
#include "support/check.h"

#include <random>

namespace spool::test {
namespace {

using In = const Tensors&;

/// Each keeps the shape [rows, columns], and between them they reach the kernels that can be cut into rows, or cannot.
const std::vector<Tensor (*)(const Tensor&)> kMixers{
    [](const Tensor& x) { return x - mean(x, 1, true); },
    [](const Tensor& x) { return x - mean(x, 0); },
    [](const Tensor& x) { return x / (1 + amax(abs(x), 1, true)); },
    [](const Tensor& x) { return x * sum(x * x) * 1e-4; },
    [](const Tensor& x) { return cumsum(x, 1); },
    [](const Tensor& x) { return cumsum(x, 0); },
    [](const Tensor& x) { return cumprod(where(x > 2, 0, tanh(x)), 1); },
    [](const Tensor& x) { return softmax(x, 1); },
    [](const Tensor& x) { return log_softmax(x, 1); },
    [](const Tensor& x) { return flip(x, 0) + flip(x, 1); },
    [](const Tensor& x) { return reshape(x.t(), x.sizes()); },
    [](const Tensor& x) {
      return cat({slice(x, 1, 1), slice(x, 1, 0, 1) * 2}, 1);
    },
    [](const Tensor& x) {
      return cat({slice(x, 0, 1) * 2, slice(x, 0, 0, 1)}, 0);
    },
    [](const Tensor& x) { return x + x[1]; },
    [](const Tensor& x) { return x * matmul(x, unsqueeze(x[0], 1)); },
    [](const Tensor& x) { return matmul(x, slice(x, 0, 0, x.size(1))); },
    [](const Tensor& x) {
      return x + sum(view(contiguous(x), {-1, 2, x.size(1)}), {1, 2})[3];
    },
    [](const Tensor& x) { return x.to(kBFloat16).square().to(x.dtype()); },
    [](const Tensor& x) { return dropout(x, 0.3); },
    [](const Tensor& x) { return std::get<0>(sort(x, 1)); },
    [](const Tensor& x) { return layer_norm(x, x.size(1)); },
    [](const Tensor& x) {
      const Tensor copy = x.detach().clone();
      const Tensor before = copy * 2;
      slice(copy, 1, 0, 2).mul_(3);
      copy[2] += copy[0];
      return x + copy * before;
    }};

Tensors run_program(unsigned seed, const std::vector<OpRecord>& records, In inputs, const Tensor& state) {
  std::mt19937 bits(seed);
  const auto pick = [&](const auto& items) {
    return items[items.size() - 1 - bits() % std::min<size_t>(items.size(), bits() % 2 == 0 ? 2 : 1000)];
  };
  const Tensors leaves{leaf(inputs[0]), leaf(inputs[1])};
  Tensors values{state.clone(), leaves[0] * leaves[1]};
  for (int length = 0; length < 10; ++length) {
    if (bits() % 3 == 0) {
      values.push_back(kMixers[bits() % kMixers.size()](pick(values)));
      continue;
    }
    const OpRecord& record = records[bits() % records.size()];
    Tensors operands;
    for (const Range& range : record.ranges) {
      operands.push_back(
          (range.low + (range.high - range.low) * sigmoid(pick(values))).to(range.dtype.value_or(state.dtype())));
    }
    values.push_back(nan_to_num(real(record.call(operands)).to(state.dtype()) * 1));
  }
  const Tensor other = pick(values);
  const Tensor loss = mean(values.back() * other + values[1]);
  Tensors results = autograd::grad({loss}, leaves, {}, true, seed % 3 == 0);
  if (seed % 3 == 0)
    results = detail::pull_back({sum(results[0] * leaves[0]) + sum(results[1])}, {ones_like(loss)}, leaves, false);
  results.insert(results.end(), {loss, pick(values)});
  for (Tensor& result : results) result = result.detach();
  state.copy_(tanh(other.detach()));
  return results;
}

void try_programs(unsigned count, const std::vector<Sizes>& shapes, const std::vector<OpRecord>& records) {
  int64_t fused_groups = 0;
  for (unsigned seed = 0; seed < count; ++seed) {
    const ThreadCount threads(1 + static_cast<int>(seed % 3));
    const TensorOptions options = TensorOptions(seed % 2 == 0 ? kFloat32 : kFloat64).device(devices().back());
    const Sizes& shape = shapes[seed / 2 % shapes.size()];
    const Tensors states{zeros(shape, options), zeros(shape, options)};
    const CapturedFunction captured = capture([&](In in) { return run_program(seed, records, in, states[1]); });
    const HoldFrom threshold(seed % 4 == 3 ? shape[0] * shape[1] : 0);  // the row statistics are then small
    const Tensor graph_state = zeros(shape, options);
    std::optional<Graph> graph;
    for (int call = 0; call < (options.device().is_cpu() ? 2 : 5); ++call) {
      const Tensors inputs{randn(shape, options), randn(seed % 5 == 0 ? shape : Sizes{shape[1]}, options)};
      if (!graph) graph = record([&](In in) { return run_program(seed, records, in, graph_state); }, inputs);
      const Tensor random = get_rng_state();
      const Tensors expected = run_program(seed, records, inputs, states[0]);
      set_rng_state(random);
      const Tensors results = captured(inputs);
      set_rng_state(random);
      const Tensor state = graph_state.clone();
      const Tensors op_by_op = [&] {
        const detail::Observer watching;
        return (*graph)(inputs);
      }();
      set_rng_state(random);
      graph_state.copy_(state);
      const Tensors planned = (*graph)(inputs);
      for (size_t k = 0; k < expected.size(); ++k) {
        ASSERT_TRUE(has_same_bits(planned[k], op_by_op[k])) << "seed " << seed << ", result " << k;
        ASSERT_TRUE(has_same_bits(results[k], expected[k])) << "seed " << seed << ", result " << k << '\n' << captured;
      }
      ASSERT_TRUE(has_same_bits(states[1].clone(), states[0])) << "seed " << seed;
      ASSERT_TRUE(has_same_bits(graph_state, states[0])) << "seed " << seed;
      ASSERT_TRUE(has_same_bits(planned[2], expected[2])) << "seed " << seed;
    }
    ASSERT_EQ(captured.statistics().recordings, 1) << "seed " << seed << ": " << captured.statistics().reason;
    ASSERT_GT(captured.statistics().replays, 0) << "seed " << seed;
    fused_groups += captured.statistics().fused_groups;
  }
  EXPECT_TRUE(fused_groups >= count || (devices().back().is_cpu() && shapes[0][0] < 100));
}

/// The elementwise ones that take real numbers. The others have shapes of their own, and are replayed in the op table's
/// test.
std::vector<OpRecord> records_of(std::vector<OpRecord> all) {
  std::erase_if(all, [](const OpRecord& record) { return !record.dtype(kFloat32) || !record.dtype(kFloat64); });
  return all;
}

TEST(RandomPrograms, SmallProgramsGiveTheSameBits) {
  std::vector<OpRecord> all = elementwise_records();
  for (OpRecord& record : special_records()) all.push_back(std::move(record));
  try_programs(devices().back().is_cpu() ? 300 : 12, {{8, 3}, {10, 9}, {8, 8}, {8, 2}}, records_of(all));
}

TEST(RandomPrograms, ProgramsThatAreTiledGiveTheSameBits) {
  try_programs(150, {{1030, 9}, {418, 50}, {5002, 2}, {130, 100}, {2048, 16}}, records_of(elementwise_records()));
}

}  // namespace
}  // namespace spool::test
