#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/scan_tiles.h>

namespace spool::detail::cpu {
namespace {

using namespace scans;
using math::conjugate;

constexpr int kGroup = std::min(4, 16 / kWidth<Doubles>);
constexpr int64_t kFewestLanes = 4;  // for vectors to pay
constexpr int64_t kSegment = 248;    // not a power of two, whose rows would share a few sets of the cache
constexpr double kMostCancelledBits = 20;

/// A scan in one direction. `next(arithmetic, carry, a, b)` is the carry after a step, and `Inputs` is 1 or 2.
template <class A, class L, int Group, int Inputs, class T, class Next>
bool scan_forward(const Tiles<T>& tiles, L start, const Next& next) {
  using N = typename A::Number;
  const int64_t vectors = tiles.pitch() / kWidth<L>;
  const PerVector<A> watches(vectors, vectors, A());
  const PerVector<N> carries(vectors, vectors, A::lift(start));
  const bool exclusive = tiles.exclusive();
  for (int64_t tile = 0; tile < tiles.count(); ++tile) {
    const Tile<T> a = tiles.read(kFirst, tile);
    const Tile<T> result = tiles.room(kFirst, tile);
    const Tile<T> b = Inputs == 2 ? tiles.read(kSecond, tile) : a;
    const auto step = [=](A & arithmetic, N & carry, Place i) __attribute__((always_inline)) {
      const N before = carry;
      carry = next(arithmetic, carry, A::lift(load<L>(a + i)), A::lift(load<L>(b + i)));
      store(result + i, A::lower(exclusive ? before : carry));
    };
    if (!sweep<A, L, Group, false>(tiles, tile, watches.data(), carries.data(), step, tiles.ahead(kFirst, tile + 1),
                                   tiles.ahead(kOut, tile)))
      return false;
    tiles.write(tile, result);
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

/// Returns s[i] below, and leaves in `later` what comes back from i and the steps after it.
template <class A, class N>
SPOOL_INLINE N step_back(A& arithmetic, N& later, N factor, N own, bool exclusive) {
  const N sum = exclusive ? later : later + own;
  later = exclusive ? A::times(factor, sum) + own : A::times(factor, sum);
  arithmetic.watch_factor(factor);
  arithmetic.watch(sum);
  return sum;
}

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
    if (!resume<A, L>(tiles, &Carried::product, starts) || !resume<A, L>(tiles, &Carried::sum, sums)) return false;

    for (int64_t tile = 0; tile + 1 < tiles.count(); ++tile) {
      const Tile<T> x = tiles.read(kFirst, tile);
      N* carries = std::copy_n(starts + tile * vectors, vectors, starts + (tile + 1) * vectors) - vectors;
      const auto advance = [=](A&, N & product, Place i) __attribute__((always_inline)) {
        product = A::times(product, A::lift(conjugate(load<L>(x + i))));
      };
      if (!sweep<A, L, Group, false>(tiles, tile, watches.data(), carries, advance, tiles.ahead(kFirst, tile + 1)))
        return false;
    }

    const bool exclusive = tiles.exclusive();
    const auto product_at = [=](Place i) {
      return products + i.step * vectors + static_cast<uint64_t>(i.lane) / kWidth<L>;
    };
    for (int64_t tile = tiles.count() - 1; tile >= 0; --tile) {
      const Tile<T> x = tiles.read(kFirst, tile);
      const Tile<T> g = tiles.read(kSecond, tile);
      const Tile<T> result = tiles.room(kSecond, tile);
      const auto forth = [=](A & arithmetic, N & product, Place i) __attribute__((always_inline)) {
        const N factor = A::lift(conjugate(load<L>(x + i)));
        *product_at(i) = product;
        product = A::times(product, factor);
        arithmetic.watch(product);
      };
      const auto back = [=](A & arithmetic, N & later, Place i) __attribute__((always_inline)) {
        const N factor = A::lift(conjugate(load<L>(x + i)));
        const N sum = step_back(arithmetic, later, factor, A::lift(load<L>(g + i)), exclusive);
        store(result + i, A::lower(A::times(*product_at(i), sum)));
      };
      if (!sweep<A, L, Group, false>(tiles, tile, watches.data(), starts + tile * vectors, forth,
                                     tiles.ahead(kSecond, tile - 1, tiles.count() - 1)))
        return false;
      if (!sweep<A, L, Group, true>(tiles, tile, watches.data(), sums, back, tiles.ahead(kOut, tile),
                                    tiles.ahead(kFirst, tile - 1)))
        return false;
      tiles.write(tile, result);
    }
    return true;
  }
};

/// Finds each segment's own product, and the sum that it alone sends back.
/// Other segments may bring either back into sight, so floats too are watched as doubles are.
struct Totals {
  template <class L, int Group, class T>
  static void run(const Tiles<T>& tiles) {
    if (!attempt<Plain<L, double>, L, Group>(tiles)) attempt<Careful<L>, L, Group>(tiles);
  }

