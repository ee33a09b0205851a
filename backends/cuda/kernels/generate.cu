// Kernels with no input: ranges and random numbers. Each gives the numbers that the CPU does.
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/operand.h>
#include <spool/backends/math/formula.h>
#include <spool/backends/math/philox.h>

namespace spool::detail::gpu {
namespace {

using math::kPerBlock;
using math::Several;

struct RandomBits {
  uint64_t seed, counter;

  explicit RandomBits(const Attributes& attributes)
      : seed(attributes.as<RandomKey>().seed), counter(attributes.as<RandomKey>().counter) {}

  SPOOL_DEVICE math::RandomBlock operator()(int64_t index) const { return math::philox(seed, counter + index); }
};

/// `source(group)` gives the N elements from N group on.
template <class T, int N, class Source>
SPOOL_KERNEL generate_kernel(Source source, Operand<T> out, int64_t element_bytes, int64_t count) {
  for (int64_t group = first_item(); group * N < count; group += item_stride()) {
    const Several<T, N> made = source(group);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (group * N + i < count) out.write((group * N + i) * element_bytes, made.values[i]);
    }
  }
}

template <class T, int N, class Source>
void generate(const KernelCall& call, const Source& source) {
  const View& out = *call.outputs[0];
  launch_threads(Work(call), generate_kernel<T, N, Source>, divide_up(out.numel, N), source, Operand<T>(&out),
                 element_size(out.dtype), out.numel);
}

template <class T>
struct Range {
  T start, step;

  SPOOL_DEVICE Several<T, 1> operator()(int64_t index) const { return {{start + T(index) * step}}; }
};

void arange_integers(const KernelCall& call) {
  const auto range = call.attributes.as<Counting>();
  generate<int64_t, 1>(call, Range<int64_t>{range.whole_start, range.whole_step});
}

void arange_reals(const KernelCall& call) {
  const auto range = call.attributes.as<Counting>();
  generate<double, 1>(call, Range<double>{range.start, range.step});
}

template <class T>
struct Uniform {
  RandomBits bits;
  T low, high;
  Dtype dtype;

  SPOOL_DEVICE T rounded(T value) const {
    if (dtype != kFloat16 && dtype != kBFloat16) return value;
    return from_16_bits(to_16_bits(static_cast<float>(value), dtype), dtype);
  }

  SPOOL_DEVICE Several<T, kPerBlock<T>> operator()(int64_t index) const {
    const math::RandomBlock block = bits(index);
    Several<T, kPerBlock<T>> made;
#pragma unroll
    for (int i = 0; i < kPerBlock<T>; ++i) {
      const T value = low + math::unit_interval<T>(block, i) * (high - low);
      made.values[i] = rounded(value) < rounded(high) ? value : low;  // rounding must not reach the open end
    }
    return made;
  }
};

template <class T>
void uniform(const KernelCall& call) {
  const auto drawing = call.attributes.as<Drawing>();
  generate<T, kPerBlock<T>>(
      call, Uniform<T>{RandomBits(call.attributes), T(drawing.first), T(drawing.second), call.outputs[0]->dtype});
}

template <class T>
struct Normal {
  RandomBits bits;
  T mean, deviation;

  SPOOL_DEVICE Several<T, kPerBlock<T>> operator()(int64_t index) const {
    const math::RandomBlock block = bits(index);
    Several<T, kPerBlock<T>> made;
#pragma unroll
    for (int i = 0; i < kPerBlock<T>; i += 2) {
      const auto pair = math::normal_pair(math::unit_interval<T>(block, i), math::unit_interval<T>(block, i + 1));
      made.values[i] = pair.first * deviation + mean;
      made.values[i + 1] = pair.second * deviation + mean;
    }
    return made;
  }
};

template <class T>
void normal(const KernelCall& call) {
  const auto drawing = call.attributes.as<Drawing>();
  generate<T, kPerBlock<T>>(call, Normal<T>{RandomBits(call.attributes), T(drawing.first), T(drawing.second)});
}

struct Integers {
  RandomBits bits;
  uint64_t count;

  SPOOL_DEVICE Several<int64_t, 1> operator()(int64_t index) const {
    return {{static_cast<int64_t>(math::integer_below(bits(index), count))}};
  }
};

void randint(const KernelCall& call) {
  generate<int64_t, 1>(call, Integers{RandomBits(call.attributes), call.attributes.as<Drawing>().values});
}

/// Fisher and Yates's shuffle, in parallel. Step k swaps place k with a random place up to k. So value k starts at
/// that random place, and whenever a later step picks the place where it lies, it moves to that step's own. Each value
/// can follow its moves alone, given a list of the steps that pick each place. The lists are about log n long.
struct Shuffle {
  using Link = unsigned long long;  // a step, or 0 at the end: step 0 moves nothing

  RandomBits bits;
  int64_t count;
  Link* heads;  // for each place
  Link* next;   // for each step

  SPOOL_DEVICE Link pick(int64_t step) const { return math::integer_below(bits(step), step + 1); }
};

SPOOL_KERNEL list_picks(Shuffle shuffle) {
  for (int64_t step = first_item() + 1; step < shuffle.count; step += item_stride()) {
    shuffle.next[step] = atomicExch(&shuffle.heads[shuffle.pick(step)], static_cast<Shuffle::Link>(step));
  }
}

SPOOL_KERNEL follow_moves(Shuffle shuffle, int64_t* order) {
  for (int64_t value = first_item(); value < shuffle.count; value += item_stride()) {
    Shuffle::Link place = shuffle.pick(value);
    for (Shuffle::Link now = value;;) {
      Shuffle::Link soonest = 0;
      for (Shuffle::Link step = shuffle.heads[place]; step != 0; step = shuffle.next[step]) {
        if (step > now && (soonest == 0 || step < soonest)) soonest = step;
      }
      if (soonest == 0) break;
      place = now = soonest;
    }
    order[place] = value;
  }
}

void randperm(const KernelCall& call) {
  Work work(call);
  const int64_t count = call.outputs[0]->numel;
  const Shuffle shuffle{RandomBits(call.attributes), count, work.scratch<Shuffle::Link>(count),
                        work.scratch<Shuffle::Link>(count)};
  work.zero(shuffle.heads, count * 8);
  launch_threads(work, list_picks, count, shuffle);
  launch_threads(work, follow_moves, count, shuffle, reinterpret_cast<int64_t*>(call.outputs[0]->data));
}

}  // namespace

void add_generate_kernels(KernelTable& table) {
  table.add(KernelId::kArange, kInt64, arange_integers);
  table.add(KernelId::kArange, kFloat64, arange_reals);
  table.add(KernelId::kUniform, kFloat32, uniform<float>);
  table.add(KernelId::kUniform, kFloat64, uniform<double>);
  table.add(KernelId::kNormal, kFloat32, normal<float>);
  table.add(KernelId::kNormal, kFloat64, normal<double>);
  table.add(KernelId::kRandint, kInt64, randint);
  table.add(KernelId::kRandperm, kInt64, randperm);
}

}  // namespace spool::detail::gpu
