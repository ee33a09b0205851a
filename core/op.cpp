#include <spool/core/grad_mode.h>
#include <spool/core/log.h>
#include <spool/core/op.h>
#include <spool/core/tape.h>

namespace spool::detail {
namespace {

[[gnu::cold]] void log_dispatch(Dtype dtype, Device device, const KernelCall& call) {
  std::string operands;
  for (const View* input : call.inputs) operands += concat(" ", input->dtype, input->sizes);
  write_log(LogLevel::kDebug, call.op, " in ", dtype, " on ", device, ":", operands);
}

Tensor run_kernel(const Call& call) {
  const Result result = call.op.result(call);
  Tensor output = allocate_tensor(call.op.name, result.shape, result.dtype, call.view(0).device);
  std::array<const View*, 4> inputs{};
  for (size_t i = 0; i < call.inputs.size(); ++i) inputs.at(i) = &call.view(i);
  const View* target = view_of(output);
  launch(call.op.kernel, result.operands,
         {call.op.name, {&target, 1}, {inputs.data(), call.inputs.size()}, call.attributes});
  return output;
}

Tensor run_forward(const Call& call) {
  const NoGradGuard off_the_tape;
  const OpScope scope(call.op.name);
  return call.op.forward(call);
}

}  // namespace

bool check_inputs(const Call& call) {
  bool needs_gradient = false;
  for (const Input& input : call.inputs) {
    const Device device = input->impl(call.op.name).view.device;
    if (device != call.view(0).device) fail(call.op.name, "inputs are on ", call.view(0).device, " and on ", device);
    needs_gradient = needs_gradient || input->requires_grad();
  }
  return needs_gradient && GradMode::is_enabled();
}

void launch(KernelId id, Dtype dtype, const KernelCall& call) {
  const View* output =
      *std::find_if(call.outputs.begin(), call.outputs.end(), [](const View* v) { return v != nullptr; });
  const Kernel kernel = backend(output->device).kernels.find(id, dtype);
  if (kernel == nullptr) fail(call.op, "dtype ", dtype, " is not supported");
  if (log_enabled(LogLevel::kDebug)) log_dispatch(dtype, output->device, call);
  if (output->numel > 0 || call.outputs.size() > 1) kernel(call);
}

Tensor call_op(const Call& call) {
  const bool recorded = check_inputs(call) && (call.op.gradient != nullptr || call.op.adjoint != nullptr);
  Tensor output = call.op.forward != nullptr ? run_forward(call) : run_kernel(call);
  if (recorded && !is_integral(output.dtype())) record(call, {&output, 1});
  return output;
}

}  // namespace spool::detail
