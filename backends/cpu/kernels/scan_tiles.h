// How a scan goes through a panel's rows: side by side, a tile of steps at a time, with floats carried in doubles.
// A product is first tried in plain arithmetic. If that may have lost something at either end of the range, or meets
// an infinity or NaN, its panel is done again in Scaled numbers, where a zero also wins over what it multiplies.
#pragma once

#include <spool/backends/cpu/kernels/panels.h>
#include <spool/backends/cpu/kernels/simd.h>
#include <spool/backends/math/scaled.h>
#include <spool/core/memory.h>

namespace spool::detail::cpu::scans {

using math::Real;
using math::Scaled;
using math::splat;

inline constexpr int kOut = 0;
inline constexpr int kFirst = 1;
inline constexpr int kSecond = 2;
inline constexpr int64_t kTile = 4096;

struct Plan : ScanOperands {
  Panels panels;

  explicit Plan(const ScanOperands& operands)
      : ScanOperands(operands), panels(rows, kOut, element_size(views[kOut]->dtype)) {}
};

/// For a segment of a row: first its own totals, and then what comes into it, which is the product of all before it
/// and the gradient's sum over all after it.
struct Carried {
  Scaled<double> product, sum;
};

/// A vector's place in a tile.
struct Place {
  int64_t step, lane;
};

template <class T>
struct Tile {
  T* data;
  int64_t pitch;

  T* operator+(Place place) const { return data + place.step * pitch + place.lane; }
};

/// Moves tiles of one panel between the tensors and two dense buffers, in which a step is `pitch` elements.
template <class T>
class Tiles {
 public:
  Tiles(const Plan& plan, int64_t group, bool goes_back)
      : plan_(plan),
        pitch_(round_up(plan.panels.width(), group)),
        // A gradient goes over its tiles twice, unless one has the whole of its rows.
        height_(pitch_ * plan.steps.size <= (goes_back ? 4 : 1) * kTile ? plan.steps.size : kTile / pitch_),
        buffers_(2 * pitch_ * height_) {}

  void open(const Panel& panel, const Panel& next, Carried* carried) {
    panel_ = panel;
    next_ = next;
    carried_ = carried;
  }
  /// For each lane, or none if the lanes are whole rows.
  std::span<Carried> carried() const { return {carried_, carried_ != nullptr ? static_cast<size_t>(panel_.lanes) : 0}; }
  bool exclusive() const { return plan_.exclusive; }
  int64_t pitch() const { return pitch_; }
  int64_t height() const { return height_; }
  int64_t count() const { return divide_up(plan_.steps.size, height_); }
  int64_t steps_in(int64_t tile) const { return std::min(height_, plan_.steps.size - tile * height_); }

  /// Each is in place if the tensor has whole vectors of T side by side.
  Tile<T> read(int operand, int64_t tile) const {
    const Grid source = grid(panel_, operand, tile);
    if (is_in_place(source)) return in_place(source);
    T* buffer = buffer_of(operand);
    if (panel_.lanes != pitch_) std::fill_n(buffer, pitch_ * steps_in(tile), T{});
    copy_grid(dense_grid(buffer, pitch_), source, steps_in(tile), panel_.lanes);
    return {buffer, pitch_};
  }
  /// Where to put a tile of the result, which may be the buffer of that operand. Then call `write`.
  Tile<T> room(int operand, int64_t tile) const {
    const Grid target = grid(panel_, kOut, tile);
    return is_in_place(target) ? in_place(target) : Tile<T>{buffer_of(operand), pitch_};
  }
  void write(int64_t tile, Tile<T> values) const {
    const Grid target = grid(panel_, kOut, tile);
    if (!is_in_place(target)) copy_grid(target, dense_grid(values.data, pitch_), steps_in(tile), panel_.lanes);
  }

  /// For a tile of this panel or, if there is no such tile, for `in_next` of the next panel.
  Lookahead ahead(int operand, int64_t tile, int64_t in_next = 0) const {
    const bool here = tile >= 0 && tile < count();
    return {grid(here ? panel_ : next_, operand, here ? tile : in_next), steps_in(here ? tile : in_next), pitch_};
  }

