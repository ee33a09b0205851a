// Tensors with no names are stored under their positions: "0", "1" and so on.
#include <spool/core/error.h>
#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/io/tensor_files.h>
#include <spool/nn/serialize.h>
#include <spool/ops/copy.h>

namespace spool {

using namespace detail;

void detail::save_state(const StateDict& state, const std::string& path) {
  const OpScope scope("save");
  io::save_safetensors(path, state);
}

void detail::load_state(const std::string& path, const std::function<void(const StateDict&)>& take) {
  const OpScope scope("load");
  const StateDict state = io::load_safetensors(path);
  try {
    take(state);
  } catch (const Error& error) {
    constexpr std::string_view kOwn = "load: ";
    const std::string_view message = error.what();
    fail("load", path, " does not fit: ", message.substr(message.starts_with(kOwn) ? kOwn.size() : 0));
  }
}

void save(const Tensor& tensor, const std::string& path) { save(Tensors{tensor}, path); }

void save(const Tensors& tensors, const std::string& path) {
  StateDict state;
  for (size_t k = 0; k < tensors.size(); ++k) state[std::to_string(k)] = tensors[k];
  save_state(state, path);
}

void load(Tensor& tensor, const std::string& path) {
  load_state(path, [&](const StateDict& state) {
    if (state.size() != 1) fail("load", "it has ", state.size(), " tensors, and not one");
    const Tensor& values = state.begin()->second;
    const bool fits = tensor.defined() && tensor.sizes() == values.sizes() && tensor.dtype() == values.dtype();
    if (fits && !tensor.requires_grad()) {
      tell_side_effect("load");
      const Tensor moved = values.to(tensor.device());
      // Past the old version, so that a tape that saved this handle sees the change.
      for (int64_t k = tensor.impl().storage->version(); k >= 0; --k) moved.impl().storage->mark_written();
      replace_elements(tensor, moved, tensor.grad());
    } else if (fits) {
      const NoGradGuard off_the_tape;
      tensor.copy_(values);
    } else if (tensor.defined() && tensor.requires_grad()) {  // a new tensor would silently drop out of training
      fail("load", "it has ", values.dtype(), " ", values.sizes(), ", but the tensor, which needs a gradient, is ",
           tensor.dtype(), " ", tensor.sizes());
    } else {
      tensor = values;
    }
  });
}

void load(Tensors& tensors, const std::string& path) {
  load_state(path, [&](const StateDict& state) {
    Tensors all = tensors;
    for (size_t k = 0; k < state.size(); ++k) {
      const auto found = state.find(std::to_string(k));
      if (found == state.end()) fail("load", "it is not a list of tensors, since none is named '", k, "'");
      all.push_back(found->second);
    }
    tensors = std::move(all);
  });
}

}  // namespace spool
