#include <spool/core/error.h>
#include <spool/distributed/mpi_library.h>

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace spool::detail {
namespace {

bool asks(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer != 0;
}

bool has_launcher() {
  constexpr std::array kSigns{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"};
  return std::any_of(kSigns.begin(), kSigns.end(), [](const char* name) { return std::getenv(name) != nullptr; });
}

/// Else each process would train alone, and all would write the same checkpoint.
void refuse_lost_ranks() {
  for (const char* name : {"PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* count = std::getenv(name);
    if (count == nullptr || std::atoi(count) <= 1) continue;
    fail("World", name, " is ", count, ", but MPI finds no other rank; ",
         "use the mpirun of the MPI that Spool was built with, or srun --mpi=pmix");
  }
}

void finalize_at_exit() {
  static const pid_t starter = getpid();  // the child of a fork is no rank
  std::atexit([] {
    if (getpid() == starter && !asks(MPI_Finalized)) MPI_Finalize();
  });
}

}  // namespace

bool start_mpi(Seconds timeout) {
  const std::lock_guard lock(mpi_mutex());
  if (asks(MPI_Finalized)) fail("World", "the program has called MPI_Finalize");
  if (asks(MPI_Initialized)) return true;
  if (!has_launcher()) {
    refuse_lost_ranks();
    return false;
  }
  const Chore limit = deadline(timeout, -1, "the others to make their World");
  int provided = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided), "starting");
  finalize_at_exit();
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size == 1 && std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) refuse_lost_ranks();
  return true;
}

bool mpi_allows_threads() {
  int provided = 0;
  MPI_Query_thread(&provided);
  return provided >= MPI_THREAD_SERIALIZED;
}

std::recursive_mutex& mpi_mutex() {
  static auto* const mutex = new std::recursive_mutex;
  return *mutex;
}

void check_mpi(int status, const char* doing) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  end_job(concat("MPI failed in ", doing, ": ", text.data()));
}

}  // namespace spool::detail
