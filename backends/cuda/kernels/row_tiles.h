// For kernels that make several passes over each row of dense operands of one shape. A team holds a tile of its row in
// registers, so a row of up to 4,096 floats is read once, however many passes there are.
#pragma once

#include <spool/backends/cuda/kernels/packs.h>
#include <spool/backends/cuda/kernels/teams.h>

namespace spool::detail::gpu {

/// What one member holds: four packs.
template <class T>
inline constexpr int kHeld = 4 * Pack<T>::kSize;
template <class T>
using Held = Several<T, kHeld<T>>;

/// Steps are counted in 32 bits.
inline constexpr int64_t kLongestRow = 1 << 30;

/// In bytes, of an element of a dense floating operand.
template <class T>
SPOOL_DEVICE int64_t offset_in(const Operand<T>& operand, int64_t index) {
  return index * (operand.dtype == kFloat64 ? 8 : (operand.dtype == kFloat32 ? 4 : 2));
}

/// A member's share of a tile. Only the first `count` of its places lie inside the row.
struct Share {
  int first;  // step
  int count;
};

template <class T>
class RowTiles {
 public:
  static constexpr int kPack = Pack<T>::kSize;

  Teams teams;

  /// A row spans one axis, or else a first axis and the last ones. `operands` are all that will be fetched or
  /// written, and their dtypes are computed in T.
  RowTiles(const Shape& shape, AxisMask axes, Teams::Cut cut, std::initializer_list<const View*> operands)
      : RowTiles(walk_in_elements(shape, ~axes), walk_in_elements(shape, axes), cut) {
    for (const View* view : operands) is_packed_ = is_packed_ && (view == nullptr || is_pack_aligned(view->data));
  }

  SPOOL_DEVICE int64_t start_of(int64_t row) const { return starts_(row).of[0]; }

  /// In elements, from the start of the row.
  SPOOL_DEVICE int64_t offset_of(int step) const {
    const auto line = static_cast<int>(line_.small_quotient(step));
    return line * line_stride_ + (step - line * static_cast<int>(line_.value()));
  }

  SPOOL_DEVICE Share share(const Task& task, int tile) const {
    const int width = is_packed_ ? kPack : 1;
    const int first = static_cast<int>(task.begin) + tile * teams.members * kHeld<T> + teams.member() * width;
    const int left = math::max(static_cast<int>(task.end) - first, 0);
    return {first, math::min(((left + (1 << round_bits()) - 1) >> round_bits()) * width, kHeld<T>)};
  }

  /// Of a place in a share. The members take turns, by the pack or by the element.
  SPOOL_DEVICE int step_of(Share share, int place) const {
    return share.first + place / kPack * kPack * teams.members + place % kPack * (is_packed_ ? 1 : teams.members);
  }

  using Fetched = Several<Packed<T, kPack>, 4>;

  SPOOL_DEVICE Fetched fetch(const Operand<T>& operand, int64_t start, Share share, T padding) const {
    Fetched packs;
    if (is_packed_ || operand.data == nullptr) {
#pragma unroll
      for (int p = 0; p < 4; ++p) {
        packs.values[p] = Packed<T, kPack>::repeating(operand.data == nullptr ? operand.number : padding);
        if (operand.data != nullptr && p * kPack < share.count)
          packs.values[p] = Packed<T, kPack>::load(address(operand, start, step_of(share, p * kPack)), operand.dtype);
      }
    } else {
      const Held<T> values = read_each(operand, start, share, padding);
#pragma unroll
      for (int p = 0; p < 4; ++p) packs.values[p] = Packed<T, kPack>::of(pack_of(values, p));
    }
    return packs;
  }

  SPOOL_DEVICE static Held<T> values_of(const Fetched& packs) {
    Held<T> all;
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const Several<T, kPack> some = packs.values[p].values();
#pragma unroll
      for (int i = 0; i < kPack; ++i) all.values[p * kPack + i] = some.values[i];
    }
    return all;
  }

