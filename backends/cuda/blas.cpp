#include <spool/backends/cuda/dense.h>
#include <spool/backends/cuda/library.h>
#include <spool/backends/cuda/work.h>
#include <spool/backends/walk.h>
#include <spool/core/cuda.h>
#include <spool/core/op.h>

#include <cublasLt.h>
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
  SPOOL_FIND(set_workspace, cublasSetWorkspace_v2);
  SPOOL_FIND(describe, cublasGetStatusString);
  Gemm* const gemm = find<Gemm>("cublasGemmStridedBatchedEx");

  // Of cuBLASLt, which cuBLAS links to.
  SPOOL_FIND(init_product, cublasLtMatmulDescInit_internal);
  SPOOL_FIND(set_product, cublasLtMatmulDescSetAttribute);
  SPOOL_FIND(init_layout, cublasLtMatrixLayoutInit_internal);
  SPOOL_FIND(init_preference, cublasLtMatmulPreferenceInit_internal);
  SPOOL_FIND(set_preference, cublasLtMatmulPreferenceSetAttribute);
  SPOOL_FIND(choose, cublasLtMatmulAlgoGetHeuristic);
  SPOOL_FIND(multiply, cublasLtMatmul);

  void check(cublasStatus_t status, const char* doing) const {
    if (status != CUBLAS_STATUS_SUCCESS) fail("matmul", doing, " failed in cuBLAS: ", describe(status));
  }
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

/// What NVIDIA advises for Hopper, which needs the most.
constexpr size_t kWorkspaceBytes = size_t{32} << 20;

/// A handle for each stream, which is one of cuBLAS's conditions for the same bits on every run. Without a workspace
/// of ours, it would put an allocation into a graph at each product.
cublasHandle_t handle_for(const Library& blas, Queue& queue) {
  if (queue.blas != nullptr) return queue.blas;
  if (queue.blas_workspace == nullptr && cudaMalloc(&queue.blas_workspace, kWorkspaceBytes) != cudaSuccess) {
    cudaGetLastError();
    cuda::empty_cache();
    check(cudaMalloc(&queue.blas_workspace, kWorkspaceBytes), "allocating cuBLAS's workspace", "matmul");
  }
  cublasHandle_t handle = nullptr;
  if (blas.create(&handle) != CUBLAS_STATUS_SUCCESS) {
    cuda::empty_cache();  // it needs memory of its own
    blas.check(blas.create(&handle), "starting");
  }
  blas.check(blas.set_stream(handle, queue.stream), "setting the stream");  // first: it resets the workspace
  blas.check(blas.set_workspace(handle, queue.blas_workspace, kWorkspaceBytes), "setting the workspace");
  // Or it may add up the parts of a split 16-bit product in 16 bits.
  blas.check(blas.set_math_mode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "setting the precision");
  return queue.blas = handle;
}

/// A stack of matrices as cuBLAS reads it. It is column-major, so to it a row-major matrix is the transpose, and
/// it is asked for out' = b' a'.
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
  return stack_of(work, dense_copy(work, view));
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

/// 0 or 1, in the compute type.
const void* factor(Dtype dtype, bool is_one) {
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  if (dtype == kFloat64) return &kDoubles[is_one ? 1 : 0];
  return &kFloats[is_one ? 1 : 0];
}

/// One product that adds the bias as it stores its result. False if cuBLASLt has no kernel for that.
bool multiply_with_bias(Work& work, const View& out, const Sizes& sizes, const Stack& left, const Stack& right,
                        const View& bias) {
  if (sizes.batch != 1 || bias.sizes != Shape{sizes.n} || !bias.contiguous || bias.dtype != out.dtype ||
      !std::ranges::all_of(std::array<const void*, 4>{out.data, left.data, right.data, bias.data}, is_load_aligned))
    return false;
  const Library& blas = library();
  const auto describing = [&](cublasStatus_t status) { blas.check(status, "describing a product"); };

  cublasLtMatmulDescOpaque_t product;
  describing(blas.init_product(&product, sizeof product, compute_type(out.dtype), data_type(compute_dtype(out.dtype))));
  const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    describing(blas.set_product(&product, name, &value, sizeof value));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, right.operation);
  set(CUBLASLT_MATMUL_DESC_TRANSB, left.operation);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.data);

  // As the matrix lies in memory, before any transposition.
  const auto layout_of = [&](const Stack& stack, int64_t rows, int64_t columns) {
    if (stack.operation == CUBLAS_OP_T) std::swap(rows, columns);
    cublasLtMatrixLayoutOpaque_t layout;
    describing(blas.init_layout(&layout, sizeof layout, data_type(out.dtype), rows, columns, stack.pitch));
    return layout;
  };
  auto first = layout_of(right, sizes.n, sizes.k);
  auto second = layout_of(left, sizes.k, sizes.m);
  auto result = layout_of({out.data, CUBLAS_OP_N, static_cast<int>(sizes.n), 0}, sizes.n, sizes.m);

  cublasLtMatmulPreferenceOpaque_t preference;
  describing(blas.init_preference(&preference, sizeof preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    describing(blas.set_preference(&preference, name, &value, sizeof value));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  // The other ways to add up the parts of a split product do it in the result's dtype.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto name : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    prefer(name, uint32_t{kLoadAlignment});

  Queue& queue = work.queue();
  const std::lock_guard lock(queue.mutex);
  auto* const handle = reinterpret_cast<cublasLtHandle_t>(handle_for(blas, queue));  // which cuBLAS's manual allows
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status =
      blas.choose(handle, &product, &first, &second, &result, &result, &preference, 1, &best, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0) return false;
  blas.check(blas.multiply(handle, &product, factor(out.dtype, true), right.data, &first, left.data, &second,
                           factor(out.dtype, false), out.data, &result, out.data, &result, &best.algo,
                           queue.blas_workspace, kWorkspaceBytes, queue.stream),
             "a product");
  return true;
}

}  // namespace

void start_blas(Queue& queue) { handle_for(library(), queue); }

bool blas_takes(const View& out, const View& a) {
  const auto [m, n, k, batch] = Sizes(out, a);
  return is_floating(out.dtype) && k > 0 && std::max({m, n, k, batch}) <= INT_MAX;
}

void blas_product(Work& work, const View& out, const View& a, const View& b, const View* bias) {
  const Library& blas = library();
  const Sizes sizes(out, a);
  const Stack left = stack_of(work, a);
  const Stack right = stack_of(work, b);
  if (bias != nullptr) {
    if (multiply_with_bias(work, out, sizes, left, right, *bias)) return;
    launch(work.op(), KernelId::kCopy, out.dtype, {&out}, {bias});
  }

  const auto [m, n, k, batch] = sizes;
  const cudaDataType type = data_type(out.dtype);
  const std::lock_guard lock(work.queue().mutex);
  blas.check(blas.gemm(handle_for(blas, work.queue()), right.operation, left.operation, static_cast<int>(n),
                       static_cast<int>(m), static_cast<int>(k), factor(out.dtype, true), right.data, type, right.pitch,
                       right.stride, left.data, type, left.pitch, left.stride, factor(out.dtype, bias != nullptr),
                       out.data, type, static_cast<int>(n), m * n, static_cast<int>(batch), compute_type(out.dtype),
                       CUBLAS_GEMM_DEFAULT),
             "a product");
}

}  // namespace spool::detail::gpu
