// Scans go through a panel's rows side by side, a tile of steps at a time, and carry floats in doubles.
// A product is first tried in plain arithmetic. If that may have lost something at either end of the range, or meets
// an infinity or NaN, its panel is done again in Scaled numbers, where a zero also wins over what it multiplies.
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/panels.h>
#include <spool/backends/cpu/kernels/simd.h>
#include <spool/backends/math/scaled.h>
#include <spool/core/memory.h>

namespace spool::detail::cpu {
namespace {

using math::conjugate;
using math::Real;
using math::Scaled;
using math::splat;

constexpr int kOut = 0;
constexpr int kFirst = 1;
constexpr int kSecond = 2;
constexpr int64_t kTile = 4096;

struct Plan : ScanOperands {
  Panels panels;

  explicit Plan(const KernelCall& call) : ScanOperands(call), panels(rows, kOut, element_size(views[kOut]->dtype)) {}
};

/// Moves tiles of one panel between the tensors and two dense buffers, in which a step is `pitch` elements.
template <class T>
class Tiles {
 public:
  Tiles(const Plan& plan, int64_t group)
      : plan_(plan),
        pitch_(round_up(plan.panels.width(), group)),
        height_(std::min(kTile / pitch_, plan.steps.size)),
        buffers_(2 * pitch_ * height_) {}

  void open(const Panel& panel, const Panel& next) {
    panel_ = panel;
    next_ = next;
  }
  bool exclusive() const { return plan_.exclusive; }
  int64_t pitch() const { return pitch_; }
  int64_t height() const { return height_; }
  int64_t count() const { return divide_up(plan_.steps.size, height_); }
  int64_t steps_in(int64_t tile) const { return std::min(height_, plan_.steps.size - tile * height_); }

  T* read(int operand, int64_t tile) const {
    T* buffer = &buffers_[(operand - kFirst) * pitch_ * height_];
    if (panel_.lanes != pitch_) std::fill_n(buffer, pitch_ * steps_in(tile), T{});
    copy_grid(dense_grid(buffer, pitch_), grid(panel_, operand, tile), steps_in(tile), panel_.lanes);
    return buffer;
  }

  void write(int64_t tile, T* buffer) const {
    copy_grid(grid(panel_, kOut, tile), dense_grid(buffer, pitch_), steps_in(tile), panel_.lanes);
  }

  /// For a tile of this panel or, if there is no such tile, for `in_next` of the next panel.
  Lookahead ahead(int operand, int64_t tile, int64_t in_next = 0) const {
    const bool here = tile >= 0 && tile < count();
    return {grid(here ? panel_ : next_, operand, here ? tile : in_next), steps_in(here ? tile : in_next), pitch_};
  }

 private:
  Grid grid(const Panel& panel, int k, int64_t tile) const {
    const Grid whole{plan_.starts[k] + panel.offsets[k], plan_.views[k]->dtype, plan_.steps.strides[k],
                     plan_.panels.lanes().strides[k]};
    return whole.at(tile * height_, 0);
  }

  const Plan& plan_;
  int64_t pitch_;
  int64_t height_;
  Scratch<T> buffers_;
  Panel panel_{};
  Panel next_{};
};

/// Plain arithmetic on lanes of L, which notices if it was not good enough.
template <class L, class T>
struct Plain {
  using Number = L;

  SPOOL_INLINE static L lift(L x) { return x; }
  SPOOL_INLINE static L lower(L x) { return x; }
  SPOOL_INLINE static L times(L a, L b) { return Real<L> ? a * b : math::product_or_zero(a, b); }

