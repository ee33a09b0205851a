#include <spool/core/error.h>
#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/core/text.h>
#include <spool/nn/module.h>
#include <spool/ops/compare.h>
#include <spool/ops/copy.h>
#include <spool/ops/in_place.h>

#include <mutex>
#include <unordered_map>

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

namespace {
constinit thread_local const void* innermost_call = nullptr;
constinit std::mutex places_mutex;  // guards every layer's `place`
constexpr std::string_view kInLayer = "; in layer ";
}  // namespace

ModuleBase::Calling::Calling(const ModuleBase& layer)
    : layer_(layer), caller_(static_cast<const Calling*>(innermost_call)) {
  std::atomic<bool>& was_called = caller_ != nullptr ? layer.state_->was_called_by_another : layer.state_->was_called;
  if (!was_called.load(std::memory_order_acquire)) {
    const bool is_suspect = caller_ != nullptr && !layer.state_->has_owner;
    for (const auto& [name, parameter] : (is_suspect ? layer.list() : layer.parts()).named(true)) {
      if (!is_suspect || !parameter.requires_grad() || is_listed_above(&parameter.impl())) continue;
      fail("Module", "forward calls a layer that is not listed in members, so its ", excerpt(name), " of shape ",
           parameter.sizes(), " would be neither trained nor saved; list it, or freeze it with requires_grad_(false)");
    }
    was_called.store(true, std::memory_order_release);
  }
  innermost_call = this;
}

ModuleBase::Calling::~Calling() { innermost_call = caller_; }

bool ModuleBase::Calling::is_listed_above(const void* part) const {
  for (const Calling* above = caller_; above != nullptr; above = above->caller_) {
    if (above->parts_.empty()) {
      const Members members = above->layer_.list();
      for (const Members::Part& each : members.parts_) above->parts_.insert(&each.tensor->impl());
      for (const Members::Listed& each : members.layers_) above->parts_.insert(each.layer->state_.get());
    }
    if (above->parts_.contains(part)) return true;
  }
  return false;
}

Members ModuleBase::parts() const {
  Members members = list();
  bool has_new_layer = false;
  for (const Members::Listed& each : members.layers_) has_new_layer |= !each.layer->state_->has_owner.exchange(true);
  // A layer must know its path before it fails, since `model->forward(x)` leaves no trace of the model on the stack.
  if (has_new_layer && members.layers_.size() > 1) {
    const std::string model = name();
    const std::lock_guard lock(places_mutex);
    for (const Members::Listed& each : members.layers_) {
      if (each.depth > 0) each.layer->state_->place = "'" + each.path + "' of " + model;
    }
  }
  return members;
}

void ModuleBase::add_path_to(Error& error) const {
  const std::string_view message = error.what();
  const std::lock_guard lock(places_mutex);
  if (state_->place.empty() || message.find(kInLayer) != std::string_view::npos) return;  // the innermost layer wins
  static_cast<std::runtime_error&>(error) = std::runtime_error(concat(message, kInLayer, state_->place));
}

Tensors ModuleBase::parameters(bool recurse) const { return named_parameters(recurse).values(); }
NamedTensors ModuleBase::named_parameters(bool recurse) const { return parts().named(true, recurse); }
Tensors ModuleBase::buffers(bool recurse) const { return named_buffers(recurse).values(); }
NamedTensors ModuleBase::named_buffers(bool recurse) const { return parts().named(false, recurse); }
StateDict ModuleBase::state_dict() const { return parts().state(); }
void ModuleBase::load_state_dict(const StateDict& state, bool strict) const { parts().load(state, strict); }

void ModuleBase::train(bool is_on) {
  for (const Members::Listed& each : parts().layers_) each.layer->state_->is_training = is_on;
}

void ModuleBase::zero_grad(bool set_to_none) const {
  for (const auto& [name, parameter] : named_parameters()) clear_gradient(parameter, set_to_none);
}

void ModuleBase::refuse_subclass() {
  fail("Module", "a class that derives from a layer would run that layer's forward and members, not its own; ",
       "derive it from nn::Module, and make the layer a member");
}

bool ModuleBase::is_training() const {
  const bool is_on = state_->is_training;
  if (Observer::any()) Observer::tell(&Observer::on_mode, std::shared_ptr<const bool>(state_, &state_->is_training));
  // A layer with no tensors, such as Dropout, shows only here that it should have been listed.
  const auto* call = static_cast<const Calling*>(innermost_call);
  if (is_on && call != nullptr && &call->layer_ == this && call->caller_ != nullptr && !state_->has_owner &&
      !call->caller_->layer_.state_->is_training && !call->is_listed_above(state_.get())) {
    fail("Module", "forward calls a layer that is not listed in members, so eval() has not reached it; list it");
  }
  return is_on;
}

