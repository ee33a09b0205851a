#pragma once

#include <spool/distributed/transport.h>

#include <mpi.h>

namespace spool::detail {

/// Works on copies of a communicator, so that its messages never meet the program's own.
class MpiTransport final : public Transport {
 public:
  /// `on_close` is called once, while MPI still works: by the destructor, or by MPI_Finalize if that comes first.
  MpiTransport(MPI_Comm communicator, Seconds timeout, std::function<void()> on_close);
  ~MpiTransport() override;
  MpiTransport(const MpiTransport&) = delete;
  MpiTransport& operator=(const MpiTransport&) = delete;

  bool is_open() const { return calls_ != MPI_COMM_NULL; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }
  /// The CPUs that this process may run on, each divided among the ranks that may. At least 1.
  int cpu_share() const { return cpu_share_; }

  /// Waits for all ranks. Gives the start of each one's text if they differ, and else nothing.
  std::vector<std::string> compare(const std::string& text, Seconds limit);

  void all_reduce(const View& values, ReduceOp op) override;
  void broadcast(const View& values, int root) override;
  void all_gather(const View& all, const View& own) override;
  void start_sum(const Tensor& sums, const Tensor& terms) override;
  void finish_sums() override;

 private:
  void meet_neighbours();
  void close();
  template <class Call>
  void run(const char* name, const Call& call);

  Seconds timeout_;
  std::function<void()> on_close_;
  // Sums in the background have their own, since each rank may start them at another point among its calls.
  MPI_Comm calls_ = MPI_COMM_NULL, sums_ = MPI_COMM_NULL;
  int finalize_key_ = MPI_KEYVAL_INVALID;
  int rank_ = 0, size_ = 1, local_rank_ = 0, local_size_ = 1, cpu_share_ = 1;

  std::vector<MPI_Request> requests_;
  Tensors held_;
  std::optional<Chore> progress_;
};

}  // namespace spool::detail