  /// For doubles: no product, and no factor that could take one to zero in a step, may come near the bottom of
  /// the range. One less than the bits of zero is a NaN, which `min` passes over.
  SPOOL_INLINE void watch(L x) {
    if constexpr (std::same_as<T, double>) mark = math::min(math::from_bits<L>(math::bits_of(math::abs(x)) - 1), mark);
  }
  /// For floats, an underflow of the doubles is harmless unless a run of factors can lift it back into sight.
  /// The mark follows the greatest product of a run, from so high that it overflows if that passes 2^380.
  SPOOL_INLINE void watch_factor(L x) {
    watch(x);
    if constexpr (std::same_as<T, float>) mark = math::max(splat<L>(kFirstMark), mark * math::abs(x));
  }
  /// An overflow stays in the carry, so it is enough to look at the end.
  SPOOL_INLINE bool failed(L carry) const {
    if constexpr (Real<L>) {
      return math::any(mark < 0x1p-500 || !math::is_finite(mark) || !math::is_finite(carry));
    } else {
      return false;
    }
  }

  static constexpr double kFirstMark = Real<L> ? 0x1p644 : 0;
  L mark = splat<L>(convert<math::Element<L>>(kFirstMark));
};

template <class L>
struct Careful {
  using Number = Scaled<L>;

  SPOOL_INLINE static Number lift(L x) { return Number(x); }
  SPOOL_INLINE static L lower(Number x) { return x.value(); }
  SPOOL_INLINE static Number times(Number a, Number b) { return product_or_zero(a, b); }
  void watch(Number /*x*/) {}
  void watch_factor(Number /*x*/) {}
  bool failed(Number /*carry*/) const { return false; }
};

/// Something for each vector of a panel's lanes. It may need more alignment than a small block has.
template <class Value>
class PerVector {
 public:
  /// The first `set` of them start as `value`.
  PerVector(int64_t count, int64_t set, const Value& value)
      : scratch_(std::max<int64_t>(count, kSmallBlockBytes / sizeof(Value) + 1)) {
    std::fill_n(scratch_.data(), set, value);
  }
  Value* data() const { return scratch_.data(); }

