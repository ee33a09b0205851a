// Attention, a block of queries at a time. The weights never leave the cache, and the gradient computes them again.
#include <spool/backends/cpu/kernels/gemm.h>
#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/vector_products.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/core/memory.h>

namespace spool::detail::cpu {
namespace {

constexpr int64_t kQueriesAtOnce = 8 * kGemmRows;
// For so few queries it does not pay to transpose the keys, or to pack them.
constexpr int64_t kFewToTurn = 11;
constexpr int64_t kFewToPack = 3;
constexpr int64_t kKeysAtOnce = 64;  // each of those queries meets them while they are in the cache

/// One matrix of a stack, whose leading axes are those of `stack`.
template <class T>
Rows<T> matrix_of(const View* view, const Shape& stack, int64_t index) {
  const int64_t rank = stack.rank();
  T* data = elements_of<T>(view);
  for (int64_t axis = rank - 3; axis >= 0; index /= stack[axis--])
    data += index % stack[axis] * broadcast_stride(*view, axis, rank);
  return {data, broadcast_stride(*view, rank - 2, rank)};
}

/// One thread's work on a series of heads.
template <class T>
struct Attention {
  Views in;  // query, key, value, and perhaps a mask
  bool is_causal;
  T scale;
  const Shape& stack = in[0]->sizes;
  int64_t queries = stack[stack.rank() - 2];
  int64_t keys = in[1]->sizes[stack.rank() - 2];
  int64_t key_size = stack.back();
  int64_t value_size = in[2]->sizes.back();
  int64_t pitch = round_up(keys, 16);
  bool turns = queries > kFewToTurn;
  Scratch<T> turned_keys{turns ? key_size * pitch : 0};
  Scratch<T> weights{std::min(queries, kQueriesAtOnce) * pitch};

  Attention(Views inputs, const Attributes& attributes)
      : in(inputs),
        is_causal(attributes.as<Attending>().is_causal),
        scale(static_cast<T>(attributes.as<Attending>().scale)) {}

  Rows<T> rows(const View* view, int64_t head, int64_t first = 0) const {
    const Rows<T> whole = matrix_of<T>(view, stack, head);
    return {whole[first], whole.pitch};
  }

  void turn(T* to, const View* view, int64_t head) const {
    if (!turns) return;
    const Rows<T> from = rows(view, head);
    copy_grid(dense_grid(to, pitch), dense_grid(from.data, from.pitch).transposed(), view->sizes.back(), keys);
  }

  /// c = a b^T, for the keys or values b. `turned` is what `turn` made of them.
  void match(const GemmSizes& sizes, Rows<T> a, Rows<T> b, const T* turned, Rows<T> c) const {
    if (turns) return gemm<T>(sizes, a, {turned, pitch}, c);
    std::fill_n(c.data, sizes.m * c.pitch, T{});
    for (int64_t j = 0; j < sizes.n; j += kKeysAtOnce) {
      for (int64_t i = 0; i < sizes.m; ++i)
        add_dot_products(c[i] + j, b[j], b.pitch, std::min(kKeysAtOnce, sizes.n - j), a[i], sizes.k);
    }
  }

  /// c = a b, for the keys or values b.
  void blend(const GemmSizes& sizes, Rows<T> a, Rows<T> b, Rows<T> c) const {
    if (queries > kFewToPack) return gemm<T>(sizes, a, b, c);
    const Scratch<T> part(sizes.n);  // a long sum loses less in parts
    std::fill_n(c.data, sizes.m * sizes.n, T{});
    for (int64_t p = 0; p < sizes.k; p += 2 * kKeysAtOnce) {
      for (int64_t i = 0; i < sizes.m; ++i) {
        std::fill_n(part.data(), sizes.n, T{});
        add_weighted_rows(part.data(), b[p], b.pitch, std::min(2 * kKeysAtOnce, sizes.k - p), a[i] + p, sizes.n);
        std::transform(c[i], c[i] + sizes.n, part.data(), c[i], std::plus());
      }
    }
  }

