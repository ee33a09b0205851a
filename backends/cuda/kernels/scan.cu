// A scan is a fold of steps that join associatively. In a tile each member of a team folds a run of steps in
// registers, and the team then works out what lies before and after each run. A team walks its segment a tile at a
// time; where a row has several segments, a first kernel folds each.
//
// Products are first tried in the cheapest arithmetic. If one nears an end of its range, a flag is raised on the GPU,
// and the next launch, which else returns at once, does the call again in a wider one.
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/scan_rows.h>
#include <spool/backends/cuda/kernels/scan_steps.h>
#include <spool/core/error.h>

#include <atomic>
#include <cstdlib>

namespace spool::detail::gpu {
namespace {

/// What lies before a member's steps, after them, and the whole.
template <class Step>
struct Around {
  Step before, after, total;
};

/// Each round doubles the group of members that know their own total (a prefix sum on a hypercube).
template <class Step>
SPOOL_DEVICE Around<Step> scan_team(const Teams& teams, Step own) {
  Around<Step> around{Step::none(), Step::none(), own};
  for (int bit = 1; bit < teams.members; bit *= 2) {
    const Step other = teams.exchange(around.total, bit);
    const bool is_later = (teams.member() & bit) != 0;
    if (is_later) {
      around.before = other.then(around.before);
    } else {
      around.after = around.after.then(other);
    }
    const Step first = is_later ? other : around.total;
    around.total = first.then(is_later ? around.total : other);
  }
  return around;
}

/// One member's run of steps in a tile.
template <class Step, class T>
struct Steps {
  Run<T> first, second;
  bool exclusive;

  SPOOL_DEVICE Steps(const ScanRows<T>& rows, const Cursor& cursor, int64_t tile)
      : first(rows.read(kFirst, cursor, tile, T(Step::kPadding))),
        second(Step::kInputs == 2 ? rows.read(kSecond, cursor, tile, T{}) : first),
        exclusive(rows.exclusive) {
    first.put_in_order();
    second.put_in_order();
  }

  SPOOL_DEVICE Step operator[](int i) const { return Step::of(first.values[i], second.values[i], exclusive); }

  SPOOL_DEVICE Step total() const {
    Step all = (*this)[0];
#pragma unroll
    for (int i = 1; i < kRun; ++i) all = all.then((*this)[i]);
    return all;
  }
};

/// One try of a scan.
struct Attempt {
  const int* earlier_failed = nullptr;  // null for the first
  int* failed = nullptr;

