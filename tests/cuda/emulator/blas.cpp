// Stands in for cuBLAS, with its column-major layout and its checks of the arguments.
#include <spool/core/dtype.h>

#include "emulator.h"

#include <cublas_v2.h>

#include <bit>

struct cublasContext {
  cudaStream_t stream = nullptr;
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

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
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
  if (!emulator::has_context()) return CUBLAS_STATUS_NOT_INITIALIZED;
  const bool is_double = compute == CUBLAS_COMPUTE_64F;
  const bool is_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (a_type != c_type || b_type != c_type || is_double != (c_type == CUDA_R_64F) ||
      (is_tf32 && c_type != CUDA_R_32F)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const Matrices a{a_data, dtype_of(a_type), a_operation != CUBLAS_OP_N, a_pitch, a_stride};
  const Matrices b{b_data, dtype_of(b_type), b_operation != CUBLAS_OP_N, b_pitch, b_stride};
  const Matrices c{c_data, dtype_of(c_type), false, c_pitch, c_stride};
  if (std::min({m, n, k, count}) < 1 || !a.holds(count, m, k) || !b.holds(count, k, n) || !c.holds(count, m, n)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const auto factor = [&](const void* at) {
    return is_double ? *static_cast<const double*>(at) : *static_cast<const float*>(at);
  };
  const auto product = [=, scale = factor(alpha), kept = factor(beta)] {
    for (int matrix = 0; matrix < count; ++matrix) {
      for (int64_t element = 0; element < int64_t{m} * n; ++element) {
        const int64_t row = element % m;
        const int64_t column = element / m;
        double sum = 0;
        for (int p = 0; p < k; ++p) {
          const double x = a.read(a.index(matrix, row, p));
          const double y = b.read(b.index(matrix, p, column));
          sum += is_tf32 ? to_tf32(x) * to_tf32(y) : x * y;
        }
        const int64_t at = c.index(matrix, row, column);
        c.write(at, scale * sum + (kept != 0 ? kept * c.read(at) : 0));
      }
    }
  };
  return emulator::enqueue(handle->stream, product) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                                   : CUBLAS_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