 private:
  Scratch<Value> scratch_;
};

/// Runs `step(arithmetic, carry, i)` over a tile, for `Group` vectors at a time so that their latencies overlap.
/// `i` is the offset in the tile's buffers. Other tiles are fetched meanwhile. Returns false if the arithmetic failed.
template <class Arithmetic, class L, int Group, bool Backwards, class T, class Step, class... Ahead>
SPOOL_INLINE bool sweep(const Tiles<T>& tiles, int64_t tile, Arithmetic* watches, typename Arithmetic::Number* carries,
                        const Step& step, Ahead... ahead) {
  constexpr int kLinesPerStep = math::Vector<L> ? divide_up(Group * kWidth<L> * sizeof(T), Lookahead::kLine) : 0;
  const int64_t pitch = tiles.pitch();
  const int64_t steps = tiles.steps_in(tile);
  bool failed = false;
  for (int64_t lane = 0; lane < pitch; lane += Group * kWidth<L>, watches += Group, carries += Group) {
    Arithmetic arithmetic[Group];
    typename Arithmetic::Number carry[Group];
#pragma GCC unroll 4
    for (int v = 0; v < Group; ++v) {
      arithmetic[v] = watches[v];
      carry[v] = carries[v];
    }
    for (int64_t k = 0; k < steps; ++k) {
      const int64_t first = (Backwards ? steps - 1 - k : k) * pitch + lane;
      for (int line = 0; line < kLinesPerStep; ++line) (ahead.next_line(), ...);
#pragma GCC unroll 4
      for (int v = 0; v < Group; ++v) step(arithmetic[v], carry[v], first + v * kWidth<L>);
    }
#pragma GCC unroll 4
    for (int v = 0; v < Group; ++v) {
      watches[v] = arithmetic[v];
      carries[v] = carry[v];
      failed = failed || arithmetic[v].failed(carry[v]);
    }
  }
  return !failed;
}

/// A scan in one direction. `next(arithmetic, carry, a, b)` is the carry after a step, and `Inputs` is 1 or 2.
template <class A, class L, int Group, int Inputs, class T, class Next>
bool scan_forward(const Tiles<T>& tiles, L start, const Next& next) {
  using N = typename A::Number;
  const int64_t vectors = tiles.pitch() / kWidth<L>;
  const PerVector<A> watches(vectors, vectors, A());
  const PerVector<N> carries(vectors, vectors, A::lift(start));
  const bool exclusive = tiles.exclusive();
  for (int64_t tile = 0; tile < tiles.count(); ++tile) {
    T* a = tiles.read(kFirst, tile);
    const T* b = Inputs == 2 ? tiles.read(kSecond, tile) : a;
    const auto step = [=](A & arithmetic, N & carry, int64_t i) __attribute__((always_inline)) {
      const N before = carry;
      carry = next(arithmetic, carry, A::lift(load<L>(a + i)), A::lift(load<L>(b + i)));
      store(a + i, A::lower(exclusive ? before : carry));
    };
    if (!sweep<A, L, Group, false>(tiles, tile, watches.data(), carries.data(), step, tiles.ahead(kFirst, tile + 1),
                                   tiles.ahead(kOut, tile)))
      return false;
    tiles.write(tile, a);
  }
  return true;
}

/// For the scans that have nothing to fall back on.
template <class L, class T>
struct Unwatched : Plain<L, T> {
  bool failed(L /*carry*/) const { return false; }
};

struct Cumsum {
  template <class L, int Group, class T>
  static void run(const Tiles<T>& tiles) {
    scan_forward<Unwatched<L, T>, L, Group, 1>(tiles, L{}, [](auto&, L sum, L x, L) { return sum + x; });
  }
};

/// e[0] = 0 and e[i + 1] = a[i] e[i] + b[i].
struct LinearScan {
  template <class L, int Group, class T>
  static void run(const Tiles<T>& tiles) {
    scan_forward<Unwatched<L, T>, L, Group, 2>(tiles, L{},
                                               [](auto&, L e, L a, L b) { return math::product_or_zero(a, e) + b; });
  }
};

struct Cumprod {
  template <class L, int Group, class T>
  static void run(const Tiles<T>& tiles) {
    const auto next = []<class A, class N>(A & arithmetic, N product, N x, N) __attribute__((always_inline)) {
      arithmetic.watch_factor(x);
      arithmetic.watch(product * x);
      return product * x;
    };
    if (scan_forward<Plain<L, T>, L, Group, 1>(tiles, splat<L>(1), next)) return;
    if constexpr (Real<L>) scan_forward<Careful<L>, L, Group, 1>(tiles, splat<L>(1), next);
  }
};

/// dx[i] = conj(p[i]) s[i], where p[i] is the product before i and s[i] = g[i] + conj(x[i + 1]) s[i + 1].
/// The products are worked out again, not read from the forward result, which may have overflowed or underflowed:
/// one pass notes them at the start of each tile, and the pass back fills in a tile at a time.
struct CumprodGrad {
  template <class L, int Group, class T>
  static void run(const Tiles<T>& tiles) {
    if (attempt<Plain<L, T>, L, Group>(tiles)) return;
    if constexpr (Real<L>) attempt<Careful<L>, L, Group>(tiles);
  }

