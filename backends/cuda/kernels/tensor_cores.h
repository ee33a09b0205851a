// Products of small matrices by one warp, on the tensor cores of sm_80 and later. The inputs are 16-bit floats of type
// H, and the sums are float32. The layouts are those of mma.m16n8k16 in NVIDIA's "PTX ISA".
//
// A matrix in registers is cut into strips of 16 rows, and those into pieces of 8 rows and 8 columns. Each group of
// four lanes, a quad, holds one row of every piece, and each of its lanes holds two neighbouring columns.
#pragma once

#include <spool/backends/cuda/kernels/launch.h>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

/// Older GPUs lack these instructions, and are never given a kernel that uses them.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define SPOOL_SM80_ASM(...) __trap()
#pragma nv_diag_suppress 177, 549, 550  // the operands then seem unused, or used before they are set
#else
#define SPOOL_SM80_ASM(...) asm volatile(__VA_ARGS__)
#endif

namespace spool::detail::gpu {

inline constexpr int kStrip = 16;

SPOOL_DEVICE int lane_in_warp() { return static_cast<int>(threadIdx.x % kWarp); }

/// A lane's i-th row, of the two that it has in each strip.
SPOOL_DEVICE int own_row(int i) { return 8 * i + lane_in_warp() / 4; }
/// A lane's j-th column, of the two that it has in each piece.
SPOOL_DEVICE int own_column(int j) { return j / 2 * 8 + lane_in_warp() % 4 * 2 + j % 2; }

/// Combines what the four lanes of a row have.
template <class Combine>
SPOOL_DEVICE float across_quad(float value, const Combine& combine) {
  value = combine(value, __shfl_xor_sync(~0U, value, 1));
  return combine(value, __shfl_xor_sync(~0U, value, 2));
}

template <class H>
SPOOL_DEVICE uint32_t rounded_pair(float first, float second) {
  uint32_t pair = 0;
  if constexpr (std::same_as<H, __half>) {
    SPOOL_SM80_ASM("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    SPOOL_SM80_ASM("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

/// A matrix in global memory, whose rows are dense and start at multiples of 16 bytes. Beyond its ends it reads as 0.
struct Matrix {
  uint16_t* data;
  int rows, columns, pitch;

  SPOOL_DEVICE bool has(int row, int column) const { return row < rows && column < columns; }
  SPOOL_DEVICE uint16_t* at(int row, int column) const { return data + int64_t{row} * pitch + column; }
};

/// The results of products, by a lane's own rows and columns.
template <int Strips, int Columns>
struct Sums {
  static constexpr int kOwnRows = 2 * Strips;
  static constexpr int kOwnColumns = Columns / 4;

  float values[kOwnRows][kOwnColumns] = {};

  SPOOL_DEVICE float* operator[](int i) { return values[i]; }

  /// Calls `visit(value, i, j)` for the lane's elements.
  template <class Visit>
  SPOOL_DEVICE void for_each(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int j = 0; j < kOwnColumns; ++j) visit(values[i][j], i, j);
    }
  }

  /// Writes the lane's i-th row, times a factor.
  template <class H>
  SPOOL_DEVICE void store(const Matrix& to, int first_row, int i, float factor) const {
#pragma unroll
    for (int j = 0; j < kOwnColumns; j += 2) {
      const uint32_t pair = rounded_pair<H>(values[i][j] * factor, values[i][j + 1] * factor);
      if (to.has(first_row + own_row(i), own_column(j)))
        *reinterpret_cast<uint32_t*>(to.at(first_row + own_row(i), own_column(j))) = pair;
    }
  }
};

/// The left factor of a product. It lies as Sums do, so one product can feed the next without leaving the registers.
template <class H, int Strips, int Columns>
struct Factor {
  uint32_t pairs[2 * Strips][Columns / 8];

  SPOOL_DEVICE Factor(const Matrix& from, int first_row) {
#pragma unroll
    for (int i = 0; i < 2 * Strips; ++i) {
#pragma unroll
      for (int k = 0; k < Columns / 8; ++k) {
        const int row = first_row + own_row(i);
        const int column = own_column(2 * k);
        pairs[i][k] = from.has(row, column) ? *reinterpret_cast<const uint32_t*>(from.at(row, column)) : 0;
      }
    }
  }

  SPOOL_DEVICE explicit Factor(const Sums<Strips, Columns>& sums) {
#pragma unroll
    for (int i = 0; i < 2 * Strips; ++i) {
#pragma unroll
      for (int k = 0; k < Columns / 8; ++k)
        pairs[i][k] = rounded_pair<H>(sums.values[i][2 * k], sums.values[i][2 * k + 1]);
    }
  }
};

SPOOL_DEVICE uint32_t shared_address(const void* at) { return static_cast<uint32_t>(__cvta_generic_to_shared(at)); }

/// Starts to copy 16 bytes to shared memory, or zeros if the source does not exist.
SPOOL_DEVICE void start_copy(void* to, const void* from, bool exists) {
  SPOOL_SM80_ASM("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(exists ? 16 : 0)
                 : "memory");
}

/// Waits for the copies that all the threads of the block have started.
SPOOL_DEVICE void finish_copies() {
  SPOOL_SM80_ASM("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

/// The right factor of a product, in shared memory. The padding puts eight successive rows into different banks.
template <int Rows, int Columns>
struct alignas(16) Tile {
  uint16_t values[Rows][Columns + 8];

  /// All the threads of the block call this, and finish_copies() before they use the tile.
  template <int Threads>
  SPOOL_DEVICE void start_loading(const Matrix& from, int first_row) {
    constexpr int kCopiesOfRow = Columns / 8;
    const int column = static_cast<int>(threadIdx.x % kCopiesOfRow) * 8;
#pragma unroll
    for (int pass = 0; pass < Rows; pass += Threads / kCopiesOfRow) {
      const int row = pass + static_cast<int>(threadIdx.x / kCopiesOfRow);
      const bool exists = from.has(first_row + row, column);
      start_copy(&values[row][column], exists ? from.at(first_row + row, column) : from.data, exists);
    }
  }
};

/// Adds the product of 16 columns of `left`, from `k` on, with a right factor of 16 rows and 16 columns.
template <class H, int Strips, int Columns, int Depth>
SPOOL_DEVICE void add_square(Sums<Strips, Columns>& sums, int column, const Factor<H, Strips, Depth>& left, int k,
                             const uint32_t (&right)[4]) {
#pragma unroll
  for (int i = 0; i < 2 * Strips; i += 2) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* upper = sums[i] + column / 4 + 2 * half;
      float* lower = sums[i + 1] + column / 4 + 2 * half;
#define SPOOL_MMA(type)                                                                                     \
  SPOOL_SM80_ASM("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                     \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                     \
                 : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])                           \
                 : "r"(left.pairs[i][k / 8]), "r"(left.pairs[i + 1][k / 8]), "r"(left.pairs[i][k / 8 + 1]), \
                   "r"(left.pairs[i + 1][k / 8 + 1]), "r"(right[2 * half]), "r"(right[2 * half + 1]))
      if constexpr (std::same_as<H, __half>) {
        SPOOL_MMA("f16");
      } else {
        SPOOL_MMA("bf16");
      }
#undef SPOOL_MMA
    }
  }
}

/// left tile'. Each lane gives ldmatrix the address of one row of one of the four pieces that it loads.
template <class H, int Strips, int Rows, int Depth>
SPOOL_DEVICE Sums<Strips, Rows> times_transposed(const Factor<H, Strips, Depth>& left, const Tile<Rows, Depth>& tile) {
  const int lane = lane_in_warp();
  Sums<Strips, Rows> sums;
#pragma unroll
  for (int k = 0; k < Depth; k += 16) {
#pragma unroll
    for (int row = 0; row < Rows; row += 16) {
      uint32_t right[4];
      SPOOL_SM80_ASM("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(right[0]), "=r"(right[1]), "=r"(right[2]), "=r"(right[3])
                     : "r"(shared_address(&tile.values[row + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]))
                     : "memory");
      add_square(sums, row, left, k, right);
    }
  }
  return sums;
}

/// sums += left tile.
template <class H, int Strips, int Depth, int Columns>
SPOOL_DEVICE void add_product(Sums<Strips, Columns>& sums, const Factor<H, Strips, Depth>& left,
                              const Tile<Depth, Columns>& tile) {
  const int lane = lane_in_warp();
#pragma unroll
  for (int k = 0; k < Depth; k += 16) {
#pragma unroll
    for (int column = 0; column < Columns; column += 16) {
      uint32_t right[4];
      SPOOL_SM80_ASM("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(right[0]), "=r"(right[1]), "=r"(right[2]), "=r"(right[3])
                     : "r"(shared_address(&tile.values[k + lane % 16][column + lane / 16 * 8]))
                     : "memory");
      add_square(sums, column, left, k, right);
    }
  }
}

}  // namespace spool::detail::gpu
