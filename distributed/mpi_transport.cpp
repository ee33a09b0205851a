#include <spool/core/op.h>
#include <spool/distributed/mpi_library.h>
#include <spool/distributed/mpi_transport.h>

#include <sched.h>

#include <thread>

namespace spool::detail {
namespace {

MPI_Datatype type_of(Dtype dtype) {
  if (is_integral(dtype)) return dtype == kInt32 ? MPI_INT32_T : MPI_INT64_T;
  return dtype == kFloat32 ? MPI_FLOAT : MPI_DOUBLE;
}

MPI_Op op_of(ReduceOp op) {
  if (op == ReduceOp::Min || op == ReduceOp::Max) return op == ReduceOp::Min ? MPI_MIN : MPI_MAX;
  return op == ReduceOp::Product ? MPI_PROD : MPI_SUM;
}

/// Open MPI moves messages only within its calls, so this also makes progress.
bool are_done(std::span<MPI_Request> requests) {
  int done = 0;
  check_mpi(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE), "a wait");
  return done != 0;
}

/// MPI_Wait spins. This sleeps for a share of the time so far, and leaves the CPU to the rank that is late.
void await(std::span<MPI_Request> requests) {
  using namespace std::chrono_literals;
  for (const auto start = std::chrono::steady_clock::now(); !are_done(requests);) {
    const Seconds waited = std::chrono::steady_clock::now() - start;
    if (waited > 20ms) std::this_thread::sleep_for(std::min<Seconds>(waited / 500, 1ms));
  }
}

}  // namespace

MpiTransport::MpiTransport(MPI_Comm communicator, Seconds timeout, std::function<void()> on_close)
    : timeout_(timeout), on_close_(std::move(on_close)) {
  const std::lock_guard lock(mpi_mutex());
  check_mpi(MPI_Comm_rank(communicator, &rank_), "World");
  check_mpi(MPI_Comm_size(communicator, &size_), "World");
  const Chore limit = deadline(timeout, rank_, "the others to make their World");
  for (MPI_Comm* copy : {&calls_, &sums_}) {
    check_mpi(MPI_Comm_dup(communicator, copy), "World");
    MPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN);
  }
  meet_neighbours();

  // MPI_Finalize deletes the attributes of MPI_COMM_SELF before all else.
  const auto on_delete = [](MPI_Comm /*self*/, int /*key*/, void* transport, void* /*extra*/) {
    static_cast<MpiTransport*>(transport)->close();
    return MPI_SUCCESS;
  };
  check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &finalize_key_, nullptr), "World");
  check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, finalize_key_, this), "World");
}

MpiTransport::~MpiTransport() {
  const std::lock_guard lock(mpi_mutex());
  if (!is_open()) return;
  MPI_Comm_delete_attr(MPI_COMM_SELF, finalize_key_);
  MPI_Comm_free_keyval(&finalize_key_);
}

void MpiTransport::meet_neighbours() {
  MPI_Comm host = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(calls_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host), "World");
  MPI_Comm_rank(host, &local_rank_);
  MPI_Comm_size(host, &local_size_);

  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<int> users(CPU_SETSIZE);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) users[cpu] = CPU_ISSET(cpu, &allowed) ? 1 : 0;
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, users.data(), CPU_SETSIZE, MPI_INT, MPI_SUM, host), "World");
  MPI_Comm_free(&host);
  double share = 1e-6;  // so that three thirds are one
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) share += CPU_ISSET(cpu, &allowed) ? 1.0 / users[cpu] : 0;
  cpu_share_ = std::max(static_cast<int>(share), 1);
}

void MpiTransport::close() {
  const std::lock_guard lock(mpi_mutex());
  on_close_();
  for (MPI_Comm* copy : {&calls_, &sums_}) MPI_Comm_free(copy);
}

template <class Call>
void MpiTransport::run(const char* name, const Call& call) {
  const Chore limit = deadline(timeout_, rank_, std::string("the others in the middle of ") + name);
  const std::lock_guard lock(mpi_mutex());
  check_mpi(call(), name);
}

std::vector<std::string> MpiTransport::compare(const std::string& text, Seconds limit) {
  constexpr int kMostBytes = 256;
  const Chore waiting = deadline(limit, rank_, "the others to come to " + text);
  const std::lock_guard lock(mpi_mutex());
  const auto hash = static_cast<int64_t>(std::hash<std::string>()(text));
  std::array<int64_t, 2> bounds{hash, ~hash};  // the greatest hash, and the complement of the least
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Iallreduce(MPI_IN_PLACE, bounds.data(), 2, MPI_INT64_T, MPI_MAX, calls_, &request), "a check");
  await({&request, 1});
  if (bounds[0] == ~bounds[1]) return {};

  std::vector<char> all(static_cast<size_t>(size_) * kMostBytes);
  text.copy(&all[static_cast<size_t>(rank_) * kMostBytes], kMostBytes - 1);
  check_mpi(MPI_Allgather(MPI_IN_PLACE, 0, MPI_CHAR, all.data(), kMostBytes, MPI_CHAR, calls_), "a check");
  std::vector<std::string> texts;
  for (size_t at = 0; at < all.size(); at += kMostBytes) texts.emplace_back(&all[at]);
  return texts;
}

void MpiTransport::all_reduce(const View& values, ReduceOp op) {
  run("all_reduce", [&] {
    return MPI_Allreduce(MPI_IN_PLACE, values.data, static_cast<int>(values.numel), type_of(values.dtype), op_of(op),
                         calls_);
  });
}

void MpiTransport::broadcast(const View& values, int root) {
  run("broadcast", [&] { return MPI_Bcast(values.data, static_cast<int>(bytes_of(values)), MPI_BYTE, root, calls_); });
}

void MpiTransport::all_gather(const View& all, const View& own) {
  const auto bytes = static_cast<int>(bytes_of(own));
  run("all_gather", [&] { return MPI_Allgather(own.data, bytes, MPI_BYTE, all.data, bytes, MPI_BYTE, calls_); });
}

// Not in place: for that Open MPI takes a binomial tree, whose time grows with the logarithm of the ranks.
void MpiTransport::start_sum(const Tensor& sums, const Tensor& terms) {
  {
    const std::lock_guard lock(mpi_mutex());
    held_.insert(held_.end(), {sums, terms});
    check_mpi(MPI_Iallreduce(view_of(terms)->data, view_of(sums)->data, static_cast<int>(terms.numel()),
                             type_of(terms.dtype()), MPI_SUM, sums_, &requests_.emplace_back()),
              "a sum of gradients");
    are_done(requests_);
    if (progress_ || !mpi_allows_threads()) return;
  }
  progress_.emplace(Chore::Pace::kFast, [this](Seconds /*passed*/) {
    if (const std::unique_lock lock(mpi_mutex(), std::try_to_lock); lock) are_done(requests_);
  });
}

void MpiTransport::finish_sums() {
  progress_.reset();
  const Chore limit = deadline(timeout_, rank_, "the gradients of the others");
  const std::lock_guard lock(mpi_mutex());
  await(requests_);
  requests_.clear();
  held_.clear();
}

}  // namespace spool::detail
