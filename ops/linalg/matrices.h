// What the linear algebra shares. Its ops take float64 alone.
#pragma once

#include <spool/core/check.h>
#include <spool/core/tensor.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool::detail {

inline void check_matrices(const char* op, const Tensor& a, bool must_be_square) {
  if (a.dim() < 2 || (must_be_square && a.size(-1) != a.size(-2))) {
    fail(op, "shape ", a.sizes(), " is not that of ", must_be_square ? "square matrices" : "matrices");
  }
  if (!a.is_floating_point()) fail(op, "dtype ", a.dtype(), " is not supported");
}

inline Tensor checked_wide(const char* op, const Tensor& a, bool must_be_square) {
  check_matrices(op, a, must_be_square);
  return to(a, kFloat64);
}

inline Tensor rounded_like(const Tensor& x, const Tensor& like) { return contiguous(to(x, like.dtype())); }

/// The axes before the last two, and then `rest`.
inline Shape batch_and(const Tensor& a, const Shape& rest = {}) {
  Shape shape;
  for (int64_t axis = 0; axis < a.dim() - 2; ++axis) shape.push_back(a.size(axis));
  for (const int64_t size : rest) shape.push_back(size);
  return shape;
}

Tensor symmetric_part(const Tensor& a);

/// A symmetric matrix from its lower triangle. The gradient is passed on as it is, as if all of it had been read.
Tensor assumed_symmetric(const Tensor& a);

/// The same, for use in a gradient function.
Tensor mirrored_gradient(const Tensor& a);

/// The gradient of each output, with final zeros where there is none.
Tensors gradients_or_zeros(const Context& e);

/// A copy in the form that the kernels take.
inline Tensor to_columns(const Tensor& a) {
  return view(clone(mT(a)), {checked_numel("linalg", batch_and(a)), a.size(-1), a.size(-2)});
}
/// Back from that form, with the batch shape of `like`.
inline Tensor from_columns(const Tensor& stack, const Tensor& like) {
  return mT(view(stack, batch_and(like, {stack.size(1), stack.size(2)})));
}

/// `to_columns` of the symmetric part, which is its own transpose.
inline Tensor symmetric_columns(const Tensor& a) {
  return view(contiguous(symmetric_part(a)), {checked_numel("linalg", batch_and(a)), a.size(-1), a.size(-1)});
}

inline Tensor info_for(const Tensor& columns) { return zeros(columns.size(0), columns.options().dtype(kInt32)); }

/// It does nothing for matrices with no elements.
inline void run_solver(KernelId kernel, std::initializer_list<const View*> outputs,
                       std::initializer_list<const View*> inputs = {}) {
  if ((*outputs.begin())->numel > 0) launch("linalg", kernel, kFloat64, outputs, inputs);
}

/// Refuses the first matrix of a batch that has a flag set among its `flags`, whose last axis is the matrix's own.
/// The message ends in that flag's position, counted from 1.
inline void refuse_flagged(const Tensor& flags, const char* complaint, bool with_position = true) {
  check_values("linalg", ~flags, {}, [=, rank = flags.dim()](const Tensors& in) {
    const auto [matrix, position] = std::div(argmin(in[0]).item<int64_t>(), in[0].size(-1));
    fail_domain("linalg", rank > 1 ? concat("matrix ", matrix, " of the batch ") : "the matrix ", complaint,
                with_position ? concat(position + 1) : "");
  });
}

/// Whether these go to the kernels that take any layout and have their checks inside, and not to LAPACK's routines.
inline bool has_checked_kernels(const Tensor& a) { return a.is_cpu() && a.numel() > 0; }

/// The result of one of those, of `shape`. Where it doubts a matrix, `look_closer` gets the inputs.
inline Tensor run_checked(KernelId kernel, const Call& call, const Shape& shape, const Complaint& look_closer) {
  Tensor result = allocate_tensor("linalg", shape, kFloat64, kCPU);
  const Tensor is_sound = allocate_tensor("linalg", batch_and(call.input(0)), kBool, kCPU);
  const std::array inputs{&call.view(0), view_of(*call.inputs.back())};
  launch(kernel, kFloat64,
         {call.op.name, std::array{view_of(result), view_of(is_sound)}, Views(inputs).first(call.inputs.size()),
          call.attributes});
  check_values("linalg", is_sound, {call.input(0)}, look_closer);
  return result;
}

/// Flags a matrix whose solutions would change wholly if its elements were rounded another way. The last axis has a few
/// trials of scattered changes, each relative to its element, so the scale of a row or a column plays no part.
template <class Solve>
Tensor singular_to_rounding(const Tensor& a, const Solve& solve) {
  constexpr int64_t kTrials = 4;
  const Tensor scatter = view(sin(square(arange(1, a.size(-1) * kTrials + 1, a.options()))), {-1, kTrials});
  const Tensor x = abs(solve(scatter * amax(abs(a), -1, true)));
  const Tensor change = abs(solve(cos(100 * scatter) * matmul(abs(a), x)));
  const Tensor largest = argmax(x, -2, true);
  return squeeze(gather(change, -2, largest) * 0x1p-48 > gather(x, -2, largest), -2);
}

template <class Solve>
void refuse_singular_to_rounding(const Tensor& a, const Solve& solve, const char* complaint) {
  refuse_flagged(singular_to_rounding(a, solve), complaint, false);
}

/// Whether B stands for a vector beside each matrix of A.
inline bool are_vectors(const Tensor& a, const Tensor& b) {
  return b.dim() == 1 || b.sizes() == batch_and(a, {a.size(-2)});
}

/// The determinants of square float64 matrices, with first and second derivatives that need no inverse.
Tensor det_by_cofactors(const Tensor& a);

/// The gradient of those.
Tensor cofactors(const Tensor& a);

}  // namespace spool::detail
