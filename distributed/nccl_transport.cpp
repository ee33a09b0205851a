// NCCL's calls are queued on a stream like kernels. With a rank gone they never end, and the host would hang at its
// next wait; so an event follows each, and the watchdog looks at the oldest.
#include <spool/backends/cuda/library.h>
#include <spool/backends/cuda/work.h>
#include <spool/core/cuda.h>
#include <spool/core/op.h>
#include <spool/distributed/transport.h>

#include <nccl.h>

namespace spool::detail {
namespace {

struct Nccl : gpu::SharedLibrary {
  Nccl() : SharedLibrary("NCCL", concat("libnccl.so.", NCCL_MAJOR)) {}

  SPOOL_FIND(unique_id, ncclGetUniqueId);
  SPOOL_FIND(join, ncclCommInitRank);
  SPOOL_FIND(leave, ncclCommDestroy);
  SPOOL_FIND(async_error, ncclCommGetAsyncError);
  SPOOL_FIND(error_string, ncclGetErrorString);
  SPOOL_FIND(last_error, ncclGetLastError);
  SPOOL_FIND(all_reduce, ncclAllReduce);
  SPOOL_FIND(broadcast, ncclBroadcast);
  SPOOL_FIND(all_gather, ncclAllGather);
};

ncclDataType_t type_of(Dtype dtype) {
  if (is_integral(dtype)) return dtype == kInt32 ? ncclInt32 : ncclInt64;
  return dtype == kFloat32 ? ncclFloat32 : ncclFloat64;
}

ncclRedOp_t op_of(ReduceOp op) {
  if (op == ReduceOp::Min || op == ReduceOp::Max) return op == ReduceOp::Min ? ncclMin : ncclMax;
  return op == ReduceOp::Product ? ncclProd : ncclSum;
}

class NcclTransport final : public Transport {
 public:
  NcclTransport(Transport& hosts, Device device, int rank, int size, Seconds timeout)
      : device_(device), rank_(rank), timeout_(timeout), side_(cuda::stream_from_pool(device)) {
    ncclUniqueId id{};
    if (rank == 0) check(nccl_.unique_id(&id));
    hosts.broadcast({reinterpret_cast<std::byte*>(&id), sizeof id, kUInt8}, 0);
    const gpu::DeviceScope scope(device);
    const Chore limit = deadline(timeout, rank, "NCCL to start; each rank needs a GPU of its own");
    check(nccl_.join(&communicator_, size, id, rank));
    watch_.emplace(Chore::Pace::kSlow, [this](Seconds passed) { look(passed); });
  }

  ~NcclTransport() override {
    watch_.reset();
    const Chore limit = deadline(timeout_, rank_, "NCCL to end");
    backend(device_).drain(device_);
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
    nccl_.leave(communicator_);
  }
  NcclTransport(const NcclTransport&) = delete;
  NcclTransport& operator=(const NcclTransport&) = delete;

  void all_reduce(const View& values, ReduceOp op) override { reduce(values, values, op); }

  void broadcast(const View& values, int root) override {
    launch(values, values, [&](cudaStream_t stream) {
      return nccl_.broadcast(values.data, values.data, bytes_of(values), ncclUint8, root, communicator_, stream);
    });
  }

  void all_gather(const View& all, const View& own) override {
    launch(all, own, [&](cudaStream_t stream) {
      return nccl_.all_gather(own.data, all.data, bytes_of(own), ncclUint8, communicator_, stream);
    });
  }

  // The allocator keeps memory that another stream has used, so the tensors need not be held.
  void start_sum(const Tensor& sums, const Tensor& terms) override {
    side_.wait(cuda::current_stream(device_));
    const cuda::StreamGuard beside_backward(side_);
    reduce(*view_of(sums), *view_of(terms), ReduceOp::Sum);
    has_sums_ = true;
  }

  void finish_sums() override {
    if (std::exchange(has_sums_, false)) cuda::current_stream(device_).wait(side_);
  }

 private:
  /// No error of NCCL's leaves the communicator fit for use.
  void check(ncclResult_t status) const {
    if (status == ncclSuccess) return;
    end_job(concat("NCCL failed on rank ", rank_, " and ", device_, ": ", nccl_.error_string(status), ". ",
                   nccl_.last_error(communicator_)));
  }

  void reduce(const View& results, const View& own, ReduceOp op) {
    launch(results, own, [&](cudaStream_t stream) {
      return nccl_.all_reduce(own.data, results.data, own.numel, type_of(own.dtype), op_of(op), communicator_, stream);
    });
  }

  template <class Call>
  void launch(const View& output, const View& input, const Call& call) {
    const gpu::Work work({"NCCL", std::array{&output}, std::array{&input}, {}});
    const Chore limit = deadline(timeout_, rank_, "the others in NCCL");  // a first call connects the ranks
    const std::lock_guard lock(mutex_);
    check(call(work.queue().stream));
    cudaEvent_t done = nullptr;
    gpu::check(cudaEventCreateWithFlags(&done, cudaEventDisableTiming), "making an event");
    gpu::check(cudaEventRecord(events_.emplace_back(done), work.queue().stream), "recording an event");
  }

  void look(Seconds passed) {
    const std::unique_lock lock(mutex_, std::try_to_lock);  // a communicator is for one thread at a time
    if (!lock || events_.empty()) return;
    cudaSetDevice(device_.index());  // else this thread would make a context on GPU 0
    ncclResult_t status = ncclSuccess;
    check(nccl_.async_error(communicator_, &status));
    check(status);
    stalled_ += passed;
    for (; !events_.empty() && cudaEventQuery(events_.front()) != cudaErrorNotReady; events_.pop_front()) {
      cudaEventDestroy(events_.front());
      stalled_ = {};
    }
    if (stalled_ > timeout_)
      end_job(concat("rank ", rank_, " has waited ", timeout_.count(), " s for the others in NCCL"));
  }

  const Nccl nccl_;
  Device device_;
  int rank_;
  Seconds timeout_;
  cuda::Stream side_;
  ncclComm_t communicator_ = nullptr;
  bool has_sums_ = false;

  std::mutex mutex_;
  std::deque<cudaEvent_t> events_;
  Seconds stalled_{};
  std::optional<Chore> watch_;
};

}  // namespace

std::unique_ptr<Transport> open_nccl(Transport& hosts, Device device, int rank, int size, Seconds timeout) {
  return std::make_unique<NcclTransport>(hosts, device, rank, size, timeout);
}

}  // namespace spool::detail