  SPOOL_DEVICE void write(const Operand<T>& operand, int64_t start, Share share, const Held<T>& values) const {
    if (!is_packed_) return write_each(operand, start, share, values);
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      if (p * kPack < share.count)
        Packed<T, kPack>::store(address(operand, start, step_of(share, p * kPack)), operand.dtype, pack_of(values, p));
    }
  }

 private:
  SPOOL_DEVICE std::byte* address(const Operand<T>& operand, int64_t start, int step) const {
    return operand.data + offset_in(operand, start + offset_of(step));
  }

  static Walk walk_in_elements(const Shape& shape, AxisMask axes) {
    const View bytes{.dtype = kUInt8, .sizes = shape, .strides = dense_strides(shape)};
    return walk_of(std::array{&bytes}, shape, axes);
  }

  RowTiles(const Walk& rows, const Walk& steps, Teams::Cut cut)
      : teams(rows.count(), steps.count(), steps.columns().strides[0] <= 1, kHeld<T>, cut), starts_(rows) {
    const bool is_dense = steps.columns().strides[0] <= 1;
    line_ = Divisor(is_dense ? steps.columns().size : 1);
    line_stride_ = is_dense ? steps.rows().strides[0] : steps.columns().strides[0];
    is_packed_ = is_dense && steps.columns().size % kPack == 0;
    member_bits_ = std::countr_zero(static_cast<unsigned>(teams.members));
  }

  /// The logarithm of the steps that the members take in one turn each.
  SPOOL_DEVICE int round_bits() const { return member_bits_ + (is_packed_ ? kPack / 2 : 0); }

  SPOOL_DEVICE static Several<T, kPack> pack_of(const Held<T>& all, int p) {
    Several<T, kPack> some;
#pragma unroll
    for (int i = 0; i < kPack; ++i) some.values[i] = all.values[p * kPack + i];
    return some;
  }

  /// A place past the end reads the last step again. So no branch comes between the loads, and they overlap.
  SPOOL_APART Held<T> read_each(Operand<T> operand, int64_t start, Share share, T padding) const {
    Held<T> all;
    const auto gather = [&]<class S>(S, const auto& convert) {
      S found[kHeld<T>];
#pragma unroll
      for (int i = 0; i < kHeld<T>; ++i) {
        const int step = math::min(share.first + i * teams.members, static_cast<int>(teams.length) - 1);
        found[i] = reinterpret_cast<const S*>(operand.data)[start + offset_of(step)];
      }
#pragma unroll
      for (int i = 0; i < kHeld<T>; ++i) all.values[i] = i < share.count ? convert(found[i]) : padding;
    };
    if (std::same_as<T, double> || operand.is_native()) {
      gather(T{}, [](T value) { return value; });
    } else {
      gather(uint16_t{}, [&](uint16_t bits) { return T{from_16_bits(bits, operand.dtype)}; });
    }
    return all;
  }

  SPOOL_APART void write_each(Operand<T> operand, int64_t start, Share share, Held<T> values) const {
#pragma unroll
    for (int i = 0; i < kHeld<T>; ++i) {
      if (i >= share.count) return;
      const int64_t at = start + offset_of(share.first + i * teams.members);
      if (std::same_as<T, double> || operand.is_native()) {
        reinterpret_cast<T*>(operand.data)[at] = values.values[i];
      } else {
        reinterpret_cast<uint16_t*>(operand.data)[at] = to_16_bits(static_cast<float>(values.values[i]), operand.dtype);
      }
    }
  }

  Layout<1> starts_;
  Divisor line_;  // the steps that lie side by side
  int64_t line_stride_;
  int member_bits_;
  bool is_packed_;
};

/// One team's passes over its stretch of a row of one or two inputs.
template <class T, int Inputs>
class Row {
 public:
  const Task task;
  const int64_t start;

  SPOOL_DEVICE Row(const RowTiles<T>& tiles, int64_t block, const Operand<T>* inputs, T padding = 0)
      : task(tiles.teams.task(block)),
        start(tiles.start_of(task.row)),
        tiles_(tiles),
        inputs_(inputs),
        padding_(padding) {}

  /// The member that stores what the team has found.
  SPOOL_DEVICE bool is_leader() const { return task.is_real && tiles_.teams.member() == 0; }

  /// Calls `visit(share, first input, last input)` for each tile.
  template <class Visit>
  SPOOL_DEVICE void for_each_tile(const Visit& visit) {
    int tile = 0;
#pragma unroll 1
    do {
      const Share share = tiles_.share(task, tile);
      if (!has_read_ || tiles_.teams.tiles > 1) {
        typename RowTiles<T>::Fetched packs[Inputs];
#pragma unroll
        for (int k = 0; k < Inputs; ++k) packs[k] = tiles_.fetch(inputs_[k], start, share, padding_);
#pragma unroll
        for (int k = 0; k < Inputs; ++k) held_[k] = RowTiles<T>::values_of(packs[k]);
      }
      visit(share, held_[0], held_[Inputs - 1]);
    } while (++tile < tiles_.teams.tiles);
    has_read_ = true;
  }

  /// The sum of `term(first input, last input)` over the team's stretch. The whole block must call it together.
  template <class Term>
  SPOOL_DEVICE T sum(const Term& term) {
    T total = 0;
    for_each_tile([&](Share share, const Held<T>& a, const Held<T>& b) {
      T part = 0;
#pragma unroll
      for (int i = 0; i < kHeld<T>; ++i) part += i < share.count ? term(a.values[i], b.values[i]) : 0;
      total += part;
    });
    return tiles_.teams.reduce(total, [](T a, T b) { return a + b; });
  }

  /// Writes `function(first input, last input, step)` for each step.
  template <class Function>
  SPOOL_DEVICE void write(const Operand<T>& output, const Function& function) {
    for_each_tile([&](Share share, const Held<T>& a, const Held<T>& b) {
      Held<T> results;
#pragma unroll
      for (int i = 0; i < kHeld<T>; ++i)
        results.values[i] = function(a.values[i], b.values[i], tiles_.step_of(share, i));
      tiles_.write(output, start, share, results);
    });
  }

 private:
  const RowTiles<T>& tiles_;
  const Operand<T>* inputs_;
  T padding_;
  Held<T> held_[Inputs];
  bool has_read_ = false;
};

struct AddEach {
  template <class T, int N>
  SPOOL_DEVICE Several<T, N> operator()(Several<T, N> a, const Several<T, N>& b) const {
#pragma unroll
    for (int k = 0; k < N; ++k) a.values[k] += b.values[k];
    return a;
  }
};

/// An operand that may be absent, which an empty view stands for. It then reads as `otherwise`.
template <class T>
Operand<T> optional_operand(const View* view, T otherwise = 0) {
  Operand<T> operand(view != nullptr && view->numel > 0 ? view : nullptr);
  operand.number = otherwise;
  return operand;
}

}  // namespace spool::detail::gpu
