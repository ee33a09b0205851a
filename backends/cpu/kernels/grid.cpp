#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/short_floats.h>

#include <algorithm>
#include <cstdlib>

namespace spool::detail::cpu {
namespace {

using Words = uint32_t __attribute__((vector_size(16)));

/// For at least 16 bytes. The last move overlaps the one before, so a short row needs no loop over its elements.
SPOOL_INLINE void move_short(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes < 32) {
    std::memcpy(to, from, 16);
    std::memcpy(to + bytes - 16, from + bytes - 16, 16);
    return;
  }
  for (int64_t at = 0; at < bytes; at += 32) {
    const int64_t first = std::min(at, bytes - 32);
    std::memcpy(to + first, from + first, 32);
  }
}

/// Every second word, as in a phase of an image or the real parts of complex numbers. It reads no word past the last.
SPOOL_INLINE void move_every_second(std::byte* to, const std::byte* from, int64_t count) {
  for (int64_t at = 0; at < count; at += 4) {
    const int64_t first = std::min(at, count - 4);
    Words low;
    Words high;
    std::memcpy(&low, from + 2 * first * sizeof(uint32_t), sizeof low);
    std::memcpy(&high, from + (2 * first + 3) * sizeof(uint32_t), sizeof high);
    const Words picked = __builtin_shufflevector(low, high, 0, 2, 5, 7);
    std::memcpy(to + first * sizeof(uint32_t), &picked, sizeof picked);
  }
}

/// The hardware does not foresee short runs that lie a page or more apart, such as a band of a transposed matrix.
SPOOL_INLINE void prefetch_short_row(const Grid& grid, int64_t row, int64_t columns) {
  constexpr int64_t kLine = 64;
  const int64_t bytes = columns * grid.column_stride;
  if (grid.row_stride < 4096 || grid.column_stride > kLine || bytes > 16 * kLine) return;
  for (int64_t at = 0; at < bytes; at += kLine) __builtin_prefetch(grid.at(row, 0).data + at);
}

/// Moves bits, so one loop serves all the dtypes of a size.
template <class Word>
void move_words(const Grid to, const Grid from, int64_t rows, int64_t columns) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(Word));
  if constexpr (kSize == 4 || kSize == 8) {  // a column that is broadcast along short rows
    constexpr int64_t kLane = math::kVectorBytes / kSize;
    if (to.column_stride == kSize && from.column_stride == 0 && columns >= kLane && columns <= 2 * kLane) {
      for (int64_t row = 0; row < rows; ++row) {
        const Word value = *reinterpret_cast<const Word*>(from.at(row, 0).data);
        for (const int64_t first : {int64_t{0}, columns - kLane})
          std::fill_n(reinterpret_cast<Word*>(to.at(row, first).data), kLane, value);
      }
      return;
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    std::byte* target = to.at(row, 0).data;
    const std::byte* source = from.at(row, 0).data;
    if (to.column_stride == kSize && from.column_stride == kSize && columns >= 64) {
      std::memcpy(target, source, columns * kSize);
    } else if (to.column_stride == kSize && from.column_stride == kSize && columns * kSize >= 16) {
      move_short(target, source, columns * kSize);
    } else if (to.column_stride == kSize && from.column_stride == -kSize) {
      const auto* end = reinterpret_cast<const Word*>(source) + 1;
      std::reverse_copy(end - columns, end, reinterpret_cast<Word*>(target));
    } else if (kSize == 4 && to.column_stride == kSize && from.column_stride == 2 * kSize && columns >= 4) {
      move_every_second(target, source, columns);
    } else if (to.column_stride == kSize && from.column_stride == 0) {
      std::fill_n(reinterpret_cast<Word*>(target), columns, Word(*reinterpret_cast<const Word*>(source)));
    } else {
      prefetch_short_row(from, std::min(row + 2, rows - 1), columns);
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns; ++i) {
        std::memcpy(target + i * to.column_stride, source + i * from.column_stride, kSize);
      }
    }
  }
}

void move_rows(const Grid& to, const Grid& from, int64_t rows, int64_t columns) {
  struct Pair {
    uint64_t first, second;
  };
  switch (element_size(to.dtype)) {
    case 1:
      return move_words<uint8_t>(to, from, rows, columns);
    case 2:
      return move_words<uint16_t>(to, from, rows, columns);
    case 4:
      return move_words<uint32_t>(to, from, rows, columns);
    case 8:
      return move_words<uint64_t>(to, from, rows, columns);
    default:
      return move_words<Pair>(to, from, rows, columns);
  }
}

