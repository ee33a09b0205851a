#pragma once

#include <spool/core/backend.h>

#include <cmath>

namespace spool::detail::cpu::dense {

/// Some doubles that it does not own, with distances in elements.
struct Matrix {
  double* data = nullptr;
  int64_t rows = 0, columns = 0;
  int64_t down = 0, across = 0;

  double& operator()(int64_t row, int64_t column) const { return data[row * down + column * across]; }
  double* at(int64_t row, int64_t column) const { return data + row * down + column * across; }
  Matrix block(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {at(row, column), height, width, down, across};
  }
  Matrix from(int64_t row, int64_t column) const { return block(row, column, rows - row, columns - column); }
  Matrix upside_down() const { return {at(rows - 1, 0), rows, columns, -down, across}; }
  Matrix t() const { return {data, columns, rows, across, down}; }
};

/// One matrix of a stack of any layout.
inline Matrix member_of(const View& view, int64_t member) {
  const int64_t rank = view.sizes.rank();
  auto* data = reinterpret_cast<double*>(view.data);
  for (int64_t axis = rank - 3; axis > 0 && member > 0; member /= view.sizes[axis--])
    data += member % view.sizes[axis] * view.strides[axis];
  return {data + member * view.strides[0], view.sizes[rank - 2], view.sizes[rank - 1], view.strides[rank - 2],
          view.strides[rank - 1]};
}

/// The one number that an output has for each matrix.
template <class T>
T& number_of(const KernelCall& call, size_t output, int64_t member) {
  return reinterpret_cast<T*>(call.outputs[output]->data)[member];
}

/// Whether pivot k of LU factors is no more than that part of the products that were taken from it.
inline bool is_pivot_within(const Matrix& lu, int64_t k, double part) {
  double taken = 0;
  for (int64_t j = 0; j < k; ++j) taken += std::abs(lu(k, j) * lu(j, k));
  return std::abs(lu(k, k)) <= (std::isfinite(taken) ? taken * part : 0);
}

inline bool are_pivots_sound(const Matrix& lu) {
  for (int64_t k = 0; k < lu.rows; ++k) {
    if (is_pivot_within(lu, k, kSuspectPivot)) return false;
  }
  return true;
}

/// Writes the results of `slogdet`, given the factors and the sign of their swaps.
inline void store_slogdet(const KernelCall& call, int64_t member, const Matrix& lu, double sign) {
  const bool is_sound = are_pivots_sound(lu);
  double logarithm = 0;
  for (int64_t k = 0; k < lu.rows; ++k) {
    const double pivot = !is_sound && is_pivot_within(lu, k, kLostPivot) ? 0 : lu(k, k);
    logarithm += std::log(std::abs(pivot));
    sign *= (pivot > 0 ? 1 : 0) - (pivot < 0 ? 1 : 0);
  }
  number_of<double>(call, 0, member) = logarithm;
  number_of<double>(call, 1, member) = sign;
  number_of<bool>(call, 2, member) = is_sound;
}

/// Runs that kernel on matrices of up to kSmallOrder rows. It is built once, not for each instruction set.
void run_on_small_matrices(KernelId id, const KernelCall& call);

}  // namespace spool::detail::cpu::dense