Members& Members::add(const std::string& name, Tensor& tensor, Kind kind) {
  if (!tensor.defined()) return *this;
  parts_.push_back({prefix_ + name, &tensor, kind, depth_});
  if (kind == Kind::kParameter && !is_integral(tensor.dtype())) {
    static std::mutex mutex;  // threads may make the first call of one model at once
    const std::lock_guard lock(mutex);
    if (!tensor.impl().is_frozen && !tensor.requires_grad()) tensor.requires_grad_();
  }
  return *this;
}

NamedTensors Members::named(bool parameters, bool recurse) const {
  NamedTensors found;
  std::unordered_set<const TensorImpl*> seen;
  for (const Part& part : parts_) {
    if (!recurse && part.depth > 0) continue;
    if ((part.kind == Kind::kParameter) == parameters && seen.insert(&part.tensor->impl()).second)
      found.emplace_back(part.name, *part.tensor);
  }
  return found;
}

StateDict Members::state() const {
  StateDict found;
  for (const Part& part : parts_) {
    const Tensor values = part.tensor->detach();
    values.impl().is_frozen = false;  // a model that is given them trains them
    if (!found.emplace(part.name, values).second) fail("state_dict", "two members are named '", part.name, "'");
  }
  return found;
}

void Members::check_ties(const StateDict& state) const {
  std::unordered_map<const TensorImpl*, const std::string*> first_names;
  for (const Part& part : parts_) {
    if (!state.contains(part.name)) continue;
    const auto [first, is_new] = first_names.try_emplace(&part.tensor->impl(), &part.name);
    if (is_new) continue;
    const TensorOptions options = part.tensor->options();
    if (!allclose(to(state.at(*first->second), options), to(state.at(part.name), options), 0, 0, true)) {
      fail("load_state_dict", excerpt(*first->second), " and ", excerpt(part.name),
           " are one tensor in the model, but have different values in the state");
    }
  }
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
  if (copies.empty() && !own.empty() && !state.empty()) {
    fail("load_state_dict", "none of the names fits: the state begins with ", excerpt(state.begin()->first),
         ", and the model with ", excerpt(own.begin()->first));
  }
  check_ties(state);
  for (const auto& [target, values] : copies) target.copy_(values);
}

void Members::move(const TensorOptions& options) const {
  Tensors tensors;
  std::vector<TensorOptions> targets;
  std::unordered_set<const TensorImpl*> seen;
  for (const auto& [name, tensor, kind, depth] : parts_) {
    if (!seen.insert(&tensor->impl()).second) continue;
    const Dtype dtype = options.or_else(tensor->dtype()).dtype();
    const bool is_counter = is_integral(tensor->dtype());
    tensors.push_back(*tensor);
    targets.push_back(
        options.dtype(is_counter ? tensor->dtype() : (kind == Kind::kStatistic && is_half(dtype) ? kFloat32 : dtype)));
  }
  move_leaves(tensors, targets);
}

void Members::unshare() const {
  std::unordered_map<const TensorImpl*, Tensor> copies;
  for (const Part& part : parts_) {
    Tensor& copy = copies[&part.tensor->impl()];
    if (!copy.defined()) copy = clone(part.tensor->detach()).requires_grad_(part.tensor->requires_grad());
    *part.tensor = copy;
  }
  for (const Listed& each : layers_) {
    ModuleBase* layer = each.layer;
    const bool is_on = layer->state_->is_training;
    layer->state_ = std::make_shared<ModuleBase::State>();
    layer->state_->is_training = is_on;
  }
}

void Members::replace_parameters(const Tensors& values) const {
  const NamedTensors old = named(true);
  if (values.size() != old.size()) fail("with_parameters", values.size(), " tensors for ", old.size(), " parameters");
  std::unordered_map<const TensorImpl*, Tensor> replacements;
  for (size_t k = 0; k < old.size(); ++k) {
    const auto& [name, parameter] = old[k];
    if (values[k].impl("with_parameters").view.sizes != parameter.sizes())
      fail("with_parameters", excerpt(name), " has shape ", parameter.sizes(), ", but was given ", values[k].sizes());
    if (detail::tracing.general != 0) detail::Observer::tell(&detail::Observer::on_touch, values[k]);  // it may thaw
    // Frozen, or listing it would make it a leaf.
    replacements[&parameter.impl()] = values[k].requires_grad() ? values[k] : values[k].detach().requires_grad_(false);
  }
  for (const Part& part : parts_) {
    if (part.kind == Kind::kParameter) *part.tensor = replacements.at(&part.tensor->impl());
  }
}

}  // namespace nn
}  // namespace spool
