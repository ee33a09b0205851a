// Kernels with no input: ranges and random numbers.
#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/simd.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/backends/math/philox.h>

#include <numeric>

namespace spool::detail::cpu {
namespace {

constexpr int64_t kTile = 128;

/// `fill(first, values)` gives the kTile elements from `first` on.
template <class T, class Fill>
void generate(const View& out, int64_t cost, const Fill& fill) {
  const Grid target{out.data, out.dtype, 0, element_size(out.dtype)};
  parallel_for(Partition(out.numel, cost, kTile), [&](int64_t begin, int64_t end) {
    T values[kTile];
    for (int64_t first = begin; first < end; first += kTile) {
      fill(first, values);
      copy_grid(target.at(0, first), dense_grid(values, 0), 1, std::min(kTile, end - first));
    }
  });
}

math::RandomBlock block_at(const Attributes& attributes, int64_t index) {
  const auto [seed, counter] = attributes.as<RandomKey>();
  return math::philox(seed, counter + index);
}

template <class T>
void arange(const KernelCall& call) {
  const auto range = call.attributes.as<Counting>();
  const T start = std::integral<T> ? T(range.whole_start) : T(range.start);
  const T step = std::integral<T> ? T(range.whole_step) : T(range.step);
  generate<T>(*call.outputs[0], 1, [&](int64_t first, T* values) {
    for (int i = 0; i < kTile; ++i) values[i] = start + (T(first) + T(i)) * step;
  });
}

template <class T>
void fill_unit_interval(const Attributes& attributes, int64_t first, T* values) {
  constexpr int kPerBlock = math::kPerBlock<T>;
  for (int block = 0; block < kTile / kPerBlock; ++block) {
    const math::RandomBlock bits = block_at(attributes, first / kPerBlock + block);
    for (int i = 0; i < kPerBlock; ++i) values[block * kPerBlock + i] = math::unit_interval<T>(bits, i);
  }
}

template <class T>
void uniform(const KernelCall& call) {
  const View& out = *call.outputs[0];
  const auto rounded = [&](T value) {
    if (!is_half(out.dtype)) return value;
    return out.dtype == kFloat16 ? convert<T>(convert<Half>(value)) : convert<T>(convert<BFloat16>(value));
  };
  const auto low = T(call.attributes.as<Drawing>().first);
  const auto high = T(call.attributes.as<Drawing>().second);
  const T end = rounded(high);
  generate<T>(out, 8, [&](int64_t first, T* values) {
    fill_unit_interval(call.attributes, first, values);
    for (int i = 0; i < kTile; ++i) {
      const T value = low + values[i] * (high - low);
      values[i] = rounded(value) < end ? value : low;  // rounding must not reach the open end
    }
  });
}

template <class T>
void normal(const KernelCall& call) {
  using L = LaneOf<T>;
  const auto mean = T(call.attributes.as<Drawing>().first);
  const auto deviation = T(call.attributes.as<Drawing>().second);
  generate<T>(*call.outputs[0], 16, [&](int64_t first, T* values) {
    fill_unit_interval(call.attributes, first, values);
    T halves[2][kTile / 2];
    for (int i = 0; i < kTile; ++i) halves[i % 2][i / 2] = values[i];
    for (int i = 0; i < kTile / 2; i += kWidth<L>) {
      const auto [even, odd] = math::normal_pair(load<L>(halves[0] + i), load<L>(halves[1] + i));
      store(halves[0] + i, even * deviation + mean);
      store(halves[1] + i, odd * deviation + mean);
    }
    for (int i = 0; i < kTile; ++i) values[i] = halves[i % 2][i / 2];
  });
}

void randint(const KernelCall& call) {
  generate<int64_t>(*call.outputs[0], 32, [&](int64_t first, int64_t* values) {
    for (int i = 0; i < kTile; ++i) {
      values[i] = static_cast<int64_t>(
          math::integer_below(block_at(call.attributes, first + i), call.attributes.as<Drawing>().values));
    }
  });
}

/// Fisher and Yates's shuffle, into int64.
void randperm(const KernelCall& call) {
  const View& out = *call.outputs[0];
  auto* order = reinterpret_cast<int64_t*>(out.data);
  std::iota(order, order + out.numel, 0);
  for (int64_t i = 1; i < out.numel; ++i)
    std::swap(order[i], order[math::integer_below(block_at(call.attributes, i), i + 1)]);
}

}  // namespace

void add_generate_kernels(KernelTable& table) {
  table.add(KernelId::kArange, kInt64, arange<int64_t>);
  table.add(KernelId::kArange, kFloat64, arange<double>);
  table.add(KernelId::kUniform, kFloat32, uniform<float>);
  table.add(KernelId::kUniform, kFloat64, uniform<double>);
  table.add(KernelId::kNormal, kFloat32, normal<float>);
  table.add(KernelId::kNormal, kFloat64, normal<double>);
  table.add(KernelId::kRandint, kInt64, randint);
  table.add(KernelId::kRandperm, kInt64, randperm);
}

}  // namespace spool::detail::cpu
