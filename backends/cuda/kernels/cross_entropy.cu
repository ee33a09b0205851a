// Cross entropy of integer labels, with no tensor of log-probabilities. ops/neural/cross_entropy.cpp has the operands.
#include <spool/backends/cuda/kernels/index_check.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/softmax_rows.h>
#include <spool/backends/math/chain_formulas.h>

namespace spool::detail::gpu {
namespace {

/// As spool::Reduction.
enum Reduce : int { kEach, kMean, kTotal };

/// The sums of the losses and of their weights.
using Totals = Several<double, 2>;

template <class T>
struct Classes {
  RowTiles<T> tiles;
  Operand<T> logits, weights;
  const int64_t* labels;
  IndexCheck check;
  T* kept;  // for the gradient: each row's maximum and the logarithm of its sum, and then the divisor of the mean
  Reduce reduce;
  int64_t ignored;
  T smoothing;

  Classes(const Work& work, const KernelCall& call, const View& kept_view, const View* gradient)
      : tiles(call.inputs[0]->sizes, call.attributes.as<Classifying>().axes, Teams::kWholeRows,
              {call.inputs[0], gradient}),
        logits(call.inputs[0]),
        weights(optional_operand<T>(call.inputs[2], 1)),
        labels(reinterpret_cast<const int64_t*>(call.inputs[1]->data)),
        check(work, std::countr_zero(static_cast<uint64_t>(call.attributes.as<Classifying>().axes)),
              tiles.teams.length),
        kept(reinterpret_cast<T*>(kept_view.data)),
        reduce(static_cast<Reduce>(call.attributes.as<Classifying>().reduction)),
        ignored(call.attributes.as<Classifying>().ignored),
        smoothing(static_cast<T>(call.attributes.as<Classifying>().smoothing)) {}