  SPOOL_DEVICE bool is_called_for() const { return earlier_failed == nullptr || *earlier_failed != 0; }
};

template <class Step, class T>
SPOOL_WIDE_KERNEL fold_segments(SPOOL_SHARED_ARGUMENT ScanRows<T> rows, Step* totals, Attempt attempt) {
  if (!attempt.is_called_for()) return;
  const Teams& teams = rows.teams;
  for (int64_t block = blockIdx.x; block < teams.blocks; block += gridDim.x) {
    const Cursor cursor = rows.open(block);
    Step total = Step::none();
    for (int64_t tile = 0; tile < teams.tiles; ++tile) {
      total = total.then(scan_team(teams, Steps<Step, T>(rows, cursor, tile).total()).total);
    }
    if (cursor.task.is_real && teams.member() == 0)
      totals[cursor.task.row * teams.segments + cursor.task.segment] = total;
  }
}

/// The fold of a row's segments from `low` up to `high`.
template <class Step>
SPOOL_DEVICE Step join_segments(const Teams& teams, const Step* totals, int64_t row, int64_t low, int64_t high) {
  Step own = Step::none();
  if (totals == nullptr) return own;
  const int each = (static_cast<int>(teams.segments) + teams.members - 1) / teams.members;
  for (int segment = teams.member() * each; segment < (teams.member() + 1) * each; ++segment) {
    if (segment >= low && segment < high) own = own.then(totals[row * teams.segments + segment]);
  }
  return scan_team(teams, own).total;
}

template <class A, class T>
SPOOL_DEVICE T finish(typename A::Number result, Attempt attempt) {
  const auto value = A::lower(result);
  if constexpr (A::kMayFail) {
    if (!math::is_finite(value)) *attempt.failed = 1;
  }
  return static_cast<T>(value);
}

template <class Step, class T>
SPOOL_WIDE_KERNEL scan_forward(SPOOL_SHARED_ARGUMENT ScanRows<T> rows, const Step* totals, Attempt attempt) {
  if (!attempt.is_called_for()) return;
  const Teams& teams = rows.teams;
  for (int64_t block = blockIdx.x; block < teams.blocks; block += gridDim.x) {
    const Cursor cursor = rows.open(block);
    Step carry = join_segments(teams, totals, cursor.task.row, 0, cursor.task.segment);
    for (int64_t tile = 0; tile < teams.tiles; ++tile) {
      const Steps<Step, T> steps(rows, cursor, tile);
      const Around<Step> around = scan_team(teams, steps.total());
      Step so_far = carry.then(around.before);
      carry = carry.then(around.total);
      Run<T> results;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const Step before = so_far;
        so_far = so_far.then(steps[i]);
        results.values[i] =
            finish<typename Step::Arithmetic, T>(rows.exclusive ? before.result() : so_far.result(), attempt);
      }
      rows.write(cursor, tile, results);
    }
  }
}

/// dx[i] = conj(p[i]) s[i], as on the CPU. A walk forward leaves the product before each tile in `starts`, and the
/// walk back meets first what was read last, while that is still in the cache.
template <class A, class T>
SPOOL_WIDE_KERNEL scan_both_ways(SPOOL_SHARED_ARGUMENT ScanRows<T> rows, const PullBack<A>* totals,
                                 typename A::Number* starts, Attempt attempt) {
  using N = typename A::Number;
  using Step = PullBack<A>;
  if (!attempt.is_called_for()) return;
  const Teams& teams = rows.teams;
  for (int64_t block = blockIdx.x; block < teams.blocks; block += gridDim.x) {
    const Cursor cursor = rows.open(block);
    const Task& task = cursor.task;
    const int64_t first_start = (task.row * teams.segments + task.segment) * (teams.tiles - 1);
    N start = join_segments(teams, totals, task.row, 0, task.segment).factor;
    for (int64_t tile = 0; tile + 1 < teams.tiles; ++tile) {
      if (task.is_real && teams.member() == 0) starts[first_start + tile] = start;
      start = A::times(start, scan_team(teams, Steps<FactorAlone<A>, T>(rows, cursor, tile).total()).total.factor);
    }
    __syncthreads();  // for `starts`

    N arriving = join_segments(teams, totals, task.row, task.segment + 1, teams.segments).term;
    for (int64_t tile = teams.tiles - 1; tile >= 0; --tile) {
      const Steps<Step, T> steps(rows, cursor, tile);
      if (task.is_real && tile + 1 < teams.tiles) start = starts[first_start + tile];
      const Around<Step> around = scan_team(teams, steps.total());
      N products[kRun];
      products[0] = A::times(start, around.before.factor);
#pragma unroll
      for (int i = 1; i < kRun; ++i) products[i] = A::times(products[i - 1], steps[i - 1].factor);
      N later = around.after(arriving);
      arriving = around.total(arriving);
      Run<T> results;
#pragma unroll
      for (int i = kRun - 1; i >= 0; --i) {
        const N own = A::lift(steps.second.values[i]);
        const N sum = rows.exclusive ? later : later + own;
        results.values[i] = finish<A, T>(A::times(products[i], sum), attempt);
        later = rows.exclusive ? A::times(steps[i].factor, sum) + own : A::times(steps[i].factor, sum);
      }
      rows.write(cursor, tile, results);
    }
  }
}

template <class Step, class T>
void launch_scan(Work& work, const ScanRows<T>& rows, Attempt attempt) {
  using A = typename Step::Arithmetic;
  const Teams& teams = rows.teams;
  // Even blocks that return at once take time to start.
  const int64_t blocks = attempt.earlier_failed != nullptr ? std::min<int64_t>(teams.blocks, 1024) : teams.blocks;
  Step* totals = nullptr;
  if (teams.segments > 1) {
    totals = work.scratch<Step>(teams.rows * teams.segments);
    launch_blocks(work, fold_segments<Step, T>, blocks, rows, totals, attempt);
  }
  if constexpr (std::same_as<Step, PullBack<A>>) {
    const int64_t count = teams.rows * teams.segments * (teams.tiles - 1);
    auto* starts = count > 0 ? work.scratch<typename A::Number>(count) : nullptr;
    launch_blocks(work, scan_both_ways<A, T>, blocks, rows, totals, starts, attempt);
  } else {
    launch_blocks(work, scan_forward<Step, T>, blocks, rows, totals, attempt);
  }
}

/// Most GPUs work on doubles 32 or 64 times more slowly than on floats. Those for data centres take twice as long.
bool has_slow_doubles(Device device) {
  static const std::string_view told = [] {
    const char* variable = std::getenv("SPOOL_CUDA_DOUBLES");
    const std::string_view value = variable != nullptr ? variable : "";
    if (value != "slow" && value != "fast" && !value.empty())
      throw Error(concat("SPOOL_CUDA_DOUBLES: '", value, "' is not slow or fast"));
    return value;
  }();
  if (!told.empty()) return told == "slow";
  static std::array<std::atomic<int>, INT8_MAX + 1> ratios{};  // kept, since the driver may be slow to tell
  std::atomic<int>& known = ratios[device.index()];
  if (int ratio = 0; known == 0) {
    check(cudaDeviceGetAttribute(&ratio, cudaDevAttrSingleToDoublePrecisionPerfRatio, device.index()),
          "asking for the speed of doubles");
    known = ratio;
  }
  return known > 4;
}

template <template <class> class Step, class T>
void scan(const KernelCall& call) {
  Work work(call);
  const ScanRows<T> rows{ScanOperands(call)};
  if constexpr (math::Real<T> && Step<Plain<T>>::kMultiplies) {
    int* const flags = work.scratch<int>(2);
    work.zero(flags, 2 * sizeof(int));
    const int* pairs_failed = nullptr;
    if constexpr (std::same_as<T, float>) {
      if (has_slow_doubles(work.queue().device)) {
        launch_scan<Step<Pairs>>(work, rows, {nullptr, &flags[0]});
        pairs_failed = &flags[0];
      }
    }
    launch_scan<Step<Guarded>>(work, rows, {pairs_failed, &flags[1]});
    launch_scan<Step<Careful>>(work, rows, {&flags[1]});
  } else {
    if constexpr (std::same_as<T, float>) {
      if (has_slow_doubles(work.queue().device)) return launch_scan<Step<SummedPairs>>(work, rows, {});
    }
    launch_scan<Step<Plain<T>>>(work, rows, {});
  }
}

template <template <class> class Step, class... Types>
void add_scan(KernelTable& table, KernelId id) {
  (table.add(id, kDtypeOf<Types>, scan<Step, Types>), ...);
}

}  // namespace

void add_scan_kernels(KernelTable& table) {
  add_scan<Addend, float, double, int64_t, Complex>(table, KernelId::kCumsum);
  add_scan<Multiplier, float, double, int64_t, Complex>(table, KernelId::kCumprod);
  add_scan<PullBack, float, double, int64_t, Complex>(table, KernelId::kCumprodGrad);
  add_scan<PushForward, float, double, Complex>(table, KernelId::kLinearScan);
}

}  // namespace spool::detail::gpu
