// Attention in 16 bits on the tensor cores, with no matrix of scores in memory (Dao, "FlashAttention-2", 2023).
//
// Each warp keeps some rows in its registers while tiles of the other side stream through shared memory: it has
// queries in the forward kernel and in the kernel for their gradient, and keys in the kernel for the other two
// gradients. So every sum belongs to one warp, which adds it up in a fixed order.
//
// With P the softmax of the scores S, and g the gradient of the result, the slope by P is D = g value', and the slope
// by S is P (D - the mean of D under P).
#include <spool/backends/cuda/dense.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/layout.h>
#include <spool/backends/cuda/kernels/tensor_cores.h>

#include <atomic>
#include <cfloat>
#include <numbers>

namespace spool::detail::gpu {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kLargestHead = 128;
constexpr float kLog2e = std::numbers::log2e_v<float>;

/// For heads of up to `Size` elements: the most that the registers, and 48 KB of shared memory, have room for.
template <int Size>
constexpr int kTileRows = 4096 / Size;
template <int Size>
constexpr int kForwardStrips = kLargestHead / Size;

enum Input { kQuery, kKey, kValue, kMask, kSeed, kInputs };

/// What the kernel for the keys needs to know of each query. The top score and the total are kept apart because
/// their log-sum-exp would lose the total beside a large score, such as a mask of -1e9 gives.
struct alignas(16) QueryStatistics {
  float top, log2_total, mean_slope;
};

struct Job {
  Layout<kInputs> heads;
  std::byte* inputs[kInputs];
  int64_t pitches[kInputs];
  uint16_t* outputs[3];
  QueryStatistics* statistics;
  int head_count, heads_at_once;
  int queries, keys, key_size, value_size;
  bool is_causal;
  float scale;
};

/// A block's share of the work: the `rank`-th longest stretch of rows of one head.
struct BlockShare {
  const Job& job;
  int head, rank;
  Offsets<kInputs> offsets;

  /// The longest go first, so that the grid ends on short ones. But that is among a few heads at a time, whose tiles
  /// then stay in the L2 cache.
  SPOOL_DEVICE BlockShare(const Job& whole, int item, int stretches) : job(whole) {
    const int first_head = item / stretches / job.heads_at_once * job.heads_at_once;
    const int count = min(job.heads_at_once, job.head_count - first_head);
    const int within = item - first_head * stretches;
    head = first_head + within % count;
    rank = within / count;
    offsets = job.heads(head);
  }

  SPOOL_DEVICE int rows_of(Input input) const { return input == kKey || input == kValue ? job.keys : job.queries; }
  SPOOL_DEVICE int columns_of(Input input) const { return input <= kKey ? job.key_size : job.value_size; }

  SPOOL_DEVICE Matrix input(Input which) const {
    return {reinterpret_cast<uint16_t*>(job.inputs[which] + offsets.of[which]), rows_of(which), columns_of(which),
            static_cast<int>(job.pitches[which])};
  }

  /// The k-th output, which is dense, with the shape of that input.
  SPOOL_DEVICE Matrix output(int k, Input like) const {
    return {job.outputs[k] + int64_t{head} * rows_of(like) * columns_of(like), rows_of(like), columns_of(like),
            columns_of(like)};
  }

  SPOOL_DEVICE QueryStatistics* statistics(int query) const {
    return job.statistics + int64_t{head} * job.queries + query;
  }