/// Whether the first is a 16-bit form of the second.
template <class Short, class Long>
constexpr bool kIsShort = (std::same_as<Short, Half> || std::same_as<Short, BFloat16>)&&std::same_as<Long, float>;

template <class To, class From>
void convert_array(std::byte* __restrict to, const std::byte* __restrict from, int64_t count) {
  int64_t i = 0;
  if constexpr (kIsShort<To, From>) {
    for (; i + 2 * kWidth<Floats> <= count; i += 2 * kWidth<Floats>)
      store_two_short(reinterpret_cast<To*>(to) + i, reinterpret_cast<const float*>(from) + i);
  }
#pragma GCC unroll 4
  for (; (kIsShort<To, From> || kIsShort<From, To>)&&i + kWidth<Floats> <= count; i += kWidth<Floats>) {
    if constexpr (kIsShort<To, From>) {
      store_short(reinterpret_cast<To*>(to) + i, kWidth<Floats>,
                  load<Floats>(reinterpret_cast<const float*>(from) + i));
    } else if constexpr (kIsShort<From, To>) {
      store(reinterpret_cast<float*>(to) + i, load_wide<float>(reinterpret_cast<const From*>(from) + i));
    }
  }
  for (; i < count; ++i) {
    if constexpr (std::same_as<From, bool>) {  // as a byte, since compilers do not vectorise loads of bool
      reinterpret_cast<To*>(to)[i] = convert<To>((static_cast<int32_t>(from[i]) + 255) >> 8);
    } else {
      reinterpret_cast<To*>(to)[i] = convert<To>(reinterpret_cast<const From*>(from)[i]);
    }
  }
}

/// There are ninety conversions, so each is compiled for dense arrays alone. A side that is not dense goes
/// through a buffer.
void convert_rows(const Grid& to, const Grid& from, int64_t rows, int64_t columns) {
  constexpr int64_t kBuffered = 256;
  alignas(64) std::byte before[16 * kBuffered];
  alignas(64) std::byte after[16 * kBuffered];
  const Converter convert = converter(to.dtype, from.dtype);
  const Grid gathered{before, from.dtype, 0, element_size(from.dtype)};
  const Grid converted{after, to.dtype, 0, from.column_stride == 0 ? 0 : element_size(to.dtype)};
  const bool dense_source = from.column_stride == gathered.column_stride;
  const bool dense_target = to.column_stride == element_size(to.dtype);
  const int64_t step = (dense_source && dense_target) || from.column_stride == 0 ? columns : kBuffered;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += step) {
      const int64_t count = std::min(step, columns - column);
      const Grid source = from.at(row, column);
      const Grid target = to.at(row, column);
      if (from.column_stride == 0) {
        convert(after, source.data, 1);
      } else {
        if (!dense_source) move_rows(gathered, source, 1, count);
        convert(dense_target ? target.data : after, dense_source ? source.data : before, count);
      }
      if (!dense_target || from.column_stride == 0) move_rows(target, converted, 1, count);
    }
  }
}

void copy_by_rows(const Grid& to, const Grid& from, int64_t rows, int64_t columns) {
  (to.dtype == from.dtype ? move_rows : convert_rows)(to, from, rows, columns);
}

#ifdef __AVX2__
constexpr int kSquares = 2;
using WordRow = uint32_t __attribute__((vector_size(32)));
#define SPOOL_IN_EACH_SQUARE(a, b, c, d)                                                             \
  (a) + (a) / 4 * 4, (b) + (b) / 4 * 4, (c) + (c) / 4 * 4, (d) + (d) / 4 * 4, (a) + (a) / 4 * 4 + 4, \
      (b) + (b) / 4 * 4 + 4, (c) + (c) / 4 * 4 + 4, (d) + (d) / 4 * 4 + 4
#else
constexpr int kSquares = 1;
using WordRow = Words;
#define SPOOL_IN_EACH_SQUARE(a, b, c, d) a, b, c, d
#endif

