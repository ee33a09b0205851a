// MPI's start and end in this process.
#pragma once

#include <spool/distributed/watchdog.h>

#include <mutex>

namespace spool::detail {

/// Starts MPI if there is a launcher and the program has not; it is then finalized at exit. Returns whether it runs.
bool start_mpi(Seconds timeout);

/// Whether a thread other than the main one may call MPI, one at a time.
bool mpi_allows_threads();

/// Held round each of Spool's calls to MPI.
std::recursive_mutex& mpi_mutex();

/// Ends the job if a call went wrong, as MPI would itself. After that, the ranks no longer agree on what was sent.
void check_mpi(int status, const char* doing);

}  // namespace spool::detail
