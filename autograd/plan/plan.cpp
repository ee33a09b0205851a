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
  const Views all(pointers.data(), pointers.size() - (draws ? 1 : 0));
  return {op, all.first(outputs), all.subspan(outputs), attributes};
}

int Plan::add_constant(int64_t bytes) {
  const Recorder::Pause pause;
  constants.push_back(allocate_tensor("capture", {bytes}, kUInt8, kCPU).impl().storage);
  return add({.kind = Buffer::kConstant, .device = kCPU, .bytes = bytes, .storage = constants.back().get()});
}

std::pair<int64_t, int64_t> extent_of(const View& view) {
  if (view.numel == 0) return {0, 0};
  int64_t low = 0;
  int64_t high = 1;
  for (int64_t axis = 0; axis < view.sizes.rank(); ++axis) {
    (view.strides[axis] < 0 ? low : high) += (view.sizes[axis] - 1) * view.strides[axis];
  }
  return {low * element_size(view.dtype), high * element_size(view.dtype)};
}

bool have_one_layout(const View& a, const View& b) {
  return a.dtype == b.dtype && a.device == b.device && a.sizes == b.sizes && a.strides == b.strides;
}

Step copy_step(const char* op, const Operand& to, const Operand& from) {
  const Kernel kernel = backend(to.view.device).kernels.find(KernelId::kCopy, to.view.dtype);
  return {
      .op = op, .id = KernelId::kCopy, .dtype = to.view.dtype, .kernel = kernel, .operands = {to, from}, .outputs = 1};
}

Operand bytes_of(const Plan& plan, int buffer) {
  const Buffer& whole = plan.buffers[buffer];
  return {{.numel = whole.bytes, .dtype = kUInt8, .device = whole.device, .sizes = {whole.bytes}, .strides = {1}},
          buffer};
}

}  // namespace spool::detail::plan