/// Transposes squares of 16-byte rows, which lie side by side in `to`.
template <int Size>
SPOOL_INLINE void transpose_squares(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride) {
  constexpr int kSide = 16 / Size;
  WordRow v[kSide];
  for (int i = 0; i < kSide; ++i) {
    Words first;
    Words last;
    std::memcpy(&first, from + i * from_stride, 16);
    std::memcpy(&last, from + (i + (kSquares - 1) * kSide) * from_stride, 16);
#ifdef __AVX2__
    v[i] = __builtin_shufflevector(first, last, 0, 1, 2, 3, 4, 5, 6, 7);
#else
    v[i] = first;
#endif
  }
  const auto write = [&](int row, WordRow a, WordRow b) {
    const WordRow low = __builtin_shufflevector(a, b, SPOOL_IN_EACH_SQUARE(0, 1, 4, 5));
    const WordRow high = __builtin_shufflevector(a, b, SPOOL_IN_EACH_SQUARE(2, 3, 6, 7));
    std::memcpy(to + row * to_stride, &low, sizeof low);
    std::memcpy(to + (row + 1) * to_stride, &high, sizeof high);
  };
  if constexpr (Size == 8) {
    write(0, v[0], v[1]);
  } else {
    write(0, __builtin_shufflevector(v[0], v[1], SPOOL_IN_EACH_SQUARE(0, 4, 1, 5)),
          __builtin_shufflevector(v[2], v[3], SPOOL_IN_EACH_SQUARE(0, 4, 1, 5)));
    write(2, __builtin_shufflevector(v[0], v[1], SPOOL_IN_EACH_SQUARE(2, 6, 3, 7)),
          __builtin_shufflevector(v[2], v[3], SPOOL_IN_EACH_SQUARE(2, 6, 3, 7)));
  }
}

/// `to` has dense rows and `from` dense columns. The inner loop follows whichever has the wider stride: its
/// lines may all fall into one set of the cache, so each is finished at once.
template <int Size>
void transpose_grid(const Grid to, const Grid from, int64_t rows, int64_t columns) {
  constexpr int kSide = 16 / Size;
  const int64_t whole_rows = rows - rows % kSide;
  const int64_t whole_columns = columns - columns % (kSquares * kSide);
  const auto square = [&](int64_t row, int64_t column) {
    transpose_squares<Size>(to.data + row * to.row_stride + column * Size, to.row_stride,
                            from.data + column * from.column_stride + row * Size, from.column_stride);
  };
  if (std::abs(from.column_stride) > std::abs(to.row_stride)) {
    for (int64_t column = 0; column < whole_columns; column += kSquares * kSide) {
      for (int64_t row = 0; row < whole_rows; row += kSide) square(row, column);
    }
  } else {
    for (int64_t row = 0; row < whole_rows; row += kSide) {
      for (int64_t column = 0; column < whole_columns; column += kSquares * kSide) square(row, column);
    }
  }
  if (whole_rows < rows) copy_by_rows(to.at(whole_rows, 0), from.at(whole_rows, 0), rows - whole_rows, whole_columns);
  if (whole_columns < columns) {
    copy_by_rows(to.at(0, whole_columns).transposed(), from.at(0, whole_columns).transposed(), columns - whole_columns,
                 rows);
  }
}

}  // namespace

Converter converter(Dtype to, Dtype from) {
  return visit_dtype(to, [&]<class To>(To) {
    return visit_dtype(from, []<class From>(From) -> Converter {
      if constexpr (std::same_as<To, From>) {
        return nullptr;
      } else {
        return convert_array<To, From>;
      }
    });
  });
}

void copy_grid(Grid to, Grid from, int64_t rows, int64_t columns) {
  const int64_t size = element_size(to.dtype);
  const auto is_one_run = [columns](const Grid& grid) { return grid.row_stride == columns * grid.column_stride; };
  if (rows == 1 || (is_one_run(to) && is_one_run(from))) return copy_by_rows(to, from, 1, rows * columns);
  if (to.row_stride == -size || from.row_stride == -element_size(from.dtype)) {
    for (Grid* grid : {&to, &from}) {
      *grid = grid->at(rows - 1, 0);
      grid->row_stride = -grid->row_stride;
    }
  }
  // Make the rows run along the target's dense side, unless that is too short to be worth a loop.
  if ((to.row_stride == size && to.column_stride != size && rows >= 4) || (columns < 4 && rows > columns)) {
    to = to.transposed();
    from = from.transposed();
    std::swap(rows, columns);
  }
  if (to.dtype == from.dtype && to.column_stride == size && from.row_stride == size && from.column_stride != size &&
      from.column_stride != 0) {
    if (size == 4) return transpose_grid<4>(to, from, rows, columns);
    if (size == 8) return transpose_grid<8>(to, from, rows, columns);
  }
  if (rows >= 8 && rows <= 64 && to.dtype == from.dtype && is_transposed(from.row_stride, from.column_stride))
    return copy_by_rows(to.transposed(), from.transposed(), columns, rows);
  copy_by_rows(to, from, rows, columns);
}

}  // namespace spool::detail::cpu
