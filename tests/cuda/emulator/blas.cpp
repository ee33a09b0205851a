// Stands in for cuBLAS and cuBLASLt, with their column-major layout and their checks of the arguments.
#include <spool/core/dtype.h>

#include "emulator.h"

#include <cublasLt.h>
#include <cublas_v2.h>

#include <bit>
#include <cstring>

struct cublasContext {
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
};

namespace {

using spool::Dtype;

Dtype dtype_of(cudaDataType type) {
  if (type == CUDA_R_16F || type == CUDA_R_16BF) return type == CUDA_R_16F ? spool::kFloat16 : spool::kBFloat16;
  return type == CUDA_R_32F ? spool::kFloat32 : spool::kFloat64;
}

struct Matrices {
  const void* data;
  Dtype dtype;
  bool transposed;
  int64_t pitch, stride;

  int64_t index(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * stride + (transposed ? row * pitch + column : column * pitch + row);
  }

  bool holds(int count, int rows, int columns) const {
    const int64_t bytes = (index(count - 1, rows - 1, columns - 1) + 1) * spool::detail::element_size(dtype);
    return pitch >= (transposed ? columns : rows) && emulator::is_device_memory(data, bytes);
  }

  double read(int64_t at) const {
    return spool::detail::visit_dtype(
        dtype, [&]<class T>(T) { return spool::detail::convert<double>(static_cast<const T*>(data)[at]); });
  }

  void write(int64_t at, double value) const {
    spool::detail::visit_dtype(
        dtype, [&]<class T>(T) { static_cast<T*>(const_cast<void*>(data))[at] = spool::detail::convert<T>(value); });
  }
};

double to_tf32(double x) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(x)) + 0x1000U) & ~0x1fffU);
}

struct Sizes {
  int m, n, k, count;
};

