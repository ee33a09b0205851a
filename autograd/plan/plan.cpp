#include <spool/autograd/plan/plan.h>

namespace spool::detail::plan {

Device Step::device() const {
  for (const Operand& operand : operands) {
    if (operand.buffer >= 0) return operand.view.device;
  }
  return kCPU;
}

KernelCall Step::call(std::span<const Operand> chosen, std::vector<const View*>& pointers) const {
  pointers.clear();
  for (const Operand& operand : chosen) pointers.push_back(operand.buffer >= 0 ? &operand.view : nullptr);
  const Views all(pointers.data(), pointers.size());
  return {op, all.first(outputs), all.subspan(outputs), attributes};
}

int Plan::add_constant(int64_t bytes) {
  constants.push_back(allocate_tensor("plan", {bytes}, kUInt8, kCPU).impl().storage);
  return add({.kind = Buffer::kConstant, .device = kCPU, .bytes = bytes, .data = constants.back()->data()});
}

void finish(Plan& plan) {
  plan.threads = get_num_threads();
  for (const auto pass : {simplify, store_by_columns, schedule, find_segments, place_temporaries}) pass(plan);
  for (int index = 0; index < std::ssize(plan.buffers); ++index) {
    const Buffer& buffer = plan.buffers[index];
    if (buffer.home != Buffer::kNowhere && !buffer.is_private) plan.placed_buffers.push_back(index);
  }
  for (Stage& stage : plan.stages) stage.workspaces.resize(stage.workers);
}

}  // namespace spool::detail::plan
