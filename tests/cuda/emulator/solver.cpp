// Stands in for cuSOLVER, and for cuBLAS's batched factorisations. It checks the arguments and the memory, and runs
// the CPU's routines on the stream.
#include "emulator.h"
#include "routines.h"

#include <cusolverDn.h>

#include <algorithm>
#include <cmath>

struct cusolverDnContext {
  cudaStream_t stream = nullptr;
};

namespace {

using Status = cusolverStatus_t;
using Handle = cusolverDnHandle_t;
using emulator::Routines;
constexpr int kRoom = 7;

template <class T>
bool holds(const T* data, int64_t rows, int64_t columns = 1) {
  return rows > 0 && columns > 0 && emulator::is_device_memory(data, rows * columns * sizeof(T));
}

Status ask(int* room) {
  *room = kRoom;
  return CUSOLVER_STATUS_SUCCESS;
}

template <class Work>
Status run(Handle handle, bool is_valid, int* info, Work work) {
  if (!emulator::has_context()) return CUSOLVER_STATUS_NOT_INITIALIZED;
  if (!is_valid || !holds(info, 1)) return CUSOLVER_STATUS_INVALID_VALUE;
  const cudaError_t status = emulator::enqueue(handle->stream, [=] { *info = work(Routines()); });
  return status == cudaSuccess ? CUSOLVER_STATUS_SUCCESS : CUSOLVER_STATUS_EXECUTION_FAILED;
}

bool has_room(const double* memory, int room = kRoom) { return room == kRoom && holds(memory, room); }

/// As awkward as the real ones have been seen to be: a NaN counts as zero, and a zero pivot leaves NaNs after it.
int lu(Routines f, int n, double* a, int* pivots) {
  double* const end = a + int64_t{n} * n;
  std::replace_if(
      a, end, [](double x) { return std::isnan(x); }, 0);
  f.lu(n, a, pivots);
  for (int64_t k = 0; k < n; ++k) {
    if (a[k * n + k] != 0) continue;
    for (int64_t column = k; column < n; ++column) std::fill(a + column * n + k + 1, a + (column + 1) * n, NAN);
    return static_cast<int>(k + 1);
  }
  return 0;
}

/// Calls `work(routines, member)` for each member.
template <class Work>
bool run_batch(cudaStream_t stream, bool is_valid, int count, Work work) {
  return emulator::has_context() && is_valid && count <= 65535 && emulator::enqueue(stream, [=] {
                                                                    for (int64_t member = 0; member < count; ++member)
                                                                      work(Routines(), member);
                                                                  }) == cudaSuccess;
}

template <class Work>
cublasStatus_t run_batch(cublasHandle_t handle, bool is_valid, int count, Work work) {
  cudaStream_t stream = nullptr;
  cublasGetStream(handle, &stream);
  return run_batch(stream, is_valid, count, work) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

/// An address from a batch's array, which is known only once the stream has come so far.
template <class T>
T* checked(T* matrix, int device, int64_t rows, int64_t columns) {
  const auto memory = emulator::allocation_for_kernel(device, reinterpret_cast<uintptr_t>(matrix));
  if (memory.empty() || reinterpret_cast<const std::byte*>(matrix + rows * columns) > memory.data() + memory.size())
    emulator::halt("a matrix of a batch is not in the GPU's memory");
  return matrix;
}

int current_device() {
  int device = 0;
  cudaGetDevice(&device);
  return device;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
Status cusolverDnCreate(Handle* handle) {
  *handle = new cusolverDnContext;
  return CUSOLVER_STATUS_SUCCESS;
}

Status cusolverDnSetStream(Handle handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}

Status cusolverDnDpotrf_bufferSize(Handle, cublasFillMode_t, int, double*, int, int* room) { return ask(room); }
Status cusolverDnDgetrf_bufferSize(Handle, int, int, double*, int, int* room) { return ask(room); }
Status cusolverDnDgeqrf_bufferSize(Handle, int, int, double*, int, int* room) { return ask(room); }
Status cusolverDnDorgqr_bufferSize(Handle, int, int, int, const double*, int, const double*, int* room) {
  return ask(room);
}
Status cusolverDnDgesvd_bufferSize(Handle, int, int, int* room) { return ask(room); }
Status cusolverDnDsyevd_bufferSize(Handle, cusolverEigMode_t, cublasFillMode_t, int, const double*, int, const double*,
                                   int* room) {
  return ask(room);
}

Status cusolverDnDpotrf(Handle handle, cublasFillMode_t part, int n, double* a, int pitch, double* memory, int room,
                        int* info) {
  return run(handle, part == CUBLAS_FILL_MODE_LOWER && pitch == n && holds(a, n, n) && has_room(memory, room), info,
             [=](Routines f) { return f.cholesky(n, a); });
}

Status cusolverDnDgetrf(Handle handle, int m, int n, double* a, int pitch, double* memory, int* pivots, int* info) {
  return run(handle, m == n && pitch == n && holds(a, n, n) && holds(pivots, n) && has_room(memory), info,
             [=](Routines f) { return lu(f, n, a, pivots); });
}

Status cusolverDnDgetrs(Handle handle, cublasOperation_t operation, int n, int k, const double* a, int a_pitch,
                        const int* pivots, double* b, int b_pitch, int* info) {
  const bool is_valid =
      operation == CUBLAS_OP_N && a_pitch == n && b_pitch == n && holds(a, n, n) && holds(pivots, n) && holds(b, n, k);
  return run(handle, is_valid, info, [=](Routines f) { return f.lu_solve(n, k, b, a, pivots), 0; });
}

Status cusolverDnDsyevd(Handle handle, cusolverEigMode_t mode, cublasFillMode_t part, int n, double* a, int pitch,
                        double* values, double* memory, int room, int* info) {
  const bool is_valid = mode == CUSOLVER_EIG_MODE_VECTOR && part == CUBLAS_FILL_MODE_LOWER && pitch == n &&
                        holds(a, n, n) && holds(values, n) && has_room(memory, room);
  return run(handle, is_valid, info, [=](Routines f) { return f.eigh(n, a, values); });
}

Status cusolverDnDgeqrf(Handle handle, int m, int n, double* a, int pitch, double* tau, double* memory, int room,
                        int* info) {
  return run(handle, m >= n && pitch == m && holds(a, m, n) && holds(tau, n) && has_room(memory, room), info,
             [=](Routines f) { return f.qr(m, n, a, tau), 0; });
}

Status cusolverDnDorgqr(Handle handle, int m, int n, int k, double* a, int pitch, const double* tau, double* memory,
                        int room, int* info) {
  const bool is_valid = m >= n && k == n && pitch == m && holds(a, m, n) && holds(tau, n) && has_room(memory, room);
  return run(handle, is_valid, info, [=](Routines f) { return f.form_q(m, n, a, tau), 0; });
}

Status cusolverDnDgesvd(Handle handle, signed char u_job, signed char v_job, int m, int n, double* a, int pitch,
                        double* values, double* u, int u_pitch, double* vt, int vt_pitch, double* memory, int room,
                        double*, int* info) {
  const bool is_valid = u_job == 'S' && v_job == 'S' && m >= n && pitch == m && u_pitch == m && vt_pitch == n &&
                        holds(a, m, n) && holds(values, n) && holds(u, m, n) && holds(vt, n, n) &&
                        has_room(memory, room);
  return run(handle, is_valid, info, [=](Routines f) { return f.svd(m, n, a, values, u, vt); });
}

Status cusolverDnDpotrfBatched(Handle handle, cublasFillMode_t part, int n, double** a, int pitch, int* info,
                               int count) {
  const bool is_valid = part == CUBLAS_FILL_MODE_LOWER && pitch == n && holds(a, count) && holds(info, count);
  const auto work = [=, device = current_device()](Routines f, int64_t i) {
    info[i] = f.cholesky(n, checked(a[i], device, n, n));
  };
  return run_batch(handle->stream, is_valid, count, work) ? CUSOLVER_STATUS_SUCCESS : CUSOLVER_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasDgetrfBatched(cublasHandle_t handle, int n, double* const* a, int pitch, int* pivots, int* info,
                                   int count) {
  const bool is_valid = pitch == n && holds(a, count) && holds(pivots, n, count) && holds(info, count);
  return run_batch(handle, is_valid, count, [=, device = current_device()](Routines f, int64_t i) {
    info[i] = lu(f, n, checked(a[i], device, n, n), pivots + i * n);
  });
}

cublasStatus_t cublasDgetrsBatched(cublasHandle_t handle, cublasOperation_t operation, int n, int k,
                                   const double* const* a, int a_pitch, const int* pivots, double* const* b,
                                   int b_pitch, int* host_info, int count) {
  if (holds(host_info, 1)) emulator::halt("the info of cublasDgetrsBatched must be on the host");
  *host_info = 0;
  const bool is_valid = operation == CUBLAS_OP_N && a_pitch == n && b_pitch == n && holds(a, count) &&
                        holds(pivots, n, count) && holds(b, count);
  return run_batch(handle, is_valid, count, [=, device = current_device()](Routines f, int64_t i) {
    f.lu_solve(n, k, checked(b[i], device, n, k), checked(a[i], device, n, n), pivots + i * n);
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