  /// Calls `use(first query, queries, keys that they see)` with the weights of each block in place.
  template <class Use>
  void for_each_block(int64_t head, const Use& use) const {
    turn(turned_keys.data(), in[1], head);
    for (int64_t first = 0; first < queries; first += kQueriesAtOnce) {
      const int64_t count = std::min(kQueriesAtOnce, queries - first);
      const int64_t seen = is_causal ? std::min(keys, first + count) : keys;
      match({count, seen, key_size}, rows(in[0], head, first), rows(in[1], head), turned_keys.data(),
            {weights.data(), pitch});
      const Rows<T> mask = in.size() > 3 ? rows(in[3], head, first) : Rows<T>{};
      for (int64_t i = 0; i < count; ++i) {
        T* row = &weights[i * pitch];
        const int64_t length = is_causal ? std::min(seen, first + i + 1) : seen;
        for_each_lane<T>(0, length, [&](int64_t j, auto some) {
          const LaneOf<T> score = load<LaneOf<T>>(row + j) * scale;
          store(row + j, mask.data != nullptr ? score + load_some(mask[i] + j, some) : score);
        });
        softmax_row(AlongRow<T>{length}, row, row, true);
        std::fill(row + length, row + seen, T{});
      }
      use(first, count, seen);
    }
  }
};

Partition heads_of(const View& query, const View& key) {
  const int64_t last = query.sizes.rank() - 1;
  const int64_t queries = query.sizes[last - 1];
  return {query.numel / (queries * query.sizes[last]), queries * key.sizes[last - 1] * (query.sizes[last] / 8 + 2), 1,
          64};
}

template <class T>
void attend(const KernelCall& call) {
  parallel_for(heads_of(*call.inputs[0], *call.inputs[1]), [&](int64_t begin, int64_t end) {
    const Attention<T> a(call.inputs, call.attributes);
    for (int64_t head = begin; head < end; ++head) {
      a.for_each_block(head, [&](int64_t first, int64_t count, int64_t seen) {
        a.blend({count, a.value_size, seen}, {a.weights.data(), a.pitch}, a.rows(a.in[2], head),
                a.rows(call.outputs[0], head, first));
      });
    }
  });
}

template <class T>
void attend_grad(const KernelCall& call) {
  parallel_for(heads_of(*call.inputs[1], *call.inputs[2]), [&](int64_t begin, int64_t end) {
    const Attention<T> a(call.inputs.subspan(1), call.attributes);
    const Scratch<T> turned_values(a.turns ? a.value_size * a.pitch : 0);
    const Scratch<T> block(std::min(a.queries, kQueriesAtOnce) * a.pitch);
    const Rows<T> weights{a.weights.data(), a.pitch};
    const Rows<T> slopes{block.data(), a.pitch};
    for (int64_t head = begin; head < end; ++head) {
      const Rows<T> by_key = a.rows(call.outputs[1], head);
      const Rows<T> by_value = a.rows(call.outputs[2], head);
      if (a.is_causal) {  // else the first block reaches them all
        std::fill_n(by_key.data, a.keys * a.key_size, T{});
        std::fill_n(by_value.data, a.keys * a.value_size, T{});
      }
      a.turn(turned_values.data(), a.in[2], head);
      a.for_each_block(head, [&](int64_t first, int64_t count, int64_t seen) {
        const Rows<T> g = a.rows(call.inputs[0], head, first);
        gemm<T>({seen, a.value_size, count}, weights.transposed(), g, by_value, first > 0 ? by_value : Rows<T>{});
        a.match({count, seen, a.value_size}, g, a.rows(a.in[2], head), turned_values.data(), slopes);
        for (int64_t i = 0; i < count; ++i)
          softmax_grad_row(AlongRow<T>{seen}, slopes[i], weights[i], slopes[i], a.scale);
        a.blend({count, a.key_size, seen}, slopes, a.rows(a.in[1], head), a.rows(call.outputs[0], head, first));
        gemm<T>({seen, a.key_size, count}, slopes.transposed(), a.rows(a.in[0], head, first), by_key,
                first > 0 ? by_key : Rows<T>{});
      });
    }
  });
}

}  // namespace

void add_attention_kernels(KernelTable& table) {
  table.add_exactly(KernelId::kAttention, kFloat32, attend<float>);
  table.add_exactly(KernelId::kAttention, kFloat64, attend<double>);
  table.add_exactly(KernelId::kAttentionGrad, kFloat32, attend_grad<float>);
  table.add_exactly(KernelId::kAttentionGrad, kFloat64, attend_grad<double>);
}

}  // namespace spool::detail::cpu
