// All that a training run needs to go on where it stopped, in one safetensors file:
//
//   io::save_checkpoint(path, {{"model", model}, {"optimizer", adam}, {"schedule", schedule}}, step);
//   step = io::load_checkpoint(path, {{"model", model}, {"optimizer", adam}, {"schedule", schedule}});
#pragma once

#include <spool/core/tensor.h>

namespace spool::detail {
void adopt_state(StateDict& tensors, const StateDict& state);
}

namespace spool::io {

/// Refers to anything with `state_dict` and `load_state_dict`, or to a StateDict of your own tensors. A load gives that
/// the file's entries: in place where the shape and dtype are the same, and else anew, on the CPU. The name has no '/'.
class CheckpointPart {
 public:
  template <class Owner>
  requires requires(Owner& owner) { owner.load_state_dict(owner.state_dict()); }
  CheckpointPart(std::string name, Owner& owner)
      : name_(std::move(name)),
        get_([&owner] { return owner.state_dict(); }),
        set_([&owner](const StateDict& state) { owner.load_state_dict(state); }) {}

  CheckpointPart(std::string name, StateDict& tensors)
      : name_(std::move(name)),
        get_([&tensors] { return tensors; }),
        set_([&tensors](const StateDict& state) { detail::adopt_state(tensors, state); }),
        takes_any_state_(true) {}

  bool takes_any_state() const { return takes_any_state_; }
  const std::string& name() const { return name_; }
  StateDict state() const { return get_(); }
  void load(const StateDict& state) const { set_(state); }

 private:
  std::string name_;
  std::function<StateDict()> get_;
  std::function<void(const StateDict&)> set_;
  bool takes_any_state_ = false;
};

/// Saves the parts, the step and the random generator. After a failure or a kill, the earlier file is whole.
void save_checkpoint(const std::string& path, const std::vector<CheckpointPart>& parts, int64_t step);

/// Restores those parts and the random generator, and returns the step. The file may have more parts.
/// After an error, nothing has changed.
int64_t load_checkpoint(const std::string& path, const std::vector<CheckpointPart>& parts);

}  // namespace spool::io