  /// Turns products into scores, with -inf for what is hidden. The rows are queries, or else keys. Returns whether
  /// any can be hidden.
  template <bool RowsAreQueries, int Strips, int Columns>
  SPOOL_DEVICE bool score(Sums<Strips, Columns>& products, int first_query, int first_key) const {
    products.for_each([&](float& value, int, int) { value *= job.scale; });
    const int end_of_queries = first_query + (RowsAreQueries ? Strips * kStrip : Columns);
    const int end_of_keys = first_key + (RowsAreQueries ? Columns : Strips * kStrip);
    const bool has_mask = job.inputs[kMask] != nullptr;
    if (!has_mask && end_of_queries <= job.queries &&
        end_of_keys <= (job.is_causal ? min(first_query + 1, job.keys) : job.keys))
      return false;

    const auto for_each_pair = [&](const auto& visit) {
      products.for_each([&](float& value, int i, int j) {
        visit(value, first_query + (RowsAreQueries ? own_row(i) : own_column(j)),
              first_key + (RowsAreQueries ? own_column(j) : own_row(i)));
      });
    };
    if (has_mask) {
      const auto* mask = reinterpret_cast<const float*>(job.inputs[kMask] + offsets.of[kMask]);
      for_each_pair([&](float& value, int query, int key) {
        if (query < job.queries && key < job.keys) value += mask[query * job.pitches[kMask] + key];
      });
    }
    for_each_pair([&](float& value, int query, int key) {
      if (query >= job.queries || key >= job.keys || (job.is_causal && key > query)) value = -INFINITY;
    });
    return true;
  }
};

SPOOL_DEVICE int warp_in_block() { return static_cast<int>(threadIdx.x / kWarp); }
SPOOL_DEVICE int stretches_of(int rows, int strips) { return (rows - 1) / (kWarps * strips * kStrip) + 1; }

SPOOL_DEVICE float sum_across_quad(float value) {
  return across_quad(value, [](float a, float b) { return a + b; });
}

/// Good to 2 ulps, and exactly 1 at 0.
SPOOL_DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The softmax of a row that comes a tile at a time (Milakov and Gimelshein, "Online normalizer calculation for
/// softmax", 2018).
struct RunningSoftmax {
  float top = -FLT_MAX;  // finite, so that a row that is hidden so far has weights of 0
  float own_total = 0;   // over this lane's columns

  /// Turns scores into weights, exp(score - top). Returns the factor that earlier weights need for the new top.
  template <int Count>
  SPOOL_DEVICE float weigh(float (&scores)[Count]) {
    float new_top = top;
#pragma unroll
    for (const float score : scores) new_top = fmaxf(new_top, score);
    new_top = across_quad(new_top, [](float a, float b) { return fmaxf(a, b); });
    const float correction = quick_exp2((top - new_top) * kLog2e);
    top = new_top;
    own_total *= correction;
#pragma unroll
    for (float& score : scores) {
      score = quick_exp2((score - top) * kLog2e);
      own_total += score;
    }
    return correction;
  }

  /// 1 for a query that sees nothing, whose sums are all 0. Else it is at least 1, the weight of the top score.
  SPOOL_DEVICE float total() const {
    const float sum = sum_across_quad(own_total);
    return sum == 0 ? 1 : sum;
  }
};

/// Calls `use(stage, first row)` for each tile of rows from `begin` to `end`. Meanwhile `load(stage, first row)` has
/// started to fill the other stage with the next.
template <int Rows, class Stage, class Load, class Use>
SPOOL_DEVICE void stream_tiles(Stage (&stages)[2], int begin, int end, const Load& load, const Use& use) {
  __syncthreads();  // a warp may still be reading the tiles of the block's last share
  if (begin < end) load(stages[0], begin);
#pragma unroll 1
  for (int first = begin, turn = 0; first < end; first += Rows, turn ^= 1) {
    finish_copies();
    if (first + Rows < end) load(stages[turn ^ 1], first + Rows);
    use(stages[turn], first);
  }
}

/// For a block that has a stretch of queries, `Strips` to each warp.
template <int Size, int Strips>
struct QueryShare : BlockShare {
  static constexpr int kRows = kTileRows<Size>;
  static constexpr int kQueries = kWarps * Strips * kStrip;

  struct Stage {
    Tile<kRows, Size> key, value;
  };

  int first_of_block;
  int first_query = first_of_block + warp_in_block() * Strips * kStrip;

  SPOOL_DEVICE QueryShare(const Job& whole, int item, int stretches)
      : BlockShare(whole, item, stretches), first_of_block((stretches - 1 - rank) * kQueries) {}

  /// Calls `use(stage, first key)` for each tile that this warp's queries can see.
  template <class Use>
  SPOOL_DEVICE void for_each_tile(Stage (&stages)[2], const Use& use) const {
    const auto load = [&](Stage& stage, int first_key) {
      stage.key.template start_loading<kThreads>(input(kKey), first_key);
      stage.value.template start_loading<kThreads>(input(kValue), first_key);
    };
    const int end = job.is_causal ? min(job.keys, first_of_block + kQueries) : job.keys;
    stream_tiles<kRows>(stages, 0, end, load, [&](const Stage& stage, int first_key) {
      if (first_query < job.queries && (!job.is_causal || first_key < first_query + Strips * kStrip))
        use(stage, first_key);
    });
  }
};

template <class H, int Size>
__global__ __launch_bounds__(kThreads, 2) void attention_kernel(SPOOL_SHARED_ARGUMENT Job job) {
  constexpr int kStrips = kForwardStrips<Size>;
  using Queries = QueryShare<Size, kStrips>;
  __shared__ typename Queries::Stage stages[2];
  const int stretches = stretches_of(job.queries, kStrips);
  for (int item = blockIdx.x; item < job.head_count * stretches; item += gridDim.x) {
    const Queries share(job, item, stretches);
    const Factor<H, kStrips, Size> query(share.input(kQuery), share.first_query);
    Sums<kStrips, Size> result;
    RunningSoftmax rows[2 * kStrips];
    share.for_each_tile(stages, [&](const auto& stage, int first_key) {
      auto weights = times_transposed(query, stage.key);
      share.template score<true>(weights, share.first_query, first_key);
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i) {
        const float correction = rows[i].weigh(weights.values[i]);
#pragma unroll
        for (float& sum : result.values[i]) sum *= correction;
      }
      add_product(result, Factor<H, kStrips, Queries::kRows>(weights), stage.value);
    });
#pragma unroll
    for (int i = 0; i < 2 * kStrips; ++i)
      result.template store<H>(share.output(0, kSeed), share.first_query, i, 1 / rows[i].total());
  }
}

/// A query's gradient is the covariance of D and the keys under P. It is summed about the mean of D so far, and moved
/// as that mean moves (Chan, Golub and LeVeque, 1979). FlashAttention takes the mean from the result instead, whose
/// rounding to 16 bits can be larger than the differences from the mean. The covariance is kept divided by the total of
/// the weights so far: else a large slope of an unlikely key would overflow float16.
template <class H, int Size>
__global__ __launch_bounds__(kThreads, 2) void query_gradient_kernel(SPOOL_SHARED_ARGUMENT Job job) {
  using Queries = QueryShare<Size, 1>;
  __shared__ typename Queries::Stage stages[2];
  const int stretches = stretches_of(job.queries, 1);
  for (int item = blockIdx.x; item < job.head_count * stretches; item += gridDim.x) {
    const Queries share(job, item, stretches);
    const Factor<H, 1, Size> query(share.input(kQuery), share.first_query);
    const Factor<H, 1, Size> seed(share.input(kSeed), share.first_query);
    // Two strips, so that the keys are loaded once for both: the covariance, and below it the weighted sum of keys.
    Sums<2, Size> sums;
    RunningSoftmax rows[2];
    float own_slopes[2] = {};  // weighted, and summed over this lane's columns
    float means[2] = {};
    float totals[2] = {};
    share.for_each_tile(stages, [&](const auto& stage, int first_key) {
      auto weights = times_transposed(query, stage.key);
      auto slopes = times_transposed(seed, stage.value);
      // A hidden key counts for nothing, even if its slope overflowed.
      const bool hides = share.template score<true>(weights, share.first_query, first_key);
      const float corrections[2] = {rows[0].weigh(weights.values[0]), rows[1].weigh(weights.values[1])};
      if (hides) slopes.for_each([&](float& slope, int i, int j) { slope = weights[i][j] == 0 ? 0 : slope; });

      Sums<2, Queries::kRows> factors;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        own_slopes[i] *= corrections[i];
#pragma unroll
        for (int j = 0; j < factors.kOwnColumns; ++j) own_slopes[i] = fmaf(weights[i][j], slopes[i][j], own_slopes[i]);
        const float total = rows[i].total();
        const float mean = __fdividef(sum_across_quad(own_slopes[i]), total);
        const float share_of_one = __fdividef(1, total);
        const float earlier_share = totals[i] * corrections[i] * share_of_one;
        const float shift = (means[i] - mean) * share_of_one;
#pragma unroll
        for (int j = 0; j < sums.kOwnColumns; ++j) {
          sums[2 + i][j] *= corrections[i];
          sums[i][j] = fmaf(shift, sums[2 + i][j], sums[i][j] * earlier_share);
        }
        means[i] = mean;
        totals[i] = total;
#pragma unroll
        for (int j = 0; j < factors.kOwnColumns; ++j) {
          factors[i][j] = weights[i][j] * share_of_one * (slopes[i][j] - mean);
          factors[2 + i][j] = weights[i][j];
        }
      }
      add_product(sums, Factor<H, 2, Queries::kRows>(factors), stage.key);
    });
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float total = rows[i].total();
      sums.template store<H>(share.output(0, kQuery), share.first_query, i, job.scale);
      if (const int row = share.first_query + own_row(i); row < job.queries && own_column(0) == 0)
        *share.statistics(row) = {rows[i].top, log2f(total), means[i]};
    }
  }
}

