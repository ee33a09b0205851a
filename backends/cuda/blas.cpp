#include <spool/backends/cuda/blas.h>
#include <spool/backends/cuda/library.h>
#include <spool/backends/walk.h>
#include <spool/core/cuda.h>
#include <spool/core/op.h>

#include <cublas_v2.h>

#include <climits>

namespace spool::detail::gpu {
namespace {

struct Library : SharedLibrary {
  Library() : SharedLibrary("matmul", concat("libcublas.so.", CUBLAS_VER_MAJOR)) {}

  // The header overloads this one, so its type is spelled out. The cast below holds it to the header.
  using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                              const void*, cudaDataType, int, long long, const void*, cudaDataType, int, long long,
                              const void*, void*, cudaDataType, int, long long, int, cublasComputeType_t,
                              cublasGemmAlgo_t);
  static_assert(std::is_pointer_v<decltype(static_cast<Gemm*>(cublasGemmStridedBatchedEx))>);

  SPOOL_FIND(create, cublasCreate_v2);
  SPOOL_FIND(set_stream, cublasSetStream_v2);
  SPOOL_FIND(set_math_mode, cublasSetMathMode);
  SPOOL_FIND(describe, cublasGetStatusString);
  Gemm* const gemm = find<Gemm>("cublasGemmStridedBatchedEx");

  void check(cublasStatus_t status, const char* doing) const {
    if (status != CUBLAS_STATUS_SUCCESS) fail("matmul", doing, " failed in cuBLAS: ", describe(status));
  }
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

/// A handle for each stream, which is one of cuBLAS's conditions for the same bits on every run.
cublasHandle_t handle_for(const Library& blas, Queue& queue) {
  if (queue.blas != nullptr) return queue.blas;
  cublasHandle_t handle = nullptr;
  if (blas.create(&handle) != CUBLAS_STATUS_SUCCESS) {
    cuda::empty_cache();  // it needs memory of its own
    blas.check(blas.create(&handle), "starting");
  }
  blas.check(blas.set_stream(handle, queue.stream), "setting the stream");
  // Or it may add up the parts of a split 16-bit product in 16 bits.
  blas.check(blas.set_math_mode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "setting the precision");
  return queue.blas = handle;
}

/// A stack of matrices as cuBLAS reads it. It is column-major, so to it a row-major matrix is the transpose.
struct Stack {
  const void* data;
  cublasOperation_t operation;
  int pitch;
  int64_t stride;
};

/// In place, if one axis of the matrices is dense and they are evenly spaced. Else a dense copy.
Stack stack_of(Work& work, const View& view) {
  const int64_t last = view.sizes.rank() - 1;
  const Walk batch = walk_of(std::array{&view}, view.sizes, (AxisMask{1} << (last - 1)) - 1);
  const int64_t stride = batch.columns().strides[0] / element_size(view.dtype);
  for (const int64_t dense : {last, last - 1}) {
    const int64_t other = 2 * last - 1 - dense;
    const int64_t pitch = view.sizes[other] == 1 ? view.sizes[dense] : view.strides[other];
    if (batch.count() == batch.columns().size && (view.strides[dense] == 1 || view.sizes[dense] == 1) &&
        pitch >= view.sizes[dense] && pitch <= INT_MAX) {
      return {view.data, dense == last ? CUBLAS_OP_N : CUBLAS_OP_T, static_cast<int>(pitch), stride};
    }
  }
  View copy = view;
  copy.data = work.scratch<std::byte>(view.numel * element_size(view.dtype));
  copy.strides = dense_strides(view.sizes);
  copy.refresh();
  launch(work.op(), KernelId::kCopy, view.dtype, {&copy}, {&view});
  return stack_of(work, copy);
}

cudaDataType data_type(Dtype dtype) {
  if (is_half(dtype)) return dtype == kFloat16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

cublasComputeType_t compute_type(Dtype dtype) {
  if (dtype == kFloat64) return CUBLAS_COMPUTE_64F;
  return dtype == kFloat32 && cuda::allow_tf32() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

struct Sizes {
  int64_t m, n, k, batch;

  Sizes(const View& out, const View& a)
      : m(out.sizes[out.sizes.rank() - 2]), n(out.sizes.back()), k(a.sizes.back()), batch(out.numel / (m * n)) {}
};

}  // namespace

void start_blas(Queue& queue) { handle_for(library(), queue); }

bool blas_takes(const View& out, const View& a) {
  const auto [m, n, k, batch] = Sizes(out, a);
  return is_floating(out.dtype) && k > 0 && std::max({m, n, k, batch}) <= INT_MAX;
}

void blas_product(Work& work, const View& out, const View& a, const View& b, bool accumulate) {
  const Library& blas = library();
  const auto [m, n, k, batch] = Sizes(out, a);
  const Stack left = stack_of(work, a);
  const Stack right = stack_of(work, b);
  const cudaDataType type = data_type(out.dtype);
  // The two factors have the compute type.
  const auto factor = [&](bool is_one) -> const void* {
    static constexpr float kFloats[] = {0, 1};
    static constexpr double kDoubles[] = {0, 1};
    if (out.dtype == kFloat64) return &kDoubles[is_one ? 1 : 0];
    return &kFloats[is_one ? 1 : 0];
  };

  const std::lock_guard lock(work.queue().mutex);
  // out' = b' a'.
  blas.check(
      blas.gemm(handle_for(blas, work.queue()), right.operation, left.operation, static_cast<int>(n),
                static_cast<int>(m), static_cast<int>(k), factor(true), right.data, type, right.pitch, right.stride,
                left.data, type, left.pitch, left.stride, factor(accumulate), out.data, type, static_cast<int>(n),
                m * n, static_cast<int>(batch), compute_type(out.dtype), CUBLAS_GEMM_DEFAULT),
      "a product");
}

}  // namespace spool::detail::gpu