  template <class A, class L, int Group, class T>
  static bool attempt(const Tiles<T>& tiles) {
    using N = typename A::Number;
    const int64_t vectors = tiles.pitch() / kWidth<L>;
    const PerVector<A> watches(vectors, vectors, A());
    const PerVector<N> memory(vectors * (1 + tiles.count() + tiles.height()), vectors, A::lift(L{}));
    N* const sums = memory.data();
    N* const starts = sums + vectors;
    N* const products = starts + vectors * tiles.count();
    std::fill_n(starts, vectors, A::lift(splat<L>(1)));

    for (int64_t tile = 0; tile + 1 < tiles.count(); ++tile) {
      const T* x = tiles.read(kFirst, tile);
      N* carries = std::copy_n(starts + tile * vectors, vectors, starts + (tile + 1) * vectors) - vectors;
      const auto advance = [=](A&, N & product, int64_t i) __attribute__((always_inline)) {
        product = A::times(product, A::lift(conjugate(load<L>(x + i))));
      };
      if (!sweep<A, L, Group, false>(tiles, tile, watches.data(), carries, advance, tiles.ahead(kFirst, tile + 1)))
        return false;
    }

    const bool exclusive = tiles.exclusive();
    for (int64_t tile = tiles.count() - 1; tile >= 0; --tile) {
      const T* x = tiles.read(kFirst, tile);
      T* g = tiles.read(kSecond, tile);
      const auto forth = [=](A & arithmetic, N & product, int64_t i) __attribute__((always_inline)) {
        const N factor = A::lift(conjugate(load<L>(x + i)));
        products[static_cast<uint64_t>(i) / kWidth<L>] = product;
        product = A::times(product, factor);
        arithmetic.watch(product);
      };
      const auto back = [=](A & arithmetic, N & later, int64_t i) __attribute__((always_inline)) {
        const N factor = A::lift(conjugate(load<L>(x + i)));
        const N own = A::lift(load<L>(g + i));
        const N sum = exclusive ? later : later + own;
        store(g + i, A::lower(A::times(products[static_cast<uint64_t>(i) / kWidth<L>], sum)));
        later = exclusive ? A::times(factor, sum) + own : A::times(factor, sum);
        arithmetic.watch_factor(factor);
        arithmetic.watch(sum);
      };
      if (!sweep<A, L, Group, false>(tiles, tile, watches.data(), starts + tile * vectors, forth,
                                     tiles.ahead(kSecond, tile - 1, tiles.count() - 1)))
        return false;
      if (!sweep<A, L, Group, true>(tiles, tile, watches.data(), sums, back, tiles.ahead(kOut, tile),
                                    tiles.ahead(kFirst, tile - 1)))
        return false;
      tiles.write(tile, g);
    }
    return true;
  }
};

template <class Scan, class T, class L, int Group>
void run_panels(Plan& plan) {
  constexpr int64_t kLanes = Group * kWidth<L>;
  Panels& panels = plan.panels;
  // Dense lanes are read in wide bands, but in at least four if there is enough to share out.
  const int64_t quarter = round_up(divide_up(panels.lanes().size, 4), 64);
  const int64_t for_short_rows = kTile / plan.steps.size / kLanes * kLanes;
  panels.set_width(std::clamp<int64_t>(std::max(panels.dense() ? quarter : 0, for_short_rows), kLanes, 256));
  if (kLanes == 1 && !panels.dense() && plan.steps.size > 16) panels.set_width(1);
  parallel_for(Partition(panels.count(), 2 * panels.width() * plan.steps.size), [&](int64_t begin, int64_t end) {
    Tiles<T> tiles(plan, kLanes);
    for (int64_t index = begin; index < end; ++index) {
      tiles.open(panels[index], panels[std::min(index + 1, panels.count() - 1)]);
      Scan::template run<L, Group>(tiles);
    }
  });
}

template <class Scan, class T>
void scan(const KernelCall& call) {
  Plan plan(call);
  if constexpr (Real<T>) {
    constexpr int kGroup = std::min(4, 16 / kWidth<Doubles>);
    if (plan.panels.lanes().size >= 4) return run_panels<Scan, T, Doubles, kGroup>(plan);
  }
  run_panels<Scan, T, Wide<T>, 1>(plan);
}

template <class Scan, class... Types>
void add_scan(KernelTable& table, KernelId id) {
  (table.add(id, dtype_of<Types>(), scan<Scan, Types>), ...);
}

}  // namespace

void add_scan_kernels(KernelTable& table) {
  add_scan<Cumsum, float, double, int64_t, Complex>(table, KernelId::kCumsum);
  add_scan<Cumprod, float, double, int64_t, Complex>(table, KernelId::kCumprod);
  add_scan<CumprodGrad, float, double, int64_t, Complex>(table, KernelId::kCumprodGrad);
  add_scan<LinearScan, float, double, Complex>(table, KernelId::kLinearScan);
}

}  // namespace spool::detail::cpu
