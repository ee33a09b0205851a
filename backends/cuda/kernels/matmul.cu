#include <spool/backends/cuda/kernels/fold.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/operand.h>
#include <spool/backends/cuda/work.h>
#include <spool/core/op.h>

namespace spool::detail::gpu {
namespace {

constexpr int kProduct = 0;
constexpr int kA = 1;
constexpr int kB = 2;
constexpr int kBias = 3;

/// A sum of products for each element of the result: for integers, and for sizes that cuBLAS does not take.
template <class T>
struct DotProducts {
  using State = T;
  static constexpr int kBatch = 4;

  Operand<T> operands[4];
  Layout<4> elements;
  int64_t a_stride, b_stride;

  SPOOL_DEVICE static T identity() { return 0; }
  SPOOL_DEVICE static T merge(T a, T b) { return a + b; }
  SPOOL_DEVICE Offsets<4> open(int64_t element) const { return elements(element); }
  SPOOL_DEVICE T read(const Offsets<4>& at, int64_t step) const {
    return operands[kA].read(at.of[kA] + step * a_stride) * operands[kB].read(at.of[kB] + step * b_stride);
  }
  SPOOL_DEVICE T add(T sum, T product, int64_t /*step*/) const { return sum + product; }
  SPOOL_DEVICE void finish(const Offsets<4>& at, T sum) const {
    operands[kProduct].write(at.of[kProduct], sum + operands[kBias].read(at.of[kBias]));
  }
};

template <class T>
void multiply_plainly(Work& work, const View& out, View a, View b, const View* bias) {
  const int64_t last = out.sizes.rank() - 1;
  const int64_t depth = std::exchange(a.sizes[last], 1);
  b.sizes[last - 1] = 1;
  const int64_t size = element_size(out.dtype);
  const DotProducts<T> job{{Operand<T>(&out), Operand<T>(&a), Operand<T>(&b), Operand<T>(bias)},
                           Layout<4>(walk_of(std::array<const View*, 4>{&out, &a, &b, bias}, out.sizes)),
                           a.strides[last] * size,
                           b.strides[last - 1] * size};
  fold(work, job, out.numel, depth, out.sizes[last] == 1 || is_denser(b.strides[last - 1], b.strides[last]));
}

template <class T>
void matmul(const KernelCall& call) {
  Work work(call);
  const View& out = *call.outputs[0];
  const View& a = *call.inputs[0];
  const View& b = *call.inputs[1];
  const View* bias = call.inputs.size() > 2 ? call.inputs[2] : nullptr;
  if (!blas_takes(out, a)) return multiply_plainly<T>(work, out, a, b, bias);
  blas_product(work, out, a, b, bias);
}

}  // namespace

void add_matmul_kernels(KernelTable& table) {
  table.add(KernelId::kMatmul, kFloat32, matmul<double>);
  table.add(KernelId::kMatmul, kFloat64, matmul<double>);
  table.add(KernelId::kMatmul, kInt64, matmul<int64_t>);
}

}  // namespace spool::detail::gpu