/// The rows are keys here, so P and D are transposed.
template <class H, int Size>
__global__ __launch_bounds__(kThreads, 2) void key_value_gradient_kernel(SPOOL_SHARED_ARGUMENT Job job) {
  constexpr int kRows = kTileRows<Size>;
  struct Stage {
    Tile<kRows, Size> query, seed;
    QueryStatistics statistics[kRows];
  };
  __shared__ Stage stages[2];
  const int stretches = stretches_of(job.keys, 1);
  for (int item = blockIdx.x; item < job.head_count * stretches; item += gridDim.x) {
    const BlockShare share(job, item, stretches);
    const int first_of_block = share.rank * kWarps * kStrip;
    const int first_key = first_of_block + warp_in_block() * kStrip;
    const Factor<H, 1, Size> key(share.input(kKey), first_key);
    const Factor<H, 1, Size> value(share.input(kValue), first_key);
    Sums<1, Size> by_key, by_value;

    const auto load = [&](Stage& stage, int first_query) {
      stage.query.template start_loading<kThreads>(share.input(kQuery), first_query);
      stage.seed.template start_loading<kThreads>(share.input(kSeed), first_query);
      if (const int row = threadIdx.x; row < kRows) {
        const bool exists = first_query + row < job.queries;
        start_copy(&stage.statistics[row], share.statistics(exists ? first_query + row : 0), exists);
      }
    };
    stream_tiles<kRows>(
        stages, job.is_causal ? first_of_block : 0, job.queries, load, [&](const Stage& stage, int first_query) {
          auto weights = times_transposed(key, stage.query);
          auto slopes = times_transposed(value, stage.seed);
          const bool hides = share.template score<false>(weights, first_query, first_key);
          weights.for_each([&](float& weight, int i, int j) {
            const QueryStatistics of_query = stage.statistics[own_column(j)];
            weight = quick_exp2(fmaf(weight - of_query.top, kLog2e, -of_query.log2_total));
            slopes[i][j] = weight * (slopes[i][j] - of_query.mean_slope);
          });
          if (hides) slopes.for_each([&](float& slope, int i, int j) { slope = weights[i][j] == 0 ? 0 : slope; });
          add_product(by_value, Factor<H, 1, kRows>(weights), stage.seed);
          add_product(by_key, Factor<H, 1, kRows>(slopes), stage.query);
        });
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      by_key.template store<H>(share.output(1, kKey), first_key, i, job.scale);
      by_value.template store<H>(share.output(2, kValue), first_key, i, 1);
    }
  }
}

