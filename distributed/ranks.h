// What the copies of a World share: the transports, and the check that keeps the ranks in step.
#pragma once

#include <spool/distributed/transport.h>

namespace spool::detail {

class MpiTransport;

class Ranks {
 public:
  static std::shared_ptr<Ranks> join(const distributed::WorldOptions& options);
  static const std::shared_ptr<Ranks>& of(const distributed::World& world);
  ~Ranks();

  /// Without MPI there is no transport.
  bool is_alone() const { return mpi_ == nullptr; }

  /// Waits for all ranks. If they describe their calls differently, each throws, and they are in step again.
  void agree(const char* op, const std::string& call);
  Transport& transport(const char* op, Device place);

  int rank = 0, size = 1, local_rank = 0, local_size = 1;
  Device device;

  /// The parameters of each DataParallel that lives.
  std::vector<const Tensors*> models;
  int models_made = 0;

  /// While gradients are under way. A rank that throws then leaves the others waiting, and can make no more calls.
  bool is_mid_step = false;
  std::string step_error;
  int gpu_buckets_sent = 0;

 private:
  explicit Ranks(const distributed::WorldOptions& options);
  std::string differences(const std::string& call, Seconds limit);
  void set_up_process(bool is_whole_job);
  void leave();

  Seconds timeout_;
  bool has_thrown_ = false;
  MpiTransport* mpi_ = nullptr;
  std::unique_ptr<Transport> cpu_, gpu_;
  Device gpu_device_;
};

/// The count as a float64 scalar on the CPU.
Tensor count_of(const char* op, const distributed::Samples& samples);
void check_count(const char* op, double count);

/// "float32 [3, 4] on a GPU": all of a tensor that the ranks must agree on.
std::string kind_of(const Tensor& tensor);

}  // namespace spool::detail
