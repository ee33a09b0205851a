// batch_norm and its gradient, in two launches each. A channel is a row, cut into segments. The first launch sums each
// segment, and in the second each team joins those sums and writes its own segment. ops/neural/batch_norm.cpp has the
// operands.
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/moments.h>
#include <spool/backends/math/arithmetic_formulas.h>

namespace spool::detail::gpu {
namespace {

template <class T>
struct Channels {
  RowTiles<T> tiles;
  Operand<T> output, inputs[2];  // x, and the gradient
  Operand<T> weight;
  Standardiser<T>* kept;
  bool is_training;

  Channels(const KernelCall& call, const View& kept_view, const View* g)
      : tiles(call.inputs[0]->sizes, ~AxisMask{2}, Teams::kSegments, {call.outputs[0], call.inputs[0], g}),
        output(call.outputs[0]),
        inputs{Operand<T>(call.inputs[0]), Operand<T>(g)},
        weight(optional_operand<T>(call.inputs[1], 1)),
        kept(reinterpret_cast<Standardiser<T>*>(kept_view.data)),
        is_training(call.attributes.as<Normalising>().is_training) {}

  SPOOL_DEVICE int64_t segment_of(const Task& task) const { return task.row * tiles.teams.segments + task.segment; }

  /// Joins what the first launch left for the segments of a channel.
  template <class Sums, class Merge>
  SPOOL_DEVICE Sums join(const Sums* by_segment, int64_t channel, const Merge& merge) const {
    const Teams& teams = tiles.teams;
    Sums own{};
#pragma unroll 1
    for (int64_t segment = teams.member(); segment < teams.segments; segment += teams.members)
      own = merge(own, by_segment[channel * teams.segments + segment]);
    return teams.reduce(own, merge);
  }
};

template <class T>
SPOOL_DEVICE T read_at(const Operand<T>& operand, int64_t channel) {
  return operand.read(offset_in(operand, channel));
}

template <class T>
SPOOL_DEVICE void write_at(const Operand<T>& operand, int64_t channel, T value) {
  operand.write(offset_in(operand, channel), value);
}

template <class T>
struct Running {
  Operand<T> mean, variance;
  T momentum, root_eps;

  SPOOL_DEVICE Standardiser<T> standardiser(int64_t channel) const {
    return {1, read_at(mean, channel), 0, 1 / math::sqrt(math::fma(root_eps, root_eps, read_at(variance, channel)))};
  }

