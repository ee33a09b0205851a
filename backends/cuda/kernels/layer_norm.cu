// layer_norm in one launch. Its gradient takes one for the input, and a fold down the columns for the parameters.
#include <spool/backends/cuda/kernels/fold.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/map.h>
#include <spool/backends/cuda/kernels/moments.h>

namespace spool::detail::gpu {
namespace {

template <class T>
struct NormRows {
  RowTiles<T> tiles;
  Operand<T> output, inputs[2];  // x, and then the bias or the gradient
  Operand<T> weight;
  T root_eps;

  explicit NormRows(const KernelCall& call)
      : tiles(call.inputs[0]->sizes, AxisMask{1} << (call.inputs[0]->sizes.rank() - 1), Teams::kWholeRows,
              {call.outputs[0], call.inputs[0], call.inputs[1], call.inputs[2]}),
        output(call.outputs[0]),
        inputs{Operand<T>(call.inputs[0]), optional_operand<T>(call.inputs[2])},
        weight(optional_operand<T>(call.inputs[1], 1)),
        root_eps(static_cast<T>(std::sqrt(call.attributes.as<Normalising>().eps))) {}

  SPOOL_DEVICE Held<T> parameter(const Operand<T>& operand, Share share) const {
    return RowTiles<T>::values_of(tiles.fetch(operand, 0, share, 0));
  }
};

template <class T>
SPOOL_WIDE_KERNEL layer_norm_kernel(SPOOL_SHARED_ARGUMENT NormRows<T> rows) {
  const Teams& teams = rows.tiles.teams;
  for (int64_t block = blockIdx.x; block < teams.blocks; block += gridDim.x) {
    Row<T, 1> row(rows.tiles, block, rows.inputs);
    const Standardiser<T> z = moments_of(teams, row, rows.root_eps).standardiser(rows.root_eps);
    row.for_each_tile([&](Share share, const Held<T>& x, const Held<T>& /*same*/) {
      const Held<T> weight = rows.parameter(rows.weight, share);
      Held<T> y = rows.parameter(rows.inputs[1], share);
#pragma unroll
      for (int i = 0; i < kHeld<T>; ++i) y.values[i] = math::fma(z(x.values[i]), weight.values[i], y.values[i]);
      rows.tiles.write(rows.output, row.start, share, y);
    });
  }
}

template <class T>
SPOOL_KERNEL_IN(2)
layer_norm_grad_kernel(SPOOL_SHARED_ARGUMENT NormRows<T> rows, Standardiser<T>* found) {
  const Teams& teams = rows.tiles.teams;
  for (int64_t block = blockIdx.x; block < teams.blocks; block += gridDim.x) {
    Row<T, 2> row(rows.tiles, block, rows.inputs);
    const Standardiser<T> z = moments_of(teams, row, rows.root_eps).standardiser(rows.root_eps);
    if (found != nullptr && row.is_leader()) found[row.task.row] = z;
    Several<T, 2> sums{};
    row.for_each_tile([&](Share share, const Held<T>& x, const Held<T>& g) {
      const Held<T> weight = rows.parameter(rows.weight, share);
      Several<T, 2> part{};
#pragma unroll
      for (int i = 0; i < kHeld<T>; ++i) {
        const T dz = math::chain(g.values[i], weight.values[i]);
        part = AddEach{}(part, Several<T, 2>{dz, math::chain(dz, z(x.values[i]))});
      }
      sums = AddEach{}(sums, part);
    });
    sums = teams.reduce(sums, AddEach{});
    const T level = sums.values[0] / static_cast<T>(teams.length);
    const T tilt = sums.values[1] / static_cast<T>(teams.length);
    row.for_each_tile([&](Share share, const Held<T>& x, const Held<T>& g) {
      Held<T> dx = rows.parameter(rows.weight, share);
#pragma unroll
      for (int i = 0; i < kHeld<T>; ++i)
        dx.values[i] = z.gradient(z(x.values[i]), math::chain(g.values[i], dx.values[i]), level, tilt);
      rows.tiles.write(rows.output, row.start, share, dx);
    });
  }
}

/// The gradients of the weight and the bias. To the fold, a pack of columns is a row, and each row of x is a step.
template <class T>
struct ParameterSums {
  static constexpr int kPack = Pack<T>::kSize;
  static constexpr int kBatch = 2;
  using State = Several<T, 2 * kPack>;

  Elements<T> x, g;
  Operand<T> outputs[2];
  const Standardiser<T>* standardisers;
  int64_t width;

  struct Read {
    Packed<T, kPack> x, g;
    Standardiser<T> z;
  };

  SPOOL_DEVICE static State identity() { return {}; }
  SPOOL_DEVICE static State merge(State a, const State& b) { return AddEach{}(a, b); }
  SPOOL_DEVICE int64_t open(int64_t pack) const { return pack * kPack; }
  SPOOL_DEVICE Read read(int64_t column, int64_t row) const {
    const auto count = static_cast<int>(math::min<int64_t>(width - column, kPack));
    const int64_t index = row * width + column;
    return {x.template fetch<kPack>(index, count), g.template fetch<kPack>(index, count), standardisers[row]};
  }
  SPOOL_DEVICE State add(State sums, const Read& read, int64_t /*row*/) const {
    const Several<T, kPack> xs = read.x.values();
    const Several<T, kPack> gs = read.g.values();
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      sums.values[i] += math::chain(gs.values[i], read.z(xs.values[i]));
      sums.values[kPack + i] += gs.values[i];
    }
    return sums;
  }
  SPOOL_DEVICE void finish(int64_t column, const State& sums) const {
#pragma unroll
    for (int k = 0; k < 2 * kPack; ++k) {
      const Operand<T>& output = outputs[k / kPack];
      if (column + k % kPack < width) output.write(offset_in(output, column + k % kPack), sums.values[k]);
    }
  }
};

template <class T>
void layer_norm(const KernelCall& call) {
  const NormRows<T> rows(call);
  launch_blocks(Work(call), layer_norm_kernel<T>, rows.tiles.teams.blocks, rows);
}

template <class T>
void layer_norm_grad(const KernelCall& call) {
  Work work(call);
  const NormRows<T> rows(call);
  const Teams& teams = rows.tiles.teams;
  const bool has_parameters = call.outputs[1] != nullptr || call.outputs[2] != nullptr;
  auto* const found = has_parameters ? work.scratch<Standardiser<T>>(teams.rows) : nullptr;
  launch_blocks(work, layer_norm_grad_kernel<T>, teams.blocks, rows, found);
  if (!has_parameters) return;
  const auto elements = [](const View* view) { return Elements<T>(view, reordered_walk(view, view->sizes, 0)); };
  const ParameterSums<T> sums{elements(call.inputs[0]),
                              elements(call.inputs[2]),
                              {Operand<T>(call.outputs[1]), Operand<T>(call.outputs[2])},
                              found,
                              teams.length};
  fold(work, sums, divide_up(teams.length, Pack<T>::kSize), teams.rows, false);
}

template <class T>
void add_for(KernelTable& table) {
  table.add(KernelId::kLayerNorm, kDtypeOf<T>, layer_norm<T>);
  table.add(KernelId::kLayerNormGrad, kDtypeOf<T>, layer_norm_grad<T>);
}

}  // namespace

void add_layer_norm_kernels(KernelTable& table) {
  add_for<float>(table);
  add_for<double>(table);
}

}  // namespace spool::detail::gpu
