#include <spool/core/grad_mode.h>
#include <spool/core/held.h>
#include <spool/core/log.h>
#include <spool/core/observer.h>
#include <spool/core/op.h>
#include <spool/core/tape.h>

namespace spool::detail {
namespace {

[[gnu::cold]] void log_dispatch(Dtype dtype, Device device, const KernelCall& call) {
  std::string operands;
  for (const View* input : call.inputs) operands += concat(" ", input->dtype, input->sizes);
  write_log(LogLevel::kDebug, call.op, " in ", dtype, " on ", device, ":", operands);
}

void check_device(const char* op, Device device, const View& view, bool takes_host_number) {
  if (view.device == device || (takes_host_number && view.device.is_cpu() && view.sizes.empty())) return;
  fail(op, "tensors are on ", device, " and on ", view.device, "; move one with to()");
}

/// Null unless it is there, and nothing watches, logs or holds back kernels. Then `launch` has no more to do than call
/// it.
Kernel plain_kernel(KernelId id, Dtype dtype) {
  static const KernelTable* const table = log_enabled(LogLevel::kDebug) ? nullptr : &backend(kCPU).kernels;
  return table == nullptr || Observer::any() || may_be_holding() ? nullptr : table->find(id, dtype);
}

Tensor run_kernel(const Call& call) {
  const Result result = call.op.result(call);
  const Device device = call.device();
  Tensor output = allocate_tensor(call.op.name, result.shape, result.dtype, device);
  std::array<const View*, 4> inputs{};
  for (size_t i = 0; i < call.inputs.size(); ++i) inputs.at(i) = &call.view(i);
  const View* target = view_of(output);
  const KernelCall work{call.op.name, {&target, 1}, {inputs.data(), call.inputs.size()}, call.attributes};
  const Kernel kernel = device.is_cpu() && target->numel > 0 ? plain_kernel(call.op.kernel, result.operands) : nullptr;
  kernel != nullptr ? kernel(work) : launch(call.op.kernel, result.operands, work);
  return output;
}

template <class Result>
Result run_forward(Result (*forward)(const Call&), const Call& call) {
  const NoGradGuard off_the_tape;
  const OpScope scope(call.op.name);
  return forward(call);
}

bool is_recorded(const Call& call) {
  if (call.op.kind == Kind::kWrite) return false;  // it may cross between devices
  return check_inputs(call) && (call.op.gradient != nullptr || call.op.adjoint != nullptr);
}

/// Notes what the output of a `forward` function is a view of. What that made for itself is no base.
void set_base(const Call& call, const Tensor& output) {
  if (!output.defined() || output.impl().owners() > 1) return;
  TensorImpl& impl = output.impl();
  impl.base = {};
  impl.is_stray = false;
  if (!call.op.is_view || impl.storage.get() != call.input(0).impl().storage.get()) return;
  TensorImpl* base = &call.input(0).impl();
  if (base->base) base = base->base.get();
  impl.is_stray = base->edge.entry && !GradMode::is_enabled() && !is_leaf_edge(base->edge);
  if (impl.is_stray) return;
  if (base->leaf != nullptr && base->edge.entry && !base->leaf->is_result) base = &base->leaf->alias.impl();
  base->retain();
  impl.base = Ref(base);
}

Tensor run_one(const Call& call) {
  const bool recorded = is_recorded(call);
  Tensor output = call.op.forward != nullptr ? run_forward(call.op.forward, call) : run_kernel(call);
  if (call.op.forward != nullptr) set_base(call, output);
  if (recorded && !is_integral(output.dtype())) add_to_tape(call, {&output, 1});
  return output;
}

Tensors run_many(const Call& call) {
  if (call.op.forward_many == nullptr) return {run_one(call)};
  const bool recorded = is_recorded(call);
  Outputs outputs = run_forward(call.op.forward_many, call);
  if (outputs.tensors.size() > UINT16_MAX) {
    fail(call.op.name, outputs.tensors.size(), " outputs are past the limit of ", UINT16_MAX);
  }
  for (const Tensor& output : outputs.tensors) {
    set_base(call, output);
    if (shares_memory(output, call.inputs)) output.impl().is_stray = true;
  }
  if (recorded) add_to_tape(call, outputs.tensors, outputs.chosen);
  return std::move(outputs.tensors);
}

}  // namespace

bool shares_memory(const Tensor& output, Inputs inputs) {
  if (!output.defined() || output.impl().owners() > 1 || output.impl().storage->owners() == 1) return false;
  return std::ranges::any_of(inputs, [&](const Input& x) { return view_of(*x)->storage == view_of(output)->storage; });
}

Tensor make_number(const char* op, const Scalar& value, Dtype dtype) {
  Tensor tensor = allocate_tensor(op, {}, dtype, kCPU);
  visit_dtype(dtype, [&]<class T>(T) { *reinterpret_cast<T*>(view_of(tensor)->data) = value.to<T>(); });
  tensor.impl().is_number = true;
  return tensor;
}

bool check_inputs(const Call& call) {
  bool needs_gradient = false;
  bool on_gpu = false;
  for (const Input& input : call.inputs) {
    const View& view = input->impl(call.op.name).view;
    on_gpu = on_gpu || !view.device.is_cpu();
    if (GradMode::is_enabled() && input->requires_grad()) needs_gradient = true;
  }
  // An op that needs the host may mix devices, as a draw does with its keys. The ops inside it check their own.
  for (size_t i = 0; on_gpu && !call.op.needs_host && i < call.inputs.size(); ++i)
    check_device(call.op.name, call.device(), call.view(i), true);
  return needs_gradient;
}

void launch(KernelId id, Dtype dtype, const KernelCall& call) {
  const View* output = call.outputs[0] != nullptr ? call.outputs[0] : &call.output();
  for (const View* input : call.inputs) check_device(call.op, output->device, *input, takes_host_numbers(id));
  const Kernel kernel = backend(output->device).kernels.find(id, dtype);
  if (kernel == nullptr) fail(call.op, "dtype ", dtype, " is not supported");
  if (log_enabled(LogLevel::kDebug)) log_dispatch(dtype, output->device, call);
  if (output->numel == 0 && call.outputs.size() == 1) return;
  const auto run = [&] { may_be_holding() ? hold_or_run(id, dtype, kernel, call) : kernel(call); };
  if (!Observer::any()) [[likely]]
    return run();
  Observer::run_kernel({call.op, call.outputs, call.inputs, call.attributes, id, dtype}, run);
}

Tensors call_many(const Call& call) {
  if (!Observer::any()) return run_many(call);
  for (const Input& input : call.inputs) input->requires_grad();  // a view catches up by an op, which must come first
  Tensors outputs;
  Observer::notify([&](Observer& observer, const auto& proceed) { observer.on_op(call, outputs, proceed); },
                   [&] { outputs = run_many(call); });
  return outputs;
}

Tensor call_op(const Call& call) {
  if (Observer::any()) [[unlikely]]
    return std::move(call_many(call)[0]);
  return run_one(call);
}

void Observer::notify(const std::function<void(Observer&, const Proceed&)>& event, const Proceed& work) {
  const std::function<void(Observer*)> pass_on = [&](Observer* observer) {
    const ScopedValue quiet(muted_, observer != nullptr);
    if (observer == nullptr) return work();
    event(*observer, [&] { pass_on(observer->outer_); });
  };
  pass_on(innermost_);
}

void Observer::run_kernel(const KernelCall& call, const Proceed& work) {
  if (!any()) return work();
  notify([&](Observer& observer, const Proceed& proceed) { observer.on_kernel(call, proceed); }, work);
}

void Observer::run_outside(const Proceed& work) {
  const ScopedValue older(innermost_, outer_);
  const ScopedValue heard(muted_, false);
  work();
}

void Observer::stop_observing() {
  for (Observer** link = &innermost_; *link != nullptr; link = &(*link)->outer_) {
    if (*link != this) continue;
    *link = outer_;
    return;
  }
}

}  // namespace spool::detail
