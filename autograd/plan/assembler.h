// Turns small kernels into instructions (core/instruction.h).
//
// Each instruction writes a *register* of its own, which never changes. So an element is known by its *place*, and a
// small tensor is a list of places: a view, a copy, a `cat` or a `flip` only makes another list, and costs nothing at
// run time. Instructions on constants run here and now, and repeated ones are found by their operands. At the end the
// dead ones are dropped, and the registers take turns in the frame.
#pragma once

#include <spool/autograd/plan/plan.h>

#include <deque>
#include <string>
#include <unordered_map>

namespace spool::detail::plan {

/// Thrown by a plan when a check of values needs a closer look. The program then runs op by op.
struct Doubt {};

struct Place {
  static constexpr int32_t kNone = -1;
  static constexpr int32_t kConstants = 0;

  int32_t reg = kNone;
  int32_t offset = 0;  // in bytes

  bool operator==(const Place&) const = default;
};

/// Of the elements of a view, in row-major order.
using Places = std::vector<Place>;

class Assembler {
 public:
  explicit Assembler(Plan& plan) : plan_(plan) {}

  Place constant(const void* data, size_t bytes);
  /// Null unless it is a constant's.
  const std::byte* value_at(Place place) const;

  /// Offsets are in bytes. `version` tells a buffer's contents apart from those before a write.
  Places load(int buffer, int version, std::span<const int64_t> offsets, int64_t size);
  void store(int buffer, std::span<const int64_t> offsets, const Places& places, int64_t size);

  /// Whether `run` takes that kernel.
  static bool takes(const KernelCall& call);
  /// The places of each output, from those of each input.
  std::vector<Places> run(const KernelCall& call, std::vector<Places> inputs);
  /// Throws Doubt unless all these bools are true.
  void check(const Places& holds);

  /// Adds the instructions since the last step to the plan, as a step.
  void end_step();
  void finish();

 private:
  /// An instruction whose offsets are within its registers.
  struct Draft {
    Instruction instruction{};
    int32_t out = Place::kNone;
    std::array<int32_t, 3> in{Place::kNone, Place::kNone, Place::kNone};
    Encoder encoder = nullptr;  // if it may be given an addend
    int32_t buffer = -1;        // that it loads or stores
    bool has_effect = false, is_add = false;

    void set_input(size_t k, Place place) {
      in[k] = place.reg;
      instruction.in[k] = place.offset;
    }
  };

  int32_t add_register(int64_t bytes);
  Place address_of(int buffer);
  Place emit(Draft draft, int64_t bytes);
  Place dense(const Places& places, int64_t size);
  Place as_matrix(const Places& places, int64_t columns, int64_t size, int8_t* steps);
  Dtype truth_dtype(const Places& places) const;
  Places converted(const Places& places, Dtype from, Dtype to);
  std::optional<Places> formula(const KernelCall& call, const std::vector<Places>& inputs);
  std::optional<Places> sum(const KernelCall& call, const Places& terms);
  std::optional<Places> product(const KernelCall& call, const std::vector<Places>& inputs);
  std::vector<Places> whole_kernel(const KernelCall& call, const std::vector<Places>& inputs);
  std::vector<int32_t> drop_dead_drafts();
  void fuse_additions(std::vector<int32_t>& uses);
  void give_steps_their_code(const std::vector<size_t>& positions);

  Plan& plan_;  // its frame has the constants
  std::deque<Draft> drafts_;
  std::vector<int32_t> register_bytes_{0};
  std::vector<std::pair<size_t, size_t>> ends_;  // each step of instructions, and the draft after its last
  std::unordered_map<std::string, Place> constants_, known_;
  std::unordered_map<int, Place> addresses_;
  std::unordered_map<int32_t, std::pair<int32_t, Dtype>>
      truths_;  // for some bools, the real 0s and 1s that they came from
};

}  // namespace spool::detail::plan
