#include <spool/autograd/user_kernel.h>
#include <spool/core/held.h>
#include <spool/core/observer.h>
#include <spool/core/text.h>
#include <spool/ops/copy.h>
#include <spool/ops/in_place.h>

namespace spool {

using namespace detail;

const View& KernelArguments::view(Views views, const char* kind, size_t i, std::optional<Dtype> dtype) const {
  if (i >= views.size()) fail(call_.op, "the kernel asked for ", kind, " ", i, " of ", views.size());
  if (dtype && views[i]->dtype != dtype)
    fail(call_.op, "the kernel took ", kind, " ", i, " for ", *dtype, ", but it is ", views[i]->dtype);
  return *views[i];
}

UserKernel::UserKernel(std::string_view name) : name_(interned(name)) {}

UserKernel& UserKernel::add(DeviceType device, Dtype dtype, Function function) {
  if (!function) fail(name_, "the function for ", dtype, " on ", Device(device), " is empty");
  functions_[{device, dtype}] = std::move(function);
  return *this;
}

void UserKernel::launch(const Tensors& outputs, const Tensors& inputs) const {
  const OpScope scope(name_);
  if (outputs.empty()) fail(name_, "the list of outputs is empty");
  const Device device = outputs[0].device();
  const auto function = functions_.find({device.type(), outputs[0].dtype()});
  if (function == functions_.end()) fail(name_, "no kernel was added for ", outputs[0].dtype(), " on ", device);

  Tensors dense = outputs;
  for (const Tensor& output : outputs) {
    check_writable(name_, output, {}, "define_op");
    if (!output.is_contiguous())
      fail(name_, "an output has shape ", output.sizes(), " and strides ", output.strides(), ", and is not dense");
  }
  for (const Tensor& input : inputs) {
    check_writable(name_, outputs[0], input, "define_op");
    dense.push_back(contiguous(input));
  }
  std::vector<const View*> views;
  for (const Tensor& each : dense) {
    if (each.device() != device)
      fail(name_, "tensors are on ", device, " and on ", each.device(), "; move one with to()");
    views.push_back(view_of(each));
  }
  if (std::all_of(outputs.begin(), outputs.end(), [](const Tensor& output) { return output.numel() == 0; })) return;

  const Attributes none;
  const KernelCall call{name_, Views(views).first(outputs.size()), Views(views).subspan(outputs.size()), none};
  const auto on_stream = [&](CUstream_st* stream) { function->second({call, stream}); };
  for (size_t k = 0; k < views.size(); ++k) settle(*views[k], k < outputs.size());
  for (const Tensor& output : outputs) output.impl().storage->mark_written();
  Observer::run_kernel(call,
                       [&] { device.is_cpu() ? on_stream(nullptr) : backend(device).run_foreign(call, on_stream); });
}

}  // namespace spool
