#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/thread_pool.h>

#include <cstdlib>
#include <cstring>

namespace spool::detail::cpu {
namespace {

constexpr int kTo = 0;
constexpr int kFrom = 1;

/// The source is dense along `rows` and the target along `columns`, so the copy goes in squares that fit the cache.
void copy_in_squares(const View& to, const View& from, const Walk& outer, const Axis& rows, const Axis& columns) {
  constexpr int64_t kArea = 4096;
  const int64_t height = std::min(rows.size, kArea / std::min<int64_t>(columns.size, 64));
  const int64_t width = std::min(columns.size, kArea / height);
  const int64_t down = divide_up(rows.size, height);
  const int64_t across = divide_up(columns.size, width);
  parallel_for(Partition(outer.count() * down * across, 2 * height * width), [&](int64_t begin, int64_t end) {
    for (int64_t square = begin; square < end; ++square) {
      const Strides offsets = outer.offsets(square / (down * across));
      const int64_t row = square / across % down * height;
      const int64_t column = square % across * width;
      const auto grid = [&](int k, const View& view) {
        return Grid{view.data + offsets[k], view.dtype, rows.strides[k], columns.strides[k]}.at(row, column);
      };
      copy_grid(grid(kTo, to), grid(kFrom, from), std::min(height, rows.size - row),
                std::min(width, columns.size - column));
    }
  });
}

void copy(const KernelCall& call) {
  const View& to = *call.outputs[0];
  const View& from = *call.inputs[0];
  const int64_t from_size = element_size(from.dtype);
  if (to.contiguous && (from.numel == 1 || (from.contiguous && from.numel == to.numel))) {
    const Grid target{to.data, to.dtype, 0, element_size(to.dtype)};
    const Grid source{from.data, from.dtype, 0, from.numel == 1 ? 0 : from_size};
    return parallel_for(Partition(to.numel, 1, 64), [&](int64_t begin, int64_t end) {
      copy_grid(target.at(0, begin), source.at(0, begin), 1, end - begin);
    });
  }

  Walk walk = walk_of(std::array{&to, &from}, to.sizes);
  for (int axis = 0; axis < walk.rank() - 1 && std::abs(walk.columns().strides[kFrom]) > from_size; ++axis) {
    if (walk[axis].strides[kFrom] != from_size) continue;
    const Axis rows = walk[axis];
    const Axis columns = walk.columns();
    Walk outer;
    for (int other = 0; other < walk.rank() - 1; ++other) {
      if (other != axis) outer.push_back(walk[other]);
    }
    return copy_in_squares(to, from, outer, rows, columns);
  }
  parallel_for(Partition(to.numel, 1, 64), [&](int64_t begin, int64_t end) {
    walk.for_each_rectangle(begin, end, [&](int64_t, const Strides& offsets, int64_t rows, int64_t columns) {
      copy_grid(grid_of(walk, kTo, to.data + offsets[kTo], to.dtype),
                grid_of(walk, kFrom, from.data + offsets[kFrom], from.dtype), rows, columns);
    });
  });
}

/// The output is [outer, first, middle, second, inner], with the diagonal across `first` and `second`. Each
/// piece zeroes a stretch of it, and writes the part of the diagonal that lies there while that is in the cache.
void diagonal_grad(const KernelCall& call) {
  const View& out = *call.outputs[0];
  const View& g = *call.inputs[0];
  const auto [offset, axis1, axis2] = call.attributes.as<DiagonalAxes>();
  const int64_t first = std::min(axis1, axis2);
  const int64_t second = std::max(axis1, axis2);
  const int64_t size = element_size(out.dtype);
  const int64_t length = g.sizes.back();
  const int64_t lines = out.sizes[first];
  const int64_t line_bytes = out.strides[first] * size;
  const int64_t inner = out.strides[second];
  const int64_t span = inner * out.sizes[second];
  const int64_t middle = out.strides[first] / span;
  // Element k of the diagonal is at first_start + k along `first`, and second_start + k along `second`.
  const int64_t shift = length == 0 ? 0 : (axis1 < axis2 ? offset : -offset);
  const int64_t first_start = std::max<int64_t>(-shift, 0);
  const int64_t second_start = std::max<int64_t>(shift, 0);
  const int64_t step = line_bytes + inner * size;

  // Writes the diagonals of `matrices` outer indices from `outer`, where they cross the lines from `low` to `high`.
  const auto write = [&](int64_t outer, int64_t matrices, int64_t low, int64_t high) {
    const int64_t k = std::max<int64_t>(low - first_start, 0);
    const int64_t count = std::min(high - first_start, length) - k;
    if (count <= 0) return;
    std::byte* to = out.data + (outer * lines + first_start) * line_bytes + second_start * inner * size + k * step;
    std::byte* from = g.data + (outer * middle * inner * length + k) * size;
    if (middle * inner == 1) {
      return copy_grid({to, out.dtype, lines * line_bytes, step}, {from, g.dtype, length * size, size}, matrices,
                       count);
    }
    for (int64_t matrix = 0; matrix < matrices; ++matrix, to += lines * line_bytes) {
      for (int64_t m = 0; m < middle; ++m, from += inner * length * size) {
        copy_grid({to + m * span * size, out.dtype, step, size}, {from, g.dtype, size, length * size}, count, inner);
      }
    }
  };

  const int64_t stretch = std::max<int64_t>((int64_t{64} << 10) / line_bytes, 1);
  parallel_for(Partition(out.numel / out.strides[first], divide_up(line_bytes, 8)), [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t low = begin % lines;
      const int64_t available = std::min(stretch, end - begin);
      const int64_t matrices = low == 0 ? std::max<int64_t>(available / lines, 1) : 1;
      const int64_t high = std::min(lines, low + available);
      std::memset(out.data + begin * line_bytes, 0, matrices * (high - low) * line_bytes);
      write(begin / lines, matrices, low, high);
      begin += matrices * (high - low);
    }
  });
}

}  // namespace

void add_copy_kernels(KernelTable& table) {
  table.add(KernelId::kCopy, copy);
  table.add(KernelId::kDiagonalGrad, diagonal_grad);
}

}  // namespace spool::detail::cpu
