// Matrix products with too little work to pay for packing. Each sum is taken in its order, from zero.
#pragma once

#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/simd.h>
#include <spool/core/backend.h>

namespace spool::detail::cpu {

constexpr bool is_tiny_product(int64_t m, int64_t n, int64_t k) {
  return m <= 16 && n <= 16 && k <= 16 && m * n * k <= 256;
}

/// c = bias + a b, where c has dense rows and a bias without data is zero.
template <class T>
SPOOL_INLINE void multiply_tiny(Grid c, Grid a, Grid b, Grid bias, int64_t m, int64_t n, int64_t k) {
  const auto at = [](const Grid& matrix, int64_t row, int64_t column) -> T& {
    return *reinterpret_cast<T*>(matrix.at(row, column).data);
  };
  if constexpr (std::floating_point<T>) {
    using L = LaneOf<T>;
    if (n >= 4 && m >= 2 && bias.data == nullptr) {  // enough to pay for putting the rows of b in lanes
      for (int64_t left = 0; left < n; left += kWidth<L>) {
        const int64_t count = std::min<int64_t>(n - left, kWidth<L>);
        L rows[16];
        for (int64_t p = 0; p < k; ++p) {
          rows[p] = b.has_rows_of<T>() ? load_some(&at(b, p, left), count) : L{};
          for (int64_t j = 0; j < count && !b.has_rows_of<T>(); ++j) rows[p][j] = at(b, p, left + j);
        }
        for (int64_t i = 0; i < m; ++i) {
          L sums{};
          for (int64_t p = 0; p < k; ++p) sums += at(a, i, p) * rows[p];
          store_some(&at(c, i, left), count, sums);
        }
      }
      return;
    }
  }
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      T sum = bias.data != nullptr ? at(bias, i, j) : T{};
      for (int64_t p = 0; p < k; ++p) sum += at(a, i, p) * at(b, p, j);
      at(c, i, j) = sum;
    }
  }
}

/// The sums of a row run side by side. N and K are the sizes, or 0 for any.
template <class T, int N, int K, bool Adds>
void product_instruction(const Instruction& self, std::byte* frame) {
  const Instruction own = self;
  const int64_t n = N > 0 ? N : own.sizes[1];
  const int64_t k = K > 0 ? K : own.sizes[2];
  const T* __restrict a = own.input<T>(0, frame);
  const T* __restrict b = own.input<T>(1, frame);
  const T* __restrict addend = own.input<T>(2, frame);
  T* __restrict c = own.output<T>(frame);
  for (int64_t i = 0; i < own.sizes[0]; ++i, a += own.steps[0], c += n, addend += n * own.steps[4]) {
    T sums[N > 0 ? N : 16] = {};
    for (int64_t p = 0; p < k; ++p) {
      for (int64_t j = 0; j < n; ++j) sums[j] += a[p * own.steps[1]] * b[p * own.steps[2] + j * own.steps[3]];
    }
    for (int64_t j = 0; j < n; ++j) c[j] = Adds ? sums[j] + addend[j * own.steps[4]] : sums[j];
  }
}

template <class T>
Instruction::Run encode_product(const Instruction& instruction, bool adds) {
  const auto [m, n, k] = instruction.sizes;
  if (!is_tiny_product(m, n, k)) return nullptr;
  if (n > 4 || k > 4) return adds ? product_instruction<T, 0, 0, true> : product_instruction<T, 0, 0, false>;
  constexpr auto kBySizes = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{product_instruction<T, I / 8 + 1, I / 2 % 4 + 1, I % 2 != 0>...};
  }
  (std::make_integer_sequence<int, 32>());
  return kBySizes[(n - 1) * 8 + (k - 1) * 2 + (adds ? 1 : 0)];
}

}  // namespace spool::detail::cpu