 private:
  bool is_in_place(const Grid& grid) const {
    return panel_.lanes == pitch_ && (pitch_ == 1 ? grid.dtype == dtype_of<T>() : grid.has_rows_of<T>());
  }
  static Tile<T> in_place(const Grid& grid) {
    return {reinterpret_cast<T*>(grid.data), grid.row_stride / static_cast<int64_t>(sizeof(T))};
  }
  T* buffer_of(int operand) const { return &buffers_[(operand - kFirst) * pitch_ * height_]; }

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
  Carried* carried_ = nullptr;
};

/// Plain arithmetic on lanes of L, which notices if it was not good enough.
template <class L, class T>
struct Plain {
  using Number = L;

  SPOOL_INLINE static L lift(L x) { return x; }
  SPOOL_INLINE static L lower(L x) { return x; }
  SPOOL_INLINE static L times(L a, L b) { return Real<L> ? a * b : math::product_or_zero(a, b); }
  static Scaled<double> get(L vector, int lane) { return Scaled<double>(lane_at(vector, lane)); }
  /// Stores a lane. False if `x` is past what the watches below assume: any float, or a double far from the ends.
  static bool set(L& vector, int lane, Scaled<double> x) {
    math::set_lane(vector, lane, x.value());
    return std::same_as<T, float> ? x.exponent < 128 : x.fraction == 0 || std::abs(x.exponent) < 500;
  }

  /// For doubles: no product, and no factor that could take one to zero in a step, may come near the bottom of
  /// the range. One less than the bits of zero is a NaN, which `min` passes over.
  SPOOL_INLINE void watch(L x) {
    if constexpr (std::same_as<T, double> && std::same_as<L, double>) {
      least_bits = std::min(least_bits, math::bits_of(math::abs(x)) - 1);  // one number would have to change registers
    } else if constexpr (std::same_as<T, double>) {
      mark = math::min(math::from_bits<L>(math::bits_of(math::abs(x)) - 1), mark);
    }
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
      return least_bits < math::bits_of(0x1p-500) ||
             math::any(mark < 0x1p-500 || !math::is_finite(mark) || !math::is_finite(carry));
    } else {
      return false;
    }
  }

  static constexpr double kFirstMark = Real<L> ? 0x1p644 : 0;
  L mark = splat<L>(convert<math::Element<L>>(kFirstMark));
  uint64_t least_bits = UINT64_MAX;
};

template <class L>
struct Careful {
  using Number = Scaled<L>;

  SPOOL_INLINE static Number lift(L x) { return Number(x); }
  SPOOL_INLINE static L lower(Number x) { return x.value(); }
  SPOOL_INLINE static Number times(Number a, Number b) { return product_or_zero(a, b); }
  static Scaled<double> get(Number vector, int lane) {
    return Scaled<double>(lane_at(vector.fraction, lane), lane_at(vector.exponent, lane));
  }
  static bool set(Number& vector, int lane, Scaled<double> x) {
    math::set_lane(vector.fraction, lane, x.fraction);
    math::set_lane(vector.exponent, lane, x.exponent);
    return true;
  }
  void watch(Number /*x*/) {}
  void watch_factor(Number /*x*/) {}
  bool failed(Number /*carry*/) const { return false; }
};

/// Something for each vector of a panel's lanes.
template <class Value>
struct PerVector : Scratch<Value> {
  /// The first `set` of them start as `value`.
  PerVector(int64_t count, int64_t set, const Value& value) : Scratch<Value>(count) {
    std::fill_n(this->data(), set, value);
  }
};

/// Starts the lanes from what is carried into them. False if the arithmetic cannot take that.
template <class Arithmetic, class L, class T>
bool resume(const Tiles<T>& tiles, Scaled<double> Carried::*part, typename Arithmetic::Number* vectors) {
  if constexpr (math::Vector<L>) {
    for (int lane = 0; lane < std::ssize(tiles.carried()); ++lane) {
      if (!Arithmetic::set(vectors[lane / kWidth<L>], lane % kWidth<L>, tiles.carried()[lane].*part)) return false;
    }
  }
  return true;
}

/// Runs `step(arithmetic, carry, place)` over a tile, for `Group` vectors at a time so that their latencies overlap.
/// Other tiles are fetched meanwhile. Returns false if the arithmetic failed.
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
      const int64_t now = Backwards ? steps - 1 - k : k;
      for (int line = 0; line < kLinesPerStep; ++line) (ahead.next_line(), ...);
#pragma GCC unroll 4
      for (int v = 0; v < Group; ++v) step(arithmetic[v], carry[v], Place{now, lane + v * kWidth<L>});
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

}  // namespace spool::detail::cpu::scans
