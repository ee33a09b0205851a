// What a recording becomes: kernels over numbered buffers, in stages.
#pragma once

#include <spool/core/recorder.h>
#include <spool/core/tape.h>

namespace spool::detail::plan {

/// The memory of one storage.
struct Buffer {
  enum Kind : uint8_t {
    kTemporary,
    kResult,  // made by the call, and outlives it
    kConstant,
    // These were there before the call.
    kClosedOver,
    kArgument,
    kGradient
  };

  Kind kind;
  Device device;
  int64_t bytes = 0;           // of the first three kinds
  int index = -1;              // of the argument, or of the gradient's slot
  Storage* storage = nullptr;  // none for a temporary. With `data`, each replay sets it for what each call has anew
  std::byte* data = nullptr;
  bool is_written = false;
  int64_t low = 0, high = 0;  // the bytes that are touched of one that is closed over

  // Where a temporary lies: in the arena, in a result that is not yet written, or in the tiles of its stage.
  static constexpr int kInArena = -1;
  static constexpr int kNowhere = -2;
  int home = kNowhere;
  int64_t place = 0;
  bool is_private = false;  // to one fused group

  bool was_there() const { return kind >= kClosedOver; }
};

struct Operand {
  View view;
  int buffer = -1;  // none for an output that is not wanted
  int64_t offset = 0;
};

struct Step {
  const char* op;
  KernelId id = KernelId::kNone;
  Dtype dtype = kFloat32;
  Kernel kernel = nullptr;
  HostFunction function = nullptr;  // in place of a kernel
  Attributes attributes{};
  std::vector<Operand> operands{};  // outputs, then inputs
  size_t outputs = 0;
  bool draws = false;  // the last operand is no input of the kernel: it holds the seed and the counter
  RowSplit split{};

  /// Whether it matters that this runs, and when, whatever it writes. A pick throws at a bad index.
  bool has_effect() const { return function != nullptr || id == KernelId::kGather || id == KernelId::kScatterAdd; }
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

/// Stages in a row that a GPU can take as one graph. A graph holds addresses, so there is one for each set of those.
struct Segment {
  struct Instance {
    std::vector<const void*> addresses;
    std::unique_ptr<DeviceGraph> graph;  // made when they come a second time
  };

  size_t first, end;
  Device device;
  std::vector<int> buffers{};
  std::vector<Instance> instances{};
  bool has_failed = false;
};

/// A tensor that the call leaves behind.
struct Outcome {
  Operand operand;  // with no buffer, it is undefined or is `handle`
  TensorImpl* handle = nullptr;
  bool requires_grad = false, is_leaf = false;
};

/// A leaf whose gradient the call uses.
struct Slot {
  enum Entry : uint8_t { kDropped, kUndefined, kOwned };

  std::weak_ptr<Leaf> leaf;
  Entry entry;
  View layout{};  // of one that is owned
  int64_t offset = 0;
  Outcome exit{};
};

struct Guard {
  Lifeline::Watch alive;
  std::function<bool()> holds;
  const char* change;
  bool is_final;  // once it fails, it will never be right again
};

/// What an argument must be like. A leaf must be that very tensor.
struct Parameter {
  bool is_defined = false;
  View layout{};
  size_t first_alike = 0;  // the first argument that is the same handle
  const TensorImpl* leaf = nullptr;
  int buffer = -1;
};

struct Plan {
  bool has_grad_mode = false;
  std::vector<Parameter> parameters;
  std::vector<Guard> guards;
  std::vector<Slot> slots;
  std::vector<Outcome> results;
  std::vector<TensorImpl*> leaves;  // that are closed over, and need a gradient

  std::vector<Buffer> buffers;
  std::vector<Ref<Storage>> constants;
  std::vector<Step> steps;  // until they are scheduled
  int64_t recorded_steps = 0;
  std::vector<Stage> stages;
  std::vector<Segment> segments;
  std::vector<std::pair<Device, int64_t>> arena_bytes;
  std::vector<int> outer_buffers, result_buffers, placed_buffers;
  std::vector<size_t> slots_by_address;

  int add(const Buffer& buffer) {
    buffers.push_back(buffer);
    return static_cast<int>(buffers.size()) - 1;
  }
  /// A constant on the CPU, whose bytes are not yet set.
  int add_constant(int64_t bytes);
};

/// The first byte that a view touches and the one after its last, counted from its first element.
std::pair<int64_t, int64_t> extent_of(const View& view);
bool have_one_layout(const View& a, const View& b);
Step copy_step(const char* op, const Operand& to, const Operand& from);
/// All of a buffer, as bytes.
Operand bytes_of(const Plan& plan, int buffer);

// The passes, in their order.
/// Drops dead steps, shares repeated steps and slopes, and computes small constants once.
void simplify(Plan& plan);
/// Gives a GPU's graphs addresses that do not move, for the arguments and the small results.
void stage_for_graphs(Plan& plan);
void schedule(Plan& plan);
void find_segments(Plan& plan);
void place_temporaries(Plan& plan);
void prepare_replay(Plan& plan);

/// Whether a GPU can run these steps as one kernel; `uses` counts the operands of the plan that lie in each buffer.
std::optional<Step> chained(const Plan& plan, std::span<const Step* const> steps, const std::vector<int>& uses);

std::string describe(const Plan& plan);
std::string draw(const Plan& plan);

}  // namespace spool::detail::plan
