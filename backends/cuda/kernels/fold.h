// The one kernel that folds each row into a result. A Job has:
//
//   State, identity(), merge(a, b)    what is carried, and how two join in either order
//   open(row)                         whatever the rest needs to find that row
//   read(opened, step)                the loads of one step; kBatch of these are under way at once
//   add(state, read, step)
//   finish(opened, state)             stores the result
#pragma once

#include <spool/backends/cuda/kernels/teams.h>

namespace spool::detail::gpu {

/// With several segments, it leaves a state for each in `partials`. A large state gets twice the registers.
template <class Job>
SPOOL_KERNEL_IN(sizeof(typename Job::State) >= 32 ? 2 : 4)
fold_kernel(SPOOL_SHARED_ARGUMENT Job job, SPOOL_SHARED_ARGUMENT Teams teams, typename Job::State* partials) {
  for (int64_t block = blockIdx.x; block < teams.blocks; block += gridDim.x) {
    const Task task = teams.task(block);
    const auto row = job.open(task.row);
    typename Job::State state = Job::identity();
    for (int64_t first = task.begin + teams.member(); first < task.end; first += Job::kBatch * teams.members) {
      decltype(job.read(row, first)) batch[Job::kBatch] = {};
#pragma unroll
      for (int i = 0; i < Job::kBatch; ++i) {
        const int64_t step = first + i * teams.members;
        if (step < task.end) batch[i] = job.read(row, step);
      }
#pragma unroll
      for (int i = 0; i < Job::kBatch; ++i) {
        const int64_t step = first + i * teams.members;
        if (step < task.end) state = job.add(state, batch[i], step);
      }
    }
    state = teams.reduce(state, [](const auto& a, const auto& b) { return Job::merge(a, b); });
    if (!task.is_real || teams.member() != 0) continue;
    if (partials != nullptr) {
      partials[task.row * teams.segments + task.segment] = state;
    } else {
      job.finish(row, state);
    }
  }
}

/// The job of joining the segments of another.
template <class Job>
struct Merging {
  using State = typename Job::State;
  static constexpr int kBatch = 1;

  Job job;
  const State* partials;
  int64_t segments;

  SPOOL_DEVICE static State identity() { return Job::identity(); }
  SPOOL_DEVICE static State merge(State a, State b) { return Job::merge(a, b); }
  SPOOL_DEVICE int64_t open(int64_t row) const { return row; }
  SPOOL_DEVICE State read(int64_t row, int64_t step) const { return partials[row * segments + step]; }
  SPOOL_DEVICE State add(State state, State partial, int64_t /*step*/) const { return merge(state, partial); }
  SPOOL_DEVICE void finish(int64_t row, State state) const { job.finish(job.open(row), state); }
};

template <class Job>
void fold(Work& work, const Job& job, int64_t rows, int64_t length, bool along_rows) {
  using State = typename Job::State;
  State* const none = nullptr;
  const Teams teams(rows, length, along_rows, 4);
  State* const partials = teams.segments > 1 ? work.scratch<State>(rows * teams.segments) : none;
  launch_blocks(work, fold_kernel<Job>, teams.blocks, job, teams, partials);
  if (partials == nullptr) return;
  const Teams joining(rows, teams.segments, true, 4);  // at most 1024 steps, which is one segment
  launch_blocks(work, fold_kernel<Merging<Job>>, joining.blocks, Merging<Job>{job, partials, teams.segments}, joining,
                none);
}

}  // namespace spool::detail::gpu
