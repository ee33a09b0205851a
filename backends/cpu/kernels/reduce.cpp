#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/panels.h>
#include <spool/backends/cpu/kernels/simd.h>
#include <spool/backends/math/reducers.h>
#include <spool/core/memory.h>

#include <numeric>

namespace spool::detail::cpu {
namespace {

using math::Partial;

constexpr int kResult = 0;
constexpr int kIn = 1;
constexpr int64_t kWidest = 256;
constexpr int kChains = 4;  // independent vectors, to hide the latency of each step

/// Choosing among floats rounds nothing. All else is carried wide.
template <class Reducer, class T>
using Accumulator = std::conditional_t<math::kOnlyChooses<Reducer>, T, Wide<T>>;

/// The reduced axes. Unless positions are wanted, they go in the order of memory.
Walk steps_of(const View& in, AxisMask axes, bool keeps_order) {
  std::array<int, kMaxRank> order{};
  std::iota(order.begin(), order.end(), 0);
  for (int sorted = 1; sorted < in.sizes.rank() && !keeps_order && !in.contiguous; ++sorted) {
    for (int k = sorted; k > 0 && std::abs(in.strides[order[k - 1]]) < std::abs(in.strides[order[k]]); --k)
      std::swap(order[k - 1], order[k]);
  }
  Walk steps;
  for (int k = 0; k < in.sizes.rank(); ++k) {
    if (has_axis(axes, order[k]))
      steps.push_back(axis_of(std::array<const View*, 2>{nullptr, &in}, in.sizes, order[k]));
  }
  return steps;
}

/// Which elements go into which result, and how the work is cut. The same for every reducer.
struct ReducePlan {
  const View& out;
  const View& in;
  Walk steps;
  Panels panels;
  bool along_rows;     // vectors run along one row at a time, not across the rows of a panel
  Partition segments;  // of the steps, for when there are too few panels to share out

  ReducePlan(const KernelCall& call, bool keeps_order)
      : out(*call.outputs[0]),
        in(*call.inputs[0]),
        steps(steps_of(in, call.attributes.as<Reducing>().axes, keeps_order)),
        panels(kept_axes(in, out.dtype, call.attributes.as<Reducing>().axes), kIn, element_size(in.dtype)),
        along_rows(!panels.dense() && (steps.columns().size >= 48 || panels.lanes().size < 4)),
        segments(cut()) {}

 private:
  Partition cut() {
    const int64_t length = std::max<int64_t>(steps.count(), 1);
    panels.set_width(panels.dense() ? kWidest
                                    : std::clamp(kWorkPerPiece / length, along_rows ? 1 : int64_t{16}, int64_t{64}));
    return {steps.count(), panels.width(), 16, std::max<int64_t>(32 / panels.count(), 1)};
  }
};

template <class Reducer, class T>
class Reduction {
 public:
  using A = Accumulator<Reducer, T>;
  using L = LaneOf<A>;

  explicit Reduction(const ReducePlan& plan) : plan_(plan) {}

  /// Reduces the steps from `begin` to `end` of each row of the panel.
  void run(const Panel& panel, int64_t begin, int64_t end, Partial<A>* results) {
    const Axis& steps = plan_.steps.columns();
    const int64_t vectors = divide_up(panel.lanes, kWidth<L>);
    std::fill_n(results, panel.lanes, Reducer::template identity<A>());
    if (!plan_.along_rows) std::fill_n(totals_, vectors, Reducer::template identity<L>());

    plan_.steps.for_each_rectangle(
        begin, end, [&](int64_t index, const Strides& offsets, int64_t runs, int64_t length) {
          for (int64_t run = 0; run < runs; ++run, index += length) {
            std::byte* first =
                plan_.in.data + panel.offsets[kIn] + offsets[kIn] + run * plan_.steps.rows().strides[kIn];
            const Grid grid{first, plan_.in.dtype, steps.strides[kIn], plan_.panels.lanes().strides[kIn]};
            if (!plan_.along_rows) {
              across_rows(grid, index, length, panel.lanes);
              continue;
            }
            for (int64_t lane = 0; lane < panel.lanes; ++lane)
              along_row(grid.at(0, lane).transposed(), index, length, results[lane]);
          }
        });

    for (int64_t lane = 0; lane < panel.lanes && !plan_.along_rows; ++lane) {
      results[lane] = lane_of(totals_[lane / kWidth<L>], lane % kWidth<L>);
    }
  }