/// c = alpha a b + beta c, plus a bias for each row if there is one.
cublasStatus_t multiply(Sizes sizes, cublasComputeType_t compute, const void* alpha, const Matrices& a,
                        const Matrices& b, const void* beta, const Matrices& c, const void* bias_data,
                        cudaStream_t stream) {
  if (!emulator::has_context()) return CUBLAS_STATUS_NOT_INITIALIZED;
  const bool is_double = compute == CUBLAS_COMPUTE_64F;
  const bool is_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (a.dtype != c.dtype || b.dtype != c.dtype || is_double != (c.dtype == spool::kFloat64) ||
      (is_tf32 && c.dtype != spool::kFloat32)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const Matrices bias{bias_data, c.dtype, false, sizes.m, 0};
  if (const auto [m, n, k, count] = sizes; std::min({m, n, k, count}) < 1 || !a.holds(count, m, k) ||
                                           !b.holds(count, k, n) || !c.holds(count, m, n) ||
                                           (bias_data != nullptr && !bias.holds(1, m, 1))) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const auto factor = [&](const void* at) {
    return is_double ? *static_cast<const double*>(at) : *static_cast<const float*>(at);
  };
  const auto product = [=, scale = factor(alpha), kept = factor(beta)] {
    for (int matrix = 0; matrix < sizes.count; ++matrix) {
      for (int64_t element = 0; element < int64_t{sizes.m} * sizes.n; ++element) {
        const int64_t row = element % sizes.m;
        const int64_t column = element / sizes.m;
        double sum = 0;
        for (int p = 0; p < sizes.k; ++p) {
          const double x = a.read(a.index(matrix, row, p));
          const double y = b.read(b.index(matrix, p, column));
          sum += is_tf32 ? to_tf32(x) * to_tf32(y) : x * y;
        }
        const int64_t at = c.index(matrix, row, column);
        c.write(at, scale * sum + (kept != 0 ? kept * c.read(at) : 0) + (bias.data != nullptr ? bias.read(row) : 0));
      }
    }
  };
  return emulator::enqueue(stream, product) == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

// What cuBLASLt's opaque descriptors hold here, with its defaults.
struct Product {
  cublasComputeType_t compute;
  cublasOperation_t a_operation = CUBLAS_OP_N, b_operation = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Layout {
  Dtype dtype;
  int rows, columns;
  int64_t pitch;

  Layout after(cublasOperation_t operation) const {
    return operation == CUBLAS_OP_N ? *this : Layout{dtype, columns, rows, pitch};
  }
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

template <class T>
cublasStatus_t assign(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {stream, false};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* data, size_t bytes) {
  handle->has_workspace = emulator::is_device_memory(data, bytes) && reinterpret_cast<uintptr_t>(data) % 256 == 0;
  return handle->has_workspace ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t /*handle*/, cublasMath_t /*mode*/) { return CUBLAS_STATUS_SUCCESS; }

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "an emulated error"; }

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                                          const void* a_data, cudaDataType a_type, int a_pitch, long long a_stride,
                                          const void* b_data, cudaDataType b_type, int b_pitch, long long b_stride,
                                          const void* beta, void* c_data, cudaDataType c_type, int c_pitch,
                                          long long c_stride, int count, cublasComputeType_t compute,
                                          cublasGemmAlgo_t /*algorithm*/) {
  if (!handle->has_workspace) emulator::halt("cuBLAS was given no workspace");
  return multiply({m, n, k, count}, compute, alpha,
                  {a_data, dtype_of(a_type), a_operation != CUBLAS_OP_N, a_pitch, a_stride},
                  {b_data, dtype_of(b_type), b_operation != CUBLAS_OP_N, b_pitch, b_stride}, beta,
                  {c_data, dtype_of(c_type), false, c_pitch, c_stride}, nullptr, handle->stream);
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t product, size_t /*size*/,
                                               cublasComputeType_t compute, cudaDataType_t scale) {
  new (product) Product{compute};
  return (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F) == scale ? CUBLAS_STATUS_SUCCESS
                                                                            : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  auto& product = *reinterpret_cast<Product*>(opaque);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return assign(product.a_operation, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return assign(product.b_operation, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(product.epilogue, value, bytes);
  return name == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? assign(product.bias, value, bytes) : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t /*size*/, cudaDataType type,
                                                 uint64_t rows, uint64_t columns, int64_t pitch) {
  new (layout) Layout{dtype_of(type), static_cast<int>(rows), static_cast<int>(columns), pitch};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference, size_t /*size*/) {
  new (preference) Preference;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void* value,
                                                    size_t bytes) {
  auto& preference = *reinterpret_cast<Preference*>(opaque);
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return assign(preference.workspace, value, bytes);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return assign(preference.reductions, value, bytes);
  const size_t operand = name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  return operand < 4 ? assign(preference.alignments[operand], value, bytes) : CUBLAS_STATUS_NOT_SUPPORTED;
}

/// It has no kernel for a result of one column, so that callers must cope with that. The algorithm that it gives is
/// a copy of the preference.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*product*/,
                                              cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*room*/,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  std::memcpy(&results[0].algo, preference, sizeof(Preference));
  *count = reinterpret_cast<const Layout*>(d)->columns > 1 ? 1 : 0;
  return *count > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t opaque, const void* alpha,
                              const void* a_data, cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                              cublasLtMatrixLayout_t c_layout, void* d_data, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const auto& product = *reinterpret_cast<const Product*>(opaque);
  const auto& preference = *reinterpret_cast<const Preference*>(algorithm);
  if (preference.reductions != CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
    emulator::halt("cuBLASLt was allowed to add up in the result's dtype");
  const std::array<const void*, 4> operands{a_data, b_data, c_data, d_data};
  for (size_t k = 0; k < operands.size(); ++k) {
    if (reinterpret_cast<uintptr_t>(operands[k]) % preference.alignments[k] != 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const Layout a = reinterpret_cast<const Layout*>(a_layout)->after(product.a_operation);
  const Layout b = reinterpret_cast<const Layout*>(b_layout)->after(product.b_operation);
  const Layout d = *reinterpret_cast<const Layout*>(d_layout);
  if (a.rows != d.rows || a.columns != b.rows || b.columns != d.columns || c_data != d_data || c_layout != d_layout ||
      workspace_bytes < preference.workspace || !emulator::is_device_memory(workspace, workspace_bytes)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  return multiply({d.rows, d.columns, a.columns, 1}, product.compute, alpha,
                  {a_data, a.dtype, product.a_operation != CUBLAS_OP_N, a.pitch, 0},
                  {b_data, b.dtype, product.b_operation != CUBLAS_OP_N, b.pitch, 0}, beta,
                  {d_data, d.dtype, false, d.pitch, 0},
                  product.epilogue == CUBLASLT_EPILOGUE_BIAS ? product.bias : nullptr, stream);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
