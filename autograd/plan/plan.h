// A map of plans, for the newcomer. Read this file, then run.cpp.
//
// A *Plan* is a list of kernel calls (*steps*) on numbered *buffers*. The passes below drop and share steps, group
// them into *stages* that run fused, and give each temporary a place in one *arena*. To run a plan is to point its
// other buffers at memory, and call the kernels.
//
// Plans come from two places. `capture` holds back the large kernels of a call (held.h). A graph is *lowered*
// (lowering.h): there the small kernels become instructions (assembler.h), and a run of those is one step.
#pragma once

#include <spool/core/op.h>

#include <optional>

namespace spool::detail::plan {

/// The memory of one storage.
struct Buffer {
  enum Kind : uint8_t {
    kTemporary,
    kResult,  // outlives the run, and what it held before does not matter
    kConstant,
    kOuter,  // was there before the run
  };

  Kind kind;
  Device device;
  int64_t bytes = 0;          // of the first three kinds
  std::byte* data = nullptr;  // of a result or an outer one, it is set before each run
  bool is_restless = false;   // its address or its number keeps changing, which a CUDA Graph could not follow

  // Where a temporary lies: in the arena, in a result that is not yet written, or in the tiles of its stage.
  static constexpr int kInArena = -1;
  static constexpr int kNowhere = -2;
  int home = kNowhere;
  int64_t place = 0;
  bool is_private = false;  // to one fused group
};

struct Operand {
  View view;
  int buffer = -1;  // none for an output that is not wanted
  int64_t offset = 0;
  uint32_t address = 0;  // where in the frame instructions find it
};

struct Step {
  const char* op;
  KernelId id = KernelId::kNone;
  Dtype dtype = kFloat32;
  Kernel kernel = nullptr;
  std::function<void(const KernelCall&)> function = nullptr;  // in place of a kernel
  Attributes attributes{};
  std::vector<Operand> operands{};  // outputs, then inputs
  size_t outputs = 0;
  int draw = -1;                        // which of the run's draws has its attributes
  std::span<const Instruction> code{};  // in place of a kernel too. It reaches the operands through the frame
  RowSplit split{};

  /// Whether it matters that this runs, and when, whatever it writes. A pick throws at a bad index.
  bool has_effect() const {
    return function != nullptr || !code.empty() || id == KernelId::kGather || id == KernelId::kScatterAdd;
  }
  Device device() const;

  /// A call on its own operands, or on copies of them. `pointers` is room for the call to refer to.
  KernelCall call(std::vector<const View*>& pointers) const { return call(operands, pointers); }
  KernelCall call(std::span<const Operand> chosen, std::vector<const View*>& pointers) const;
};

/// One step, or several that are fused.
struct Stage {
  std::vector<Step> steps;

  // On the CPU, every step is cut into `rows` equal parts, and a tile is some of those.
  int64_t rows = 0, granule = 1, tile_rows = 0;
  int workers = 0;
  int scratch = -1;  // a buffer, with the private tiles of each worker
  struct alignas(64) Workspace {
    std::vector<Operand> operands;  // of all the steps
    std::vector<const View*> pointers;
    int64_t tiles_taken = 0;  // of this worker's share
  };
  std::vector<Workspace> workspaces{};  // for each worker

  // On a GPU, this one step does the work of them all.
  std::optional<Step> chain{};

  bool is_fused() const { return steps.size() > 1; }
};

/// Stages in a row that a GPU can take as one graph. A graph holds addresses and numbers, so there is one for each set
/// of those.
struct Segment {
  struct Instance {
    std::vector<uint64_t> key;
    std::shared_ptr<DeviceGraph> graph;  // made when they come a second time
  };

  size_t first, end;
  Device device;
  std::vector<Instance> instances{};
  int misses = 0;  // in a row
  bool has_failed = false;
};

/// One thread runs it at a time.
struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Ref<Storage>> constants;
  std::vector<Step> steps;  // until they are scheduled
  int64_t recorded_steps = 0;
  std::vector<Stage> stages;
  std::vector<Segment> segments;
  std::vector<std::pair<Device, int64_t>> arena_bytes;
  std::vector<int> placed_buffers;
  int threads = 0;  // that it was made for

  std::shared_ptr<const std::vector<Instruction>> code;
  std::vector<std::byte> frame;  // what the instructions work on: constants, and then registers

  int add(const Buffer& buffer) {
    buffers.push_back(buffer);
    return static_cast<int>(buffers.size()) - 1;
  }
  /// A constant on the CPU, whose bytes are not yet set.
  int add_constant(int64_t bytes);
};

/// Runs all the passes, in this order.
void finish(Plan& plan);
/// Drops dead steps, shares repeated steps and slopes, and computes small constants once.
void simplify(Plan& plan);
void store_by_columns(Plan& plan);
void schedule(Plan& plan);
void find_segments(Plan& plan);
void place_temporaries(Plan& plan);

/// The arena, for any number of runs in a row.
class Runner {
 public:
  explicit Runner(Plan& plan);
  void run(std::span<const Attributes> draws = {});

 private:
  void run_stages(size_t first, size_t end);
  void run_tiles(Stage& stage, int64_t worker, int64_t owner) const;
  bool run_segment(Segment& segment);

  Plan& plan_;
  std::vector<Ref<Storage>> arenas_;
  std::vector<const View*> pointers_;
  std::span<const Attributes> draws_;
};

/// Whether a GPU can run these steps as one kernel; `uses` counts the operands of the plan that lie in each buffer.
std::optional<Step> chained(const Plan& plan, std::span<const Step* const> steps, const std::vector<int>& uses);

std::string describe(const Plan& plan);
std::string draw(const Plan& plan);

}  // namespace spool::detail::plan