int64_t rows_of(const View& view) { return view.sizes[view.sizes.rank() - 2]; }

/// The view itself if every row starts where a load of 16 bytes may, and else a copy.
View with_aligned_rows(Work& work, const View& view) {
  bool is_aligned = is_load_aligned(view.data);
  for (int64_t axis = 0; axis + 1 < view.sizes.rank(); ++axis) {
    const int64_t stride = broadcast_stride(view, axis, view.sizes.rank());
    is_aligned = is_aligned && stride * element_size(view.dtype) % kLoadAlignment == 0;
  }
  const int64_t pitch = view.strides[view.sizes.rank() - 2];
  return is_aligned && std::abs(pitch) <= INT32_MAX ? view : dense_copy(work, view);
}

/// `in` is the query, the key, the value and perhaps a mask. The seed is null for the forward kernel.
Job make_job(Work& work, const KernelCall& call, Views in, const View* seed) {
  constexpr int64_t kCachedBytes = 16 << 20;
  const View query = with_aligned_rows(work, *in[0]);
  const View key = with_aligned_rows(work, *in[1]);
  const View value = with_aligned_rows(work, *in[2]);
  const View g = seed != nullptr ? with_aligned_rows(work, *seed) : View();
  const std::array<const View*, kInputs> views{&query, &key, &value, in.size() > 3 ? in[3] : nullptr,
                                               seed != nullptr ? &g : nullptr};
  const int64_t rank = query.sizes.rank();
  const Walk heads = walk_of(views, query.sizes, (AxisMask{1} << (rank - 2)) - 1);
  const int64_t bytes_of_head =
      std::max(rows_of(query), rows_of(key)) * (key.sizes.back() + value.sizes.back()) * element_size(key.dtype);
  const int64_t groups = divide_up(heads.count(), std::max<int64_t>(kCachedBytes / bytes_of_head, 1));
  Job job{.heads = Layout<kInputs>(heads),
          .inputs = {},
          .pitches = {},
          .outputs = {},
          .statistics = seed != nullptr ? work.scratch<QueryStatistics>(heads.count() * rows_of(query)) : nullptr,
          .head_count = static_cast<int>(heads.count()),
          .heads_at_once = static_cast<int>(divide_up(heads.count(), groups)),
          .queries = static_cast<int>(rows_of(query)),
          .keys = static_cast<int>(rows_of(key)),
          .key_size = static_cast<int>(key.sizes.back()),
          .value_size = static_cast<int>(value.sizes.back()),
          .is_causal = call.attributes.as<Attending>().is_causal,
          .scale = static_cast<float>(call.attributes.as<Attending>().scale)};
  for (size_t k = 0; k < views.size(); ++k) {
    if (views[k] == nullptr) continue;
    job.inputs[k] = views[k]->data;
    job.pitches[k] = broadcast_stride(*views[k], rank - 2, rank);
  }
  for (size_t k = 0; k < call.outputs.size(); ++k) job.outputs[k] = reinterpret_cast<uint16_t*>(call.outputs[k]->data);
  return job;
}

