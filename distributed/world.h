// The processes of one job. Every rank must make the same calls, in the same order, and from one thread at a time.
#pragma once

#include <spool/io/checkpoint_file.h>

#include <chrono>
#include <iosfwd>
#include <memory>
#include <optional>

namespace spool {

namespace detail {
class Ranks;
}

namespace distributed {

enum class ReduceOp : uint8_t { Sum, Mean, Product, Min, Max };

struct WorldOptions {
  /// A rank that has waited this long for the others ends the job. SPOOL_TIMEOUT, in seconds, overrides it.
  std::chrono::duration<double> timeout = std::chrono::minutes(10);
  /// `MPI_Comm_c2f` of a communicator, in place of MPI_COMM_WORLD.
  std::optional<int> communicator = {};
};

/// How many samples a rank's mean is over: a number, or a tensor of one element if it depends on the data.
struct Samples {
  Samples(double count) : number(count) {}
  template <std::same_as<bool> Bool>
  Samples(Bool) = delete;  // that would be a misplaced retain_graph
  Samples(Tensor count) : tensor(std::move(count)) {}

  std::optional<double> number;
  Tensor tensor;
};

/// Copies are the same world. With no launcher it has one rank, and MPI is not started.
class World {
 public:
  /// Starts MPI, unless the program has. Then it gives this rank its share of the host's CPUs, a GPU and a random
  /// stream of its own.
  explicit World(const WorldOptions& options = {});

  int rank() const;
  int size() const;
  bool is_root() const { return rank() == 0; }
  /// Among the ranks on this host.
  int local_rank() const;
  int local_size() const;
  /// This rank's GPU, or the CPU if there is none.
  Device device() const;

  /// std::cout on rank 0, and elsewhere a stream that drops its text.
  std::ostream& log() const;

  // CPU tensors go through MPI, and GPU tensors through NCCL. None of these has a gradient.
  /// In place. NaN wins in Min and Max; for bools, Sum is "any" and Product is "all".
  Tensor all_reduce(const Tensor& values, ReduceOp op = ReduceOp::Sum) const;
  /// In place.
  Tensor broadcast(const Tensor& values, int root = 0) const;
  /// The tensors of all ranks, which have one shape, along a new first axis.
  Tensor all_gather(const Tensor& values) const;
  void barrier() const;

  /// The mean over all ranks' samples, from each rank's own mean. It is off the tape: for reporting a loss or a score.
  Tensor average(const Tensor& mean, const Samples& samples) const;

  /// As in `io`, but only rank 0 touches the file, and its errors are thrown on every rank. Any number of ranks can
  /// load it.
  void save_checkpoint(const std::string& path, const std::vector<io::CheckpointPart>& parts, int64_t step) const;
  int64_t load_checkpoint(const std::string& path, const std::vector<io::CheckpointPart>& parts) const;

 private:
  friend class detail::Ranks;

  std::shared_ptr<detail::Ranks> ranks_;
};

}  // namespace distributed
}  // namespace spool
