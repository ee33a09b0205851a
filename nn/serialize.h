// LibTorch's `save` and `load`. Whatever its name, the file is safetensors. If a save fails, a file that was there is
// untouched, and if a load fails, nothing has changed.
#pragma once

#include <spool/core/tensor.h>

#include <memory>
#include <string>

namespace spool {
namespace detail {

template <class Owner>
concept HasState = requires(Owner& owner) {
  owner.load_state_dict(owner.state_dict());
};

void save_state(const StateDict& state, const std::string& path);
void load_state(const std::string& path, const std::function<void(const StateDict&)>& take);

}  // namespace detail

/// A model, an optimizer, or anything else with `state_dict` and `load_state_dict`.
template <detail::HasState Owner>
void save(const Owner& owner, const std::string& path) {
  detail::save_state(owner.state_dict(), path);
}
template <detail::HasState Owner>
void save(const std::shared_ptr<Owner>& owner, const std::string& path) {
  save(*owner, path);
}
void save(const Tensor& tensor, const std::string& path);
void save(const Tensors& tensors, const std::string& path);

/// The names and shapes must match. It keeps its dtypes and its device.
template <detail::HasState Owner>
void load(Owner& owner, const std::string& path) {
  detail::load_state(path, [&](const StateDict& state) { owner.load_state_dict(state); });
}
template <detail::HasState Owner>
void load(const std::shared_ptr<Owner>& owner, const std::string& path) {
  load(*owner, path);
}
/// The same, and then it moves a model to that device. An optimizer's state stays with its parameters.
template <detail::HasState Owner>
void load(Owner& owner, const std::string& path, [[maybe_unused]] Device device) {
  load(owner, path);
  if constexpr (requires { owner.to(device); }) owner.to(device);
}
/// One that needs a gradient must have the file's shape and dtype, and is written in place. Another that has them keeps
/// its device and its handles, while its views keep the old values. Else it becomes a new tensor, on the CPU.
void load(Tensor& tensor, const std::string& path);
/// Adds them at the end, as in LibTorch.
void load(Tensors& tensors, const std::string& path);

}  // namespace spool
