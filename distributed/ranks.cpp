#include <spool/core/cuda.h>
#include <spool/core/device.h>
#include <spool/core/log.h>
#include <spool/distributed/mpi_library.h>
#include <spool/distributed/mpi_transport.h>
#include <spool/distributed/ranks.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/random/draws.h>
#include <spool/ops/views.h>

#include <unistd.h>

#include <cmath>
#include <cstdlib>

namespace spool::detail {
namespace {

/// How long a rank that has thrown waits, in case all have: a bad argument then ends the job in the usual way.
constexpr Seconds kGrace{3};

const char* variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr && *text != '\0' ? text : nullptr;
}

Seconds checked_timeout(Seconds timeout) {
  if (!(timeout.count() > 0)) fail("World", "the timeout is ", timeout.count(), " s, and not above 0");
  const char* text = variable("SPOOL_TIMEOUT");
  if (text == nullptr) return timeout;
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  if (*end != '\0' || !(seconds > 0)) fail("SPOOL_TIMEOUT", "'", text, "' is not a number of seconds above 0");
  return Seconds(seconds);
}

}  // namespace

Ranks::Ranks(const distributed::WorldOptions& options) : timeout_(checked_timeout(options.timeout)) {
  if (start_mpi(timeout_)) {
    MPI_Comm communicator = options.communicator ? MPI_Comm_f2c(*options.communicator) : MPI_COMM_WORLD;
    if (communicator == MPI_COMM_NULL || communicator == MPI_Comm{})
      fail("World", options.communicator.value_or(0), " is not the handle of a communicator");
    cpu_.reset(mpi_ = new MpiTransport(communicator, timeout_, [this] { leave(); }));
    std::tie(rank, size) = std::pair(mpi_->rank(), mpi_->size());
    std::tie(local_rank, local_size) = std::pair(mpi_->local_rank(), mpi_->local_size());
  } else if (options.communicator) {
    fail("World", "it was given the communicator ", *options.communicator, ", but MPI has not been started");
  }
}

Ranks::~Ranks() { cpu_.reset(); }  // which calls leave(), and so comes first

// After an exception the ranks part only at MPI_Finalize, when the program has had its chance to print the error; or
// at the next World, which shows that it has recovered.
std::shared_ptr<Ranks> Ranks::join(const distributed::WorldOptions& options) {
  static auto* const unwound = new std::vector<std::pair<Ranks*, pid_t>>;
  for (const auto& [earlier, process] : std::exchange(*unwound, {})) {
    if (process != getpid()) continue;
    earlier->has_thrown_ = false;
    delete earlier;
  }
  const auto release = [process = getpid(), exceptions = std::uncaught_exceptions()](Ranks* ranks) {
    ranks->has_thrown_ = !ranks->is_alone() && std::uncaught_exceptions() > exceptions;
    if (ranks->has_thrown_) return unwound->push_back({ranks, process});
    if (getpid() == process) delete ranks;  // the child of a fork is no rank
  };
  std::shared_ptr<Ranks> ranks(new Ranks(options), release);
  if (!ranks->is_alone()) ranks->set_up_process(!options.communicator);
  if (cuda::is_available()) ranks->device = {kCUDA, cuda::current_device()};
  write_log(LogLevel::kInfo, "rank ", ranks->rank, " of ", ranks->size, " has ", get_num_threads(), " threads and ",
            ranks->device);
  return ranks;
}

void Ranks::set_up_process(bool is_whole_job) {
  if (variable("SPOOL_NUM_THREADS") == nullptr) set_num_threads(std::min(get_num_threads(), mpi_->cpu_share()));
  static bool is_done = false;
  if (std::exchange(is_done, true)) return;
  int rank_in_job = 0;
  int size_of_job = 1;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_in_job);
  MPI_Comm_size(MPI_COMM_WORLD, &size_of_job);
  set_random_stream(rank_in_job);
  // Another part of the job may be on this host, and only the launcher knows.
  int place = local_rank;
  for (const char* name : {"SLURM_LOCALID", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"}) {
    if (!is_whole_job && variable(name) != nullptr) place = std::abs(std::atoi(variable(name)));
  }
  if (size_of_job > 1 && cuda::is_available()) cuda::set_device(place % cuda::device_count());
}

const std::shared_ptr<Ranks>& Ranks::of(const distributed::World& world) {
  if (world.ranks_ == nullptr) fail("World", "it was moved from");
  return world.ranks_;
}

std::string Ranks::differences(const std::string& call, Seconds limit) {
  const std::vector<std::string> calls = mpi_->compare(call, limit);
  if (calls.empty()) return {};
  const auto other =
      std::find_if(calls.begin(), calls.end(), [&](const std::string& each) { return each != calls[0]; });
  if (other == calls.end()) return concat("the ranks differ past the start of ", calls[0]);
  return concat("the ranks differ: rank 0 is at ", calls[0], ", but rank ", other - calls.begin(), " is at ", *other);
}

void Ranks::agree(const char* op, const std::string& call) {
  if (is_alone()) return;
  if (!mpi_->is_open()) fail(op, "the program has called MPI_Finalize");
  if (!step_error.empty()) fail(op, "rank ", rank, " cannot go on after ", step_error, " in the middle of backward");
  if (const std::string found = differences(call, timeout_); !found.empty()) fail(op, found);
}

void Ranks::leave() {
  if (is_mid_step) end_job(concat("rank ", rank, " threw an exception in the middle of backward"));
  const std::string found = has_thrown_ ? differences("its end, by an exception", std::min(kGrace, timeout_))
                                        : differences("its end", timeout_);
  if (!found.empty()) end_job(found);
}

Transport& Ranks::transport(const char* op, Device place) {
  if (place.is_cpu()) return *cpu_;
  if (gpu_ == nullptr) {
    gpu_ = open_nccl(*cpu_, place, rank, size, timeout_);
    gpu_device_ = place;
  }
  if (place != gpu_device_) fail(op, "a tensor is on ", place, ", but rank ", rank, " works on ", gpu_device_);
  return *gpu_;
}

void check_count(const char* op, double count) {
  if (!(count >= 0 && std::isfinite(count))) fail(op, "the number of samples is ", count);
}

Tensor count_of(const char* op, const distributed::Samples& samples) {
  if (samples.number) {
    check_count(op, *samples.number);
    return full({}, *samples.number, kFloat64);
  }
  const Tensor count = samples.tensor.detach();
  if (count.numel() != 1 || count.is_complex())
    fail(op, "the number of samples is ", count.dtype(), " ", count.sizes(), ", not one real number");
  return reshape(count.to(kCPU, kFloat64), {});
}

std::string kind_of(const Tensor& tensor) {
  return concat(tensor.dtype(), " ", tensor.sizes(), tensor.is_cpu() ? "" : " on a GPU");
}

}  // namespace spool::detail
