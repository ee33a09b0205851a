#include <spool/core/error.h>
#include <spool/core/grad_mode.h>
#include <spool/core/recorder.h>
#include <spool/core/text.h>
#include <spool/nn/module.h>
#include <spool/ops/copy.h>
#include <spool/ops/in_place.h>

#include <unordered_map>
#include <unordered_set>

namespace spool {

using namespace detail;

void detail::check_state(const StateDict& given, const StateDict& expected, bool strict) {
  std::vector<std::string> missing, extra, misshapen;
  for (const auto& [name, values] : given) {
    const auto found = expected.find(name);
    if (found == expected.end()) {
      if (strict) extra.push_back(excerpt(name));
    } else if (!values.defined()) {
      misshapen.push_back(excerpt(name) + " is undefined");
    } else if (values.sizes() != found->second.sizes()) {
      misshapen.push_back(concat(excerpt(name), " has shape ", values.sizes(), ", not ", found->second.sizes()));
    }
  }
  for (const auto& [name, values] : expected) {
    if (strict && !given.contains(name)) missing.push_back(excerpt(name));
  }
  std::string faults;
  for (const auto& [kind, names] : {std::pair{"missing", missing}, {"extra", extra}, {"misshapen", misshapen}}) {
    if (!names.empty()) faults += concat(faults.empty() ? "" : "; ", kind, ": ", listed(names));
  }
  if (!faults.empty()) fail("load_state_dict", faults);
}

namespace nn {

ModuleBase& ModuleBase::operator=(const ModuleBase& other) {
  const bool is_on = other.is_training();
  lifeline_.cut();
  set_training(is_on);
  return *this;
}

bool ModuleBase::is_training() const {
  if (Recorder* recorder = Recorder::current()) {
    recorder->guard(
        lifeline_, Recorder::Owner::kMayBeTemporary, [this, was = is_training_] { return is_training_ == was; },
        "a layer or its mode changed");
  }
  return is_training_;
}

void ModuleBase::set_training(bool is_on) {
  is_training_ = is_on;
  if (Recorder* recorder = Recorder::current()) {
    recorder->guard(lifeline_, Recorder::Owner::kMayBeTemporary, nullptr,
                    "a layer changed");  // from here on, its mode is known
    change_on_host("train", [this, is_on, alive = lifeline_.watch()] {
      if (!alive.expired()) is_training_ = is_on;
    });
  }
}

Members& Members::add(const std::string& name, Tensor& tensor, bool is_parameter) {
  if (tensor.defined()) parts_.push_back({prefix_ + name, &tensor, is_parameter});
  return *this;
}

NamedTensors Members::named(bool parameters) const {
  NamedTensors found;
  std::unordered_set<const TensorImpl*> seen;
  for (const Part& part : parts_) {
    if (part.is_parameter == parameters && seen.insert(&part.tensor->impl()).second)
      found.emplace_back(part.name, *part.tensor);
  }
  return found;
}

Tensors Members::unnamed(bool parameters) const {
  Tensors found;
  for (const auto& [name, tensor] : named(parameters)) found.push_back(tensor);
  return found;
}

StateDict Members::state() const {
  StateDict found;
  for (const Part& part : parts_) {
    if (!found.emplace(part.name, part.tensor->detach()).second)
      fail("state_dict", "two members are named '", part.name, "'");
  }
  return found;
}

void Members::load(const StateDict& state, bool strict) const {
  const NoGradGuard off_the_tape;
  const OpScope scope("load_state_dict");
  const StateDict own = this->state();
  check_state(state, own, strict);
  std::unordered_set<const Storage*> written;
  for (const auto& [name, target] : own) written.insert(target.impl().storage.get());
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const auto& [name, target] : own) {
    if (!state.contains(name)) continue;
    check_writable("load_state_dict", target, {});
    const Tensor& given = state.at(name);
    if (category(given.dtype()) > category(target.dtype())) {
      fail("load_state_dict", excerpt(name), " is ", given.dtype(), ", which does not fit ", target.dtype());
    }
    copies.emplace_back(target, written.contains(given.impl().storage.get()) ? clone(given) : given);
  }
  for (const auto& [target, values] : copies) target.copy_(values);
}

void Members::move(const TensorOptions& options) const {
  Tensors numbers = unnamed(true);
  for (const Tensor& buffer : unnamed(false)) numbers.push_back(buffer);
  const auto counters =
      std::stable_partition(numbers.begin(), numbers.end(), [](const Tensor& x) { return !is_integral(x.dtype()); });
  move_leaves({numbers.begin(), counters}, options);
  for (auto counter = counters; counter != numbers.end(); ++counter)
    move_leaves({*counter}, options.dtype(counter->dtype()));
}

void Members::unshare() const {
  std::unordered_map<const TensorImpl*, Tensor> copies;
  for (const Part& part : parts_) {
    Tensor& copy = copies[&part.tensor->impl()];
    if (!copy.defined()) copy = clone(part.tensor->detach()).requires_grad_(part.tensor->requires_grad());
    *part.tensor = copy;
  }
}

void Members::set_training(bool is_on) const {
  for (ModuleBase* layer : layers_) layer->set_training(is_on);
}

}  // namespace nn
}  // namespace spool
