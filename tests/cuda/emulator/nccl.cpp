// Stands in for NCCL, over MPI. The emulator runs a stream only when its host waits, and the ranks wait at different
// times; so a call reads its input at once, and only its result is queued.
#include "emulator.h"

#include <mpi.h>
#include <nccl.h>

#include <cstring>
#include <map>
#include <vector>

struct ncclComm {
  MPI_Comm ranks = MPI_COMM_NULL;
  int size = 0;
  int device = 0;
};

namespace {

constexpr ncclUniqueId kId{"emulated"};

ncclResult_t exchange(const void* from, size_t bytes, void* to, size_t copies, ncclComm_t comm, cudaStream_t stream,
                      const std::function<void(void*)>& fill) {
  int device = 0;
  cudaGetDevice(&device);
  if (device != comm->device || !emulator::is_device_memory(from, bytes) ||
      !emulator::is_device_memory(to, bytes * copies))
    return ncclInvalidArgument;
  cudaStreamSynchronize(stream);
  std::vector<char> result(bytes * copies);
  std::memcpy(result.data(), from, bytes);
  fill(result.data());
  const cudaError_t status = emulator::enqueue(stream, [=] { std::memcpy(to, result.data(), result.size()); });
  return status == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char* ncclGetErrorString(ncclResult_t /*status*/) { return "an emulated error"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* status) { return *status = ncclSuccess; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = kId;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId id, int rank) {
  ncclComm_t comm = *made = new ncclComm{MPI_COMM_NULL, size};
  cudaGetDevice(&comm->device);
  MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &comm->ranks);
  int gpus = 1 << comm->device;
  MPI_Allreduce(MPI_IN_PLACE, &gpus, 1, MPI_INT, MPI_BOR, comm->ranks);
  return __builtin_popcount(gpus) == size && std::strcmp(id.internal, kId.internal) == 0 ? ncclSuccess
                                                                                         : ncclInvalidUsage;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  const std::map<ncclDataType_t, MPI_Datatype> types{
      {ncclInt32, MPI_INT32_T}, {ncclInt64, MPI_INT64_T}, {ncclFloat32, MPI_FLOAT}, {ncclFloat64, MPI_DOUBLE}};
  const std::map<ncclRedOp_t, MPI_Op> ops{
      {ncclSum, MPI_SUM}, {ncclProd, MPI_PROD}, {ncclMin, MPI_MIN}, {ncclMax, MPI_MAX}};
  const size_t bytes = count * (type == ncclInt64 || type == ncclFloat64 ? 8 : 4);
  return exchange(from, bytes, to, 1, comm, stream, [&](void* values) {
    MPI_Allreduce(MPI_IN_PLACE, values, static_cast<int>(count), types.at(type), ops.at(op), comm->ranks);
  });
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t bytes, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  if (type != ncclUint8) return ncclInvalidArgument;
  return exchange(from, bytes, to, 1, comm, stream,
                  [&](void* values) { MPI_Bcast(values, static_cast<int>(bytes), MPI_BYTE, root, comm->ranks); });
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t bytes, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  if (type != ncclUint8) return ncclInvalidArgument;
  return exchange(from, bytes, to, comm->size, comm, stream, [&](void* all) {
    MPI_Allgather(from, static_cast<int>(bytes), MPI_BYTE, all, static_cast<int>(bytes), MPI_BYTE, comm->ranks);
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