  SPOOL_DEVICE void update(int64_t channel, const Moments<T>& batch) const {
    const T unbiased = batch.squares / (batch.count - 1) / batch.unit / batch.unit;
    write_at(mean, channel, math::Lerp{}(read_at(mean, channel), batch.mean / batch.unit, momentum));
    write_at(variance, channel, math::Lerp{}(read_at(variance, channel), unbiased, momentum));
  }
};

template <class T>
SPOOL_KERNEL moments_kernel(SPOOL_SHARED_ARGUMENT Channels<T> c, T root_eps, Moments<T>* by_segment) {
  for (int64_t block = blockIdx.x; block < c.tiles.teams.blocks; block += gridDim.x) {
    Row<T, 1> row(c.tiles, block, c.inputs);
    const Moments<T> moments = moments_of(c.tiles.teams, row, root_eps);
    if (row.is_leader()) by_segment[c.segment_of(row.task)] = moments;
  }
}

template <class T>
SPOOL_KERNEL normalise_kernel(SPOOL_SHARED_ARGUMENT Channels<T> c, Operand<T> bias,
                              SPOOL_SHARED_ARGUMENT Running<T> running, const Moments<T>* by_segment) {
  for (int64_t block = blockIdx.x; block < c.tiles.teams.blocks; block += gridDim.x) {
    Row<T, 1> row(c.tiles, block, c.inputs);
    const int64_t channel = row.task.row;
    const bool keeps = row.is_leader() && row.task.segment == 0;
    Standardiser<T> z;
    if (c.is_training) {
      const Moments<T> batch = c.join(by_segment, channel, [](Moments<T> a, Moments<T> b) { return a + b; });
      z = batch.standardiser(running.root_eps);
      if (keeps) running.update(channel, batch);
    } else {
      z = running.standardiser(channel);
    }
    if (keeps) c.kept[channel] = z;
    const T weight = read_at(c.weight, channel);
    const T shift = read_at(bias, channel);
    row.write(c.output, [&](T x, T, int) { return math::fma(z(x), weight, shift); });
  }
}

/// Of g z and of g, which are the gradients of the weight and the bias.
template <class T>
using SeedSums = Several<T, 2>;

template <class T>
SPOOL_WIDE_KERNEL seed_sums_kernel(SPOOL_SHARED_ARGUMENT Channels<T> c, SeedSums<T>* by_segment) {
  for (int64_t block = blockIdx.x; block < c.tiles.teams.blocks; block += gridDim.x) {
    Row<T, 2> row(c.tiles, block, c.inputs);
    const Standardiser<T> z = c.kept[row.task.row];
    SeedSums<T> sums{};
    row.for_each_tile([&](Share /*share*/, const Held<T>& x, const Held<T>& g) {
      SeedSums<T> part{};
#pragma unroll
      for (int i = 0; i < kHeld<T>; ++i)
        part = AddEach{}(part, SeedSums<T>{math::chain(g.values[i], z(x.values[i])), g.values[i]});
      sums = AddEach{}(sums, part);
    });
    sums = c.tiles.teams.reduce(sums, AddEach{});
    if (row.is_leader()) by_segment[c.segment_of(row.task)] = sums;
  }
}

template <class T>
SPOOL_WIDE_KERNEL batch_norm_grad_kernel(SPOOL_SHARED_ARGUMENT Channels<T> c, Operand<T> by_weight, Operand<T> by_bias,
                                         const SeedSums<T>* by_segment) {
  for (int64_t block = blockIdx.x; block < c.tiles.teams.blocks; block += gridDim.x) {
    Row<T, 2> row(c.tiles, block, c.inputs);
    const int64_t channel = row.task.row;
    const SeedSums<T> sums = c.join(by_segment, channel, AddEach{});
    if (row.is_leader() && row.task.segment == 0) {
      write_at(by_weight, channel, sums.values[0]);
      write_at(by_bias, channel, sums.values[1]);
    }
    const Standardiser<T> z = c.kept[channel];
    const T weight = read_at(c.weight, channel);
    const auto count = static_cast<T>(c.tiles.teams.length);
    const T tilt = c.is_training ? math::chain(sums.values[0] / count, weight) : 0;
    const T level = c.is_training ? math::chain(sums.values[1] / count, weight) : 0;
    row.write(c.output, [&](T x, T g, int) { return z.gradient(z(x), math::chain(g, weight), level, tilt); });
  }
}

template <class T>
void batch_norm(const KernelCall& call) {
  Work work(call);
  const Channels<T> c(call, *call.outputs[1], nullptr);
  const Teams& teams = c.tiles.teams;
  const Running<T> running{optional_operand<T>(call.inputs[3]), optional_operand<T>(call.inputs[4]),
                           static_cast<T>(call.attributes.as<Normalising>().momentum),
                           static_cast<T>(std::sqrt(call.attributes.as<Normalising>().eps))};
  auto* const by_segment = c.is_training ? work.scratch<Moments<T>>(teams.rows * teams.segments) : nullptr;
  if (c.is_training) launch_blocks(work, moments_kernel<T>, teams.blocks, c, running.root_eps, by_segment);
  launch_blocks(work, normalise_kernel<T>, teams.blocks, c, optional_operand<T>(call.inputs[2]), running, by_segment);
}

template <class T>
void batch_norm_grad(const KernelCall& call) {
  Work work(call);
  const Channels<T> c(call, *call.inputs[2], call.inputs[3]);
  const Teams& teams = c.tiles.teams;
  auto* const by_segment = work.scratch<SeedSums<T>>(teams.rows * teams.segments);
  launch_blocks(work, seed_sums_kernel<T>, teams.blocks, c, by_segment);
  launch_blocks(work, batch_norm_grad_kernel<T>, teams.blocks, c, Operand<T>(call.outputs[1]),
                Operand<T>(call.outputs[2]), by_segment);
}

template <class T>
void add_for(KernelTable& table) {
  table.add(KernelId::kBatchNorm, kDtypeOf<T>, batch_norm<T>);
  table.add(KernelId::kBatchNormGrad, kDtypeOf<T>, batch_norm_grad<T>);
}

}  // namespace

bool suits_batch_norm(const Shape& shape) { return checked_numel("batch_norm", shape) / shape[1] <= kLongestRow; }

void add_batch_norm_kernels(KernelTable& table) {
  add_for<float>(table);
  add_for<double>(table);
}

}  // namespace spool::detail::gpu