/// With a block for each stretch of `rows`.
void launch_shares(const Work& work, void (*kernel)(Job), const Job& job, int rows, int strips) {
  const int64_t shares = job.head_count * divide_up(int64_t{rows}, int64_t{kWarps * strips * kStrip});
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(std::min<int64_t>(shares, work.queue().most_blocks)));
  config.blockDim = dim3(kThreads);
  config.stream = work.queue().stream;
  check(cudaLaunchKernelEx(&config, kernel, job), "launching a kernel", work.op());
}

template <class H, int Size>
void launch_kernels(const Work& work, const Job& job) {
  if (job.inputs[kSeed] == nullptr)
    return launch_shares(work, attention_kernel<H, Size>, job, job.queries, kForwardStrips<Size>);
  launch_shares(work, query_gradient_kernel<H, Size>, job, job.queries, 1);
  launch_shares(work, key_value_gradient_kernel<H, Size>, job, job.keys, 1);
}

template <class H, bool IsGradient>
void attend(const KernelCall& call) {
  Work work(call);
  const Job job = make_job(work, call, call.inputs.subspan(IsGradient ? 1 : 0), IsGradient ? call.inputs[0] : nullptr);
  std::max(job.key_size, job.value_size) <= 64 ? launch_kernels<H, 64>(work, job)
                                               : launch_kernels<H, kLargestHead>(work, job);
}

/// It is the code that counts, not the GPU: a new one may be running what was compiled for an old one.
bool has_tensor_core_code(Device device) {
  static constinit std::array<std::atomic<int>, INT8_MAX + 1> versions{};
  std::atomic<int>& version = versions[device.index()];
  if (version == 0) {
    const DeviceScope scope(device);
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, attention_kernel<__half, 64>), "looking up a kernel", "attention");
    version = attributes.ptxVersion;
  }
  return version >= 80;
}

}  // namespace

bool suits_attention(KernelId id, const KernelCall& call) {
  const Views in = call.inputs.subspan(id == KernelId::kAttentionGrad ? 1 : 0);
  const auto fits = [](const View* view) {
    const int64_t size = view->sizes.back();
    return size % 8 == 0 && size <= kLargestHead && view->numel / size <= 1 << 30;
  };
  return std::ranges::all_of(in.first(3), fits) && has_tensor_core_code(in[0]->device);
}

void add_attention_kernels(KernelTable& table) {
  table.add_exactly(KernelId::kAttention, kFloat16, attend<__half, false>);
  table.add_exactly(KernelId::kAttention, kBFloat16, attend<__nv_bfloat16, false>);
  table.add_exactly(KernelId::kAttentionGrad, kFloat16, attend<__half, true>);
  table.add_exactly(KernelId::kAttentionGrad, kBFloat16, attend<__nv_bfloat16, true>);
}

}  // namespace spool::detail::gpu
