#pragma once

#include <spool/autograd/plan/plan.h>

namespace spool::detail::plan {

/// The memory for the temporaries of all the plans of one function: a block on each device.
class Arena {
 public:
  std::byte* at_least(Device device, int64_t bytes);
  void release() { blocks_.clear(); }

 private:
  struct Block {
    Tensor memory;
    const void* stream;
  };
  std::vector<Block> blocks_;
};

struct Mismatch {
  const char* reason = nullptr;  // none if the plan fits
  bool is_final = false;         // the plan will never fit again
  bool is_about_arguments = false;
  bool needs_plain_call = false;
};

/// Replays the plan if it fits, and then sets `results`.
Mismatch try_replay(Plan& plan, Arena& arena, const Tensors& arguments, Tensors& results);

}  // namespace spool::detail::plan