  template <class A, class L, int Group, class T>
  static bool attempt(const Tiles<T>& tiles) {
    using N = typename A::Number;
    const int64_t vectors = tiles.pitch() / kWidth<L>;
    const PerVector<A> watches(vectors, vectors, A());
    const PerVector<N> products(vectors, vectors, A::lift(splat<L>(1)));
    const PerVector<N> sums(vectors, vectors, A::lift(L{}));
    const bool exclusive = tiles.exclusive();
    for (int64_t tile = tiles.count() - 1; tile >= 0; --tile) {
      const Tile<T> x = tiles.read(kFirst, tile);
      const auto multiply = [=](A & arithmetic, N & product, Place i) __attribute__((always_inline)) {
        const N factor = A::lift(load<L>(x + i));
        product = product * factor;
        arithmetic.watch(factor);
        arithmetic.watch(product);
      };
      if (!sweep<A, L, Group, false>(tiles, tile, watches.data(), products.data(), multiply,
                                     tiles.ahead(kSecond, tile)))
        return false;
      const Tile<T> g = tiles.read(kSecond, tile);
      const auto back = [=](A & arithmetic, N & later, Place i) __attribute__((always_inline)) {
        step_back(arithmetic, later, A::lift(load<L>(x + i)), A::lift(load<L>(g + i)), exclusive);
      };
      if (!sweep<A, L, Group, true>(tiles, tile, watches.data(), sums.data(), back,
                                    tiles.ahead(kFirst, tile - 1, tiles.count() - 1)))
        return false;
    }
    for (int lane = 0; lane < std::ssize(tiles.carried()); ++lane) {
      const auto [vector, place] = std::div(lane, kWidth<L>);
      tiles.carried()[lane] = {A::get(products.data()[vector], place), A::get(sums.data()[vector], place)};
    }
    return true;
  }
};

template <class Scan, class T, class L, int Group>
void run_panels(Plan plan, Carried* carried = nullptr) {
  constexpr int64_t kLanes = Group * kWidth<L>;
  Panels& panels = plan.panels;
  // Dense lanes are read in wide bands, but in at least four if there is enough to share out.
  const int64_t quarter = round_up(divide_up(panels.lanes().size, 4), 64);
  const int64_t for_short_rows = kTile / plan.steps.size / kLanes * kLanes;
  panels.set_width(std::clamp<int64_t>(std::max(panels.dense() ? quarter : 0, for_short_rows), kLanes, 256));
  if (kLanes == 1 && !panels.dense() && plan.steps.size > 16) panels.set_width(1);
  parallel_for(Partition(panels.count(), 2 * panels.width() * plan.steps.size), [&](int64_t begin, int64_t end) {
    Tiles<T> tiles(plan, kLanes, std::same_as<Scan, CumprodGrad>);
    for (int64_t index = begin; index < end; ++index) {
      tiles.open(panels[index], panels[std::min(index + 1, panels.count() - 1)],
                 carried != nullptr ? carried + index * panels.width() : nullptr);
      Scan::template run<L, Group>(tiles);
    }
  });
}

/// Neighbouring segments of one row, as rows of their own.
Plan segments_of(ScanOperands row, int64_t first_step, int64_t count, int64_t length) {
  Axis across{count};
  for (size_t k = 0; k < row.starts.size(); ++k) {
    row.starts[k] += first_step * row.steps.strides[k];
    across.strides[k] = length * row.steps.strides[k];
  }
  row.rows = {};
  row.rows.push_back(across);
  row.steps.size = length;
  return Plan(row);
}

/// Turns the totals of segments into their carries. False where the order of the steps matters: at an infinity or NaN,
/// and where sums cancel, which step by step they may do exactly, before any large factor meets them.
bool carry_over(std::span<Carried> segments) {
  Scaled<double> sum(0);
  for (int64_t index = std::ssize(segments) - 1; index >= 0; --index) {
    Carried& each = segments[index];
    if (!math::is_finite(each.product.fraction) || !math::is_finite(each.sum.fraction)) return false;
    const Scaled<double> own = std::exchange(each.sum, sum);
    sum = own + each.product * sum;
    if (sum.exponent < own.exponent - kMostCancelledBits) return false;
  }
  Scaled<double> product(1);
  for (Carried& each : segments) product = std::exchange(each.product, product) * product;
  return true;
}

/// In one long row each step waits for the last. So its segments go side by side, twice: first for their totals.
/// The forward scans do not, since a product of factors up to 1 could then rise from one segment to the next.
template <class T>
void gradient_in_segments(const ScanOperands& row) {
  const auto [whole, rest] = std::div(row.steps.size, kSegment);
  const Scratch<Carried> carried(whole + 1);
  const auto run = [&, count = whole, last = rest]<class Pass>(Pass) {
    run_panels<Pass, T, Doubles, kGroup>(segments_of(row, 0, count, kSegment), carried.data());
    if (last > 0) run_panels<Pass, T, Doubles, kGroup>(segments_of(row, count * kSegment, 1, last), &carried[count]);
  };
  run(Totals());
  if (carry_over({carried.data(), carried.data() + whole + (rest > 0 ? 1 : 0)})) return run(CumprodGrad());
  run_panels<CumprodGrad, T, double, 1>(segments_of(row, 0, 1, row.steps.size));
}

template <class Scan, class T>
void scan(const KernelCall& call) {
  const Plan plan{ScanOperands(call)};
  if constexpr (Real<T>) {
    if (plan.panels.lanes().size >= kFewestLanes) return run_panels<Scan, T, Doubles, kGroup>(plan);
    if constexpr (std::same_as<Scan, CumprodGrad>) {
      if (plan.rows.count() < kFewestLanes && plan.steps.size >= 8 * kSegment) {
        for (int64_t index = 0; index < plan.rows.count(); ++index) {
          ScanOperands row = plan;
          for (size_t k = 0; k < row.starts.size(); ++k) row.starts[k] += plan.rows.offsets(index)[k];
          gradient_in_segments<T>(row);
        }
        return;
      }
    }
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
