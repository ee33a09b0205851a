#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/simd.h>

#include <algorithm>
#include <cstdlib>

namespace spool::detail::cpu {
namespace {

/// Moves bits, so one loop serves all the dtypes of a size.
template <class Word>
void move_words(const Grid to, const Grid from, int64_t rows, int64_t columns) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(Word));
  for (int64_t row = 0; row < rows; ++row) {
    std::byte* target = to.at(row, 0).data;
    const std::byte* source = from.at(row, 0).data;
    if (to.column_stride == kSize && from.column_stride == kSize && columns >= 64) {
      std::memcpy(target, source, columns * kSize);
    } else if (to.column_stride == kSize && from.column_stride == kSize) {
      Word* __restrict words = reinterpret_cast<Word*>(target);
      for (int64_t i = 0; i < columns; ++i) words[i] = reinterpret_cast<const Word*>(source)[i];
    } else if (to.column_stride == kSize && from.column_stride == 0) {
      std::fill_n(reinterpret_cast<Word*>(target), columns, Word(*reinterpret_cast<const Word*>(source)));
    } else {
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

using Converter = void (*)(std::byte* to, const std::byte* from, int64_t count);

template <class To, class From>
void convert_array(std::byte* __restrict to, const std::byte* __restrict from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::same_as<From, bool>) {  // as a byte, since compilers do not vectorise loads of bool
      reinterpret_cast<To*>(to)[i] = convert<To>((static_cast<int32_t>(from[i]) + 255) >> 8);
    } else {
      reinterpret_cast<To*>(to)[i] = convert<To>(reinterpret_cast<const From*>(from)[i]);
    }
  }
}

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

using Words = uint32_t __attribute__((vector_size(16)));

/// Transposes a square of 16-byte rows.
template <int Size>
SPOOL_INLINE void transpose_square(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride) {
  constexpr int kSide = 16 / Size;
  Words v[kSide];
  for (int i = 0; i < kSide; ++i) std::memcpy(&v[i], from + i * from_stride, 16);
  const auto write = [&](int row, Words a, Words b) {
    const Words low = __builtin_shufflevector(a, b, 0, 1, 4, 5);
    const Words high = __builtin_shufflevector(a, b, 2, 3, 6, 7);
    std::memcpy(to + row * to_stride, &low, 16);
    std::memcpy(to + (row + 1) * to_stride, &high, 16);
  };
  if constexpr (Size == 8) {
    write(0, v[0], v[1]);
  } else {
    write(0, __builtin_shufflevector(v[0], v[1], 0, 4, 1, 5), __builtin_shufflevector(v[2], v[3], 0, 4, 1, 5));
    write(2, __builtin_shufflevector(v[0], v[1], 2, 6, 3, 7), __builtin_shufflevector(v[2], v[3], 2, 6, 3, 7));
  }
}

/// `to` has dense rows and `from` dense columns. The inner loop follows whichever has the wider stride: its
/// lines may all fall into one set of the cache, so each is finished at once.
template <int Size>
void transpose_grid(const Grid to, const Grid from, int64_t rows, int64_t columns) {
  constexpr int kSide = 16 / Size;
  const int64_t whole_rows = rows - rows % kSide;
  const int64_t whole_columns = columns - columns % kSide;
  const auto square = [&](int64_t row, int64_t column) {
    transpose_square<Size>(to.data + row * to.row_stride + column * Size, to.row_stride,
                           from.data + column * from.column_stride + row * Size, from.column_stride);
  };
  if (std::abs(from.column_stride) > std::abs(to.row_stride)) {
    for (int64_t column = 0; column < whole_columns; column += kSide) {
      for (int64_t row = 0; row < whole_rows; row += kSide) square(row, column);
    }
  } else {
    for (int64_t row = 0; row < whole_rows; row += kSide) {
      for (int64_t column = 0; column < whole_columns; column += kSide) square(row, column);
    }
  }
  if (whole_rows < rows) copy_by_rows(to.at(whole_rows, 0), from.at(whole_rows, 0), rows - whole_rows, whole_columns);
  if (whole_columns < columns) {
    copy_by_rows(to.at(0, whole_columns).transposed(), from.at(0, whole_columns).transposed(), columns - whole_columns,
                 rows);
  }
}

}  // namespace

void copy_grid(Grid to, Grid from, int64_t rows, int64_t columns) {
  const int64_t size = element_size(to.dtype);
  if (rows == 1) return copy_by_rows(to, from, rows, columns);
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
  copy_by_rows(to, from, rows, columns);
}

}  // namespace spool::detail::cpu