 private:
  static constexpr int64_t kTile = 16384 / sizeof(T);

  static Partial<A> lane_of(const Partial<L>& partial, int lane) {
    return {lane_at(partial.value, lane), lane_at(partial.extra, lane)};
  }
  static L position(int64_t index) { return math::splat<L>(convert<A>(index)); }

  void along_row(const Grid& row, int64_t index, int64_t length, Partial<A>& result) {
    static constexpr A kCounting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (int64_t start = 0; start < length; start += kTile) {
      const int64_t count = std::min(kTile, length - start);
      const T* values = reinterpret_cast<const T*>(row.at(0, start).data);
      if (!row.has_rows_of<T>()) {
        copy_grid(dense_grid(buffer(), 0), row.at(0, start), 1, count);
        values = buffer();
      }
      const auto add = [&](Partial<L>& chain, int64_t i) {
        chain = Reducer::add(chain, load<L>(values + i), load<L>(kCounting) + position(index + start + i));
      };
      Partial<L> chains[kChains];
      std::fill_n(chains, kChains, Reducer::template identity<L>());
      int64_t i = 0;
      for (; i + kChains * kWidth<L> <= count; i += kChains * kWidth<L>) {
#pragma GCC unroll 4
        for (int c = 0; c < kChains; ++c) add(chains[c], i + c * kWidth<L>);
      }
      for (; i + kWidth<L> <= count; i += kWidth<L>) add(chains[0], i);
      const Partial<L> all = Reducer::merge(Reducer::merge(chains[0], chains[1]), Reducer::merge(chains[2], chains[3]));

      Partial<A> tile = Reducer::template identity<A>();
      for (; i < count; ++i) tile = Reducer::add(tile, A(values[i]), convert<A>(index + start + i));
      for (int lane = 0; lane < kWidth<L>; ++lane) tile = Reducer::merge(tile, lane_of(all, lane));
      result = Reducer::merge(result, tile);
    }
  }

  /// Adds `count` steps of some neighbouring vectors to their totals.
  template <int Vectors>
  SPOOL_INLINE void add_vectors(const T* values, int64_t pitch, int64_t index, int64_t count, int64_t lane) {
    Partial<L> tiles[Vectors];
#pragma GCC unroll 4
    for (Partial<L>& tile : tiles) tile = Reducer::template identity<L>();
    for (int64_t step = 0; step < count; ++step, values += pitch) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v)
        tiles[v] = Reducer::add(tiles[v], load<L>(values + v * kWidth<L>), position(index + step));
    }
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v)
      totals_[lane / kWidth<L> + v] = Reducer::merge(totals_[lane / kWidth<L> + v], tiles[v]);
  }

  void across_rows(const Grid& grid, int64_t index, int64_t length, int64_t lanes) {
    const int64_t padded = round_up(lanes, kWidth<L>);
    const int64_t height = std::min<int64_t>(kTile / padded, padded > 64 ? 16 : 64);
    const bool in_place = grid.has_rows_of<T>();
    // Whole vectors are read where they lie, if they can be; the others go through the buffer.
    const int64_t direct = in_place ? lanes - lanes % kWidth<L> : 0;
    if (padded != lanes) std::fill_n(buffer(), std::min(height, length) * (padded - direct), T{});
    for (int64_t start = 0; start < length; start += height) {
      const int64_t count = std::min(height, length - start);
      const auto add_columns = [&](const T* values, int64_t pitch, int64_t first, int64_t last) {
        int64_t lane = first;
        for (; lane + kChains * kWidth<L> <= last; lane += kChains * kWidth<L>)
          add_vectors<kChains>(values + (lane - first), pitch, index + start, count, lane);
        for (; lane < last; lane += kWidth<L>)
          add_vectors<1>(values + (lane - first), pitch, index + start, count, lane);
      };
      add_columns(reinterpret_cast<const T*>(grid.at(start, 0).data), grid.row_stride / static_cast<int64_t>(sizeof(T)),
                  0, direct);
      if (direct == lanes) continue;
      copy_grid(dense_grid(buffer(), padded - direct), grid.at(start, direct), count, lanes - direct);
      add_columns(buffer(), padded - direct, direct, padded);
    }
  }

  T* buffer() const { return buffer_.data(); }

  const ReducePlan& plan_;
  Scratch<T> buffer_{kTile};
  Partial<L> totals_[kWidest / kWidth<L>];
};