  SPOOL_DEVICE bool counts(int64_t label) const { return label != ignored && check.accepts(label); }
  SPOOL_DEVICE T weight_of(int64_t label) const { return weights.read(offset_in(weights, label)); }
  SPOOL_DEVICE T logit_at(int64_t start, int64_t label) const {
    return logits.read(offset_in(logits, start + tiles.offset_of(static_cast<int>(label))));
  }
  SPOOL_DEVICE T& divisor() const { return kept[2 * tiles.teams.rows]; }
};

/// Writes each row's loss, or else each block's totals.
template <class T, bool IsRough>
SPOOL_KERNEL losses_kernel(SPOOL_SHARED_ARGUMENT Classes<T> c, Operand<T> losses, SPOOL_SHARED_ARGUMENT Teams everyone,
                           Totals* by_block) {
  const Teams& teams = c.tiles.teams;
  Totals totals{};
  for (int64_t block = blockIdx.x; block < teams.blocks; block += gridDim.x) {
    Row<T, 1> row(c.tiles, block, &c.logits, -math::Format<T>::kInfinity);
    const ExpSums<T> sums = exp_sums<IsRough>(teams, row);
    const T share = 1 / static_cast<T>(teams.length);
    const T mean = c.smoothing > 0 ? row.sum([&](T x, T) { return (x - sums.top) * share; }) : 0;
    if (!row.is_leader()) continue;
    const T log_total = math::log1p(sums.rest);
    c.kept[2 * row.task.row] = sums.top;
    c.kept[2 * row.task.row + 1] = log_total;
    T loss = 0;
    if (const int64_t label = c.labels[row.task.row]; c.counts(label)) {
      const T weight = c.weight_of(label);
      loss = -math::chain(weight, math::LogSoftmax{}(c.logit_at(row.start, label), sums.top, log_total));
      if (c.smoothing > 0) loss = (1 - c.smoothing) * loss - c.smoothing * (mean - log_total);
      totals = AddEach{}(totals, Totals{loss, weight});
    }
    if (c.reduce == kEach) losses.write(offset_in(losses, row.task.row), loss);
  }
  if (c.reduce == kEach) return;
  totals = everyone.reduce(totals, AddEach{});
  if (threadIdx.x == 0) by_block[blockIdx.x] = totals;
}

template <class T>
SPOOL_KERNEL total_kernel(SPOOL_SHARED_ARGUMENT Classes<T> c, Operand<T> loss, SPOOL_SHARED_ARGUMENT Teams everyone,
                          const Totals* by_block, int blocks) {
  Totals totals{};
  for (int block = static_cast<int>(threadIdx.x); block < blocks; block += kBlock)
    totals = AddEach{}(totals, by_block[block]);
  totals = everyone.reduce(totals, AddEach{});
  if (threadIdx.x != 0) return;
  const double divisor = c.reduce == kMean ? totals.values[1] : 1;
  c.divisor() = static_cast<T>(divisor);
  loss.write(0, static_cast<T>(totals.values[0] / divisor));
}

/// The gradient of log_softmax, for a seed that is `even` on every class and `picked` more on the label's.
template <class T, bool IsRough>
SPOOL_KERNEL gradient_kernel(SPOOL_SHARED_ARGUMENT Classes<T> c, Operand<T> seeds,
                             SPOOL_SHARED_ARGUMENT Operand<T> dx) {
  const Teams& teams = c.tiles.teams;
  for (int64_t block = blockIdx.x; block < teams.blocks; block += gridDim.x) {
    Row<T, 1> row(c.tiles, block, &c.logits);
    const int64_t at = row.task.row;
    const T top = c.kept[2 * at];
    const T log_total = c.kept[2 * at + 1];
    const int64_t label = c.labels[at];
    T even = 0;
    T total = 0;
    T at_label = 0;
    if (c.counts(label)) {
      const T g =
          -(c.reduce == kEach ? seeds.read(offset_in(seeds, at)) : math::ChainDiv{}(seeds.read(0), c.divisor()));
      const T picked = math::product_or_zero(g, (1 - c.smoothing) * c.weight_of(label));
      const T spread = math::product_or_zero(g, c.smoothing);
      even = spread / static_cast<T>(teams.length);
      total = picked + spread;
      at_label = math::LogSoftmaxGrad{}(math::LogSoftmax{}(c.logit_at(row.start, label), top, log_total), picked + even,
                                        total);
    }
    const int own = label >= 0 && label < teams.length ? static_cast<int>(label) : -1;
    row.write(dx, [&](T x, T, int step) {
      const T other = even - math::chain(total, chance_of<T, IsRough>(math::LogSoftmax{}(x, top, log_total)));
      return step == own ? at_label : other;
    });
  }
}

struct Loss {
  template <class T, bool IsRough>
  static void run(const KernelCall& call) {
    Work work(call);
    const Classes<T> c(work, call, *call.outputs[1], nullptr);
    const Operand<T> loss(call.outputs[0]);
    const auto blocks = static_cast<int>(std::min<int64_t>({c.tiles.teams.blocks, 8192, work.queue().most_blocks}));
    auto* const by_block = work.scratch<Totals>(blocks);
    launch_blocks(work, losses_kernel<T, IsRough>, blocks, c, loss, Teams::whole_block(), by_block);
    if (c.reduce != kEach) launch_blocks(work, total_kernel<T>, 1, c, loss, Teams::whole_block(), by_block, blocks);
  }
};

struct Gradient {
  template <class T, bool IsRough>
  static void run(const KernelCall& call) {
    const Work work(call);
    const Classes<T> c(work, call, *call.inputs[3], call.outputs[0]);
    launch_blocks(work, gradient_kernel<T, IsRough>, c.tiles.teams.blocks, c, Operand<T>(call.inputs[4]),
                  Operand<T>(call.outputs[0]));
  }
};

}  // namespace

void add_cross_entropy_kernels(KernelTable& table) {
  add_for_each_precision<Loss>(table, KernelId::kCrossEntropy);
  add_for_each_precision<Gradient>(table, KernelId::kCrossEntropyGrad);
}

}  // namespace spool::detail::gpu
