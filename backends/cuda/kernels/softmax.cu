// softmax, log_softmax and their gradients along any one axis, in one launch each.
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/softmax_rows.h>

namespace spool::detail::gpu {
namespace {

template <class T>
struct SoftmaxRows {
  RowTiles<T> tiles;
  Operand<T> output, inputs[2];
  bool is_log;

  SoftmaxRows(const KernelCall& call, bool is_logarithm)
      : tiles(call.inputs[0]->sizes, call.attributes.as<OverAxes>().axes, Teams::kWholeRows,
              {call.outputs[0], call.inputs[0], call.inputs.back()}),
        output(call.outputs[0]),
        inputs{Operand<T>(call.inputs[0]), Operand<T>(call.inputs.back())},
        is_log(is_logarithm) {}
};

template <class T, bool IsRough>
SPOOL_KERNEL softmax_kernel(SPOOL_SHARED_ARGUMENT SoftmaxRows<T> rows) {
  const Teams& teams = rows.tiles.teams;
  for (int64_t block = blockIdx.x; block < teams.blocks; block += gridDim.x) {
    Row<T, 1> row(rows.tiles, block, rows.inputs, -math::Format<T>::kInfinity);
    const ExpSums<T> sums = exp_sums<IsRough>(teams, row);
    if (rows.is_log) {
      const T log_total = math::log1p(sums.rest);
      row.write(rows.output, [&](T x, T, int) { return math::LogSoftmax{}(x, sums.top, log_total); });
    } else {
      const T scale = math::is_finite(sums.top) ? 1 / (sums.rest + 1) : math::Format<T>::kNan;
      row.write(rows.output, [&](T x, T, int) { return chance_of<T, IsRough>(x - sums.top) * scale; });
    }
  }
}

/// See ops/reduce/softmax.cpp for why the mean is in two parts.
template <class T>
SPOOL_WIDE_KERNEL softmax_grad_kernel(SPOOL_SHARED_ARGUMENT SoftmaxRows<T> rows) {
  for (int64_t block = blockIdx.x; block < rows.tiles.teams.blocks; block += gridDim.x) {
    Row<T, 2> row(rows.tiles, block, rows.inputs);
    const T mean = row.sum([](T y, T g) { return math::product_or_zero(g, y); });
    const T rest = row.sum([&](T y, T g) { return math::product_or_zero(g - mean, y); });
    row.write(rows.output, [&](T y, T g, int) { return math::SoftmaxGrad{}(y, g, mean, rest); });
  }
}

template <class T>
SPOOL_WIDE_KERNEL log_softmax_grad_kernel(SPOOL_SHARED_ARGUMENT SoftmaxRows<T> rows) {
  for (int64_t block = blockIdx.x; block < rows.tiles.teams.blocks; block += gridDim.x) {
    Row<T, 2> row(rows.tiles, block, rows.inputs);
    const T total = row.sum([](T /*y*/, T g) { return g; });
    row.write(rows.output, [&](T y, T g, int) { return math::LogSoftmaxGrad{}(y, g, total); });
  }
}

template <class T>
void launch_rows(void (*kernel)(SoftmaxRows<T>), const KernelCall& call, bool is_log = false) {
  const SoftmaxRows<T> rows(call, is_log);
  launch_blocks(Work(call), kernel, rows.tiles.teams.blocks, rows);
}

template <bool IsLog>
struct Forward {
  template <class T, bool IsRough>
  static void run(const KernelCall& call) {
    launch_rows(softmax_kernel<T, IsRough>, call, IsLog);
  }
};

template <class T>
void add_gradients(KernelTable& table) {
  table.add(KernelId::kRowSoftmaxGrad, kDtypeOf<T>,
            [](const KernelCall& call) { launch_rows(softmax_grad_kernel<T>, call); });
  table.add(KernelId::kRowLogSoftmaxGrad, kDtypeOf<T>,
            [](const KernelCall& call) { launch_rows(log_softmax_grad_kernel<T>, call); });
}

}  // namespace

bool suits_whole_rows(const Shape& shape, AxisMask axes) {
  constexpr int64_t kFewBlocks = 16;
  constexpr int64_t kManyTiles = 64;
  const Teams teams = RowTiles<float>(shape, axes, Teams::kWholeRows, {}).teams;
  return teams.length <= kLongestRow && (teams.blocks > kFewBlocks || teams.tiles < kManyTiles);
}

void add_softmax_kernels(KernelTable& table) {
  add_for_each_precision<Forward<false>>(table, KernelId::kRowSoftmax);
  add_for_each_precision<Forward<true>>(table, KernelId::kRowLogSoftmax);
  add_gradients<float>(table);
  add_gradients<double>(table);
}

}  // namespace spool::detail::gpu