[[gnu::noinline]] void redo_overflows(const ReducePlan& plan, const Panel& panel, double divisor, double* results) {
  Partial<double> partials[kWidest];
  Reduction<math::ShrunkSumReducer, double>(plan).run(panel, 0, plan.steps.count(), partials);
  for (int64_t lane = 0; lane < panel.lanes; ++lane) {
    if (!math::is_finite(results[lane])) results[lane] = math::ShrunkSumReducer::finish(partials[lane], divisor);
  }
}

template <class Reducer, class T>
void reduce(const KernelCall& call) {
  using A = Accumulator<Reducer, T>;
  const ReducePlan plan(call, math::kFindsPosition<Reducer>);
  const Panels& panels = plan.panels;
  const auto write = [&](const Panel& panel, const Partial<A>* partials) {
    A results[kWidest];
    for (int64_t lane = 0; lane < panel.lanes; ++lane)
      results[lane] = Reducer::finish(partials[lane], call.attributes.as<Reducing>().divisor);
    if constexpr (math::kMayOverflow<Reducer, T>) {
      if (!std::all_of(results, results + panel.lanes, [](double x) { return math::is_finite(x); }))
        redo_overflows(plan, panel, call.attributes.as<Reducing>().divisor, results);
    }
    const Grid target{plan.out.data + panel.offsets[kResult], plan.out.dtype, 0, panels.lanes().strides[kResult]};
    copy_grid(target, dense_grid(results, 0), 1, panel.lanes);
  };

  const int64_t segments = plan.segments.pieces();
  if (segments <= 1) {
    return parallel_for(Partition(panels.count(), panels.width() * (plan.steps.count() + 4)),
                        [&](int64_t begin, int64_t end) {
                          Reduction<Reducer, T> reduction(plan);
                          Partial<A> partials[kWidest];
                          for (int64_t index = begin; index < end; ++index) {
                            const Panel panel = panels[index];
                            reduction.run(panel, 0, plan.steps.count(), partials);
                            write(panel, partials);
                          }
                        });
  }

  const Scratch<Partial<A>> partials(segments * panels.count() * panels.width());
  const auto partials_of = [&](int64_t segment, int64_t index) {
    return &partials[(segment * panels.count() + index) * panels.width()];
  };
  parallel_for(segments * panels.count(), [&](int64_t piece) {
    const int64_t segment = piece / panels.count();
    const int64_t index = piece % panels.count();
    Reduction<Reducer, T>(plan).run(panels[index], plan.segments.begin(segment), plan.segments.end(segment),
                                    partials_of(segment, index));
  });
  for (int64_t index = 0; index < panels.count(); ++index) {
    const Panel panel = panels[index];
    Partial<A>* total = partials_of(0, index);
    for (int64_t segment = 1; segment < segments; ++segment) {
      const Partial<A>* part = partials_of(segment, index);
      for (int64_t lane = 0; lane < panel.lanes; ++lane) total[lane] = Reducer::merge(total[lane], part[lane]);
    }
    write(panel, total);
  }
}

/// A few terms, in their order. The kernel and the instruction share it, so that they give the same bits.
template <class T>
SPOOL_INLINE T short_sum(const T* terms, int64_t count, int64_t step, double divisor) {
  double total = terms[0];
  for (int64_t i = 1; i < count; ++i) total += terms[i * step];
  if (math::is_finite(total)) [[likely]]
    return static_cast<T>(divisor == 1 ? total : total / divisor);
  total = 0;
  for (int64_t i = 0; i < count; ++i) total += terms[i * step] * 0x1p-64;  // as in ShrunkSumReducer
  return static_cast<T>(total / divisor * 0x1p64);
}

template <class T>
void sum_small(const KernelCall& call) {
  const View& in = *call.inputs[0];
  const auto settings = call.attributes.as<Reducing>();
  const int64_t count = in.numel / call.output().numel;
  std::array<int64_t, kSmallElements> offsets;
  list_offsets(with_axes_last(in, settings.axes), offsets.data());
  std::array<T, kSmallElements> terms;
  for (int64_t i = 0; i < in.numel; ++i) terms[i] = reinterpret_cast<const T*>(in.data)[offsets[i]];
  for (int64_t k = 0; k < call.output().numel; ++k)
    reinterpret_cast<T*>(call.output().data)[k] = short_sum(&terms[k * count], count, 1, settings.divisor);
}

/// Many short sums, whose terms lie `step` apart and whose starts lie `pitch` apart. Neighbours go side by side.
template <class T, int Terms>
void sum_rows(T* __restrict out, const T* in, int64_t rows, int64_t pitch, int64_t step, double divisor) {
  const auto run = [&](auto down, auto across) {
    int64_t doubts = 0;
    for (int64_t row = 0; row < rows; ++row) {
      double total = in[row * down];
      for (int64_t i = 1; i < Terms; ++i) total += in[row * down + i * across];
      doubts += std::abs(total) <= std::numeric_limits<double>::max() ? 0 : 1;
      out[row] = static_cast<T>(total);
    }
    return doubts == 0;
  };
  constexpr std::integral_constant<int64_t, 1> kOne;
  if (divisor == 1 && (pitch == 1 ? run(kOne, step) : run(pitch, step))) return;
  for (int64_t row = 0; row < rows; ++row) out[row] = short_sum(in + row * pitch, Terms, step, divisor);
}

/// False unless each sum is short, and both its terms and the sums are evenly spaced.
template <class T>
bool try_short_sums(const KernelCall& call) {
  const View& in = *call.inputs[0];
  const auto settings = call.attributes.as<Reducing>();
  struct Line {
    int64_t size = 1, stride = 0;
  };
  std::array<Line, 2> lines;  // of the sums, and of the terms
  for (int64_t axis = in.sizes.rank() - 1; axis >= 0; --axis) {
    Line& line = lines[has_axis(settings.axes, axis) ? 1 : 0];
    if (line.size == 1) line.stride = in.strides[axis];
    if (in.sizes[axis] != 1 && in.strides[axis] != line.size * line.stride) return false;
    line.size *= in.sizes[axis];
  }
  const Line rows = lines[0];
  const Line terms = lines[1];
  if (terms.size > kShortSum) return false;
  constexpr auto kByTerms = []<int... I>(std::integer_sequence<int, I...>) { return std::array{sum_rows<T, I + 1>...}; }
  (std::make_integer_sequence<int, kShortSum>());
  parallel_for(Partition(rows.size, terms.size), [&](int64_t begin, int64_t end) {
    kByTerms[terms.size - 1](reinterpret_cast<T*>(call.output().data) + begin,
                             reinterpret_cast<const T*>(in.data) + begin * rows.stride, end - begin, rows.stride,
                             terms.stride, settings.divisor);
  });
  return true;
}

template <class T, int Terms>
void sum_instruction(const Instruction& self, std::byte* frame) {
  for (int64_t k = 0; k < self.sizes[0]; ++k) {
    self.output<T>(frame)[k] = short_sum(self.input<T>(0, frame) + k * self.steps[0], Terms > 0 ? Terms : self.sizes[1],
                                         self.steps[1], *self.input<double>(1, frame));
  }
}

template <class T>
Instruction::Run encode_sum(const Instruction& instruction, bool adds) {
  if (adds) return nullptr;
  if (instruction.sizes[1] == 2) return sum_instruction<T, 2>;
  return instruction.sizes[1] == 4 ? sum_instruction<T, 4> : sum_instruction<T, 0>;
}

struct Reduce {
  template <class Reducer, class T>
  static void run(const KernelCall& call) {
    if constexpr (std::same_as<Reducer, math::SumReducer> && std::floating_point<T>) {
      const View& in = *call.inputs[0];
      if (in.numel > 0 && in.dtype == dtype_of<T>() && call.output().dtype == in.dtype) {
        if (try_short_sums<T>(call)) return;
        if (in.numel <= kSmallElements) return sum_small<T>(call);
      }
    }
    reduce<Reducer, T>(call);
  }
};

}  // namespace

void add_reduce_kernels(KernelTable& table) {
  math::add_reducers<Reduce>(table);
  table.add_encoder(KernelId::kSum, kFloat32, encode_sum<float>);
  table.add_encoder(KernelId::kSum, kFloat64, encode_sum<double>);
}

}  // namespace spool::detail::cpu
