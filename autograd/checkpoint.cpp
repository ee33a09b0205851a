// The function runs on the tape, and its graph is then replaced by one entry. That entry's inputs are the function's
// own, and every other tensor from outside that it read: so they get their gradients, and a change to one is noticed.
#include <spool/autograd/checkpoint.h>
#include <spool/autograd/functional.h>
#include <spool/autograd/sweep.h>
#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/random.h>

#include <numeric>
#include <optional>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace spool {

using namespace detail;

namespace {

using Function = std::function<Tensors(const Tensors&)>;

/// Collects the tensors that ops read and that no op within its scope made.
class Outsiders : public Observer {
 public:
  void note(const Tensor& tensor, bool is_recorded) {
    if (!tensor.defined() || tensor.impl().is_number) return;
    const TensorImpl& impl = tensor.impl();
    const bool is_new_storage = storages_.emplace(impl.storage.get(), impl.storage->version()).second;
    const Entry* entry = impl.edge.entry.get();
    if (is_recorded && entry != nullptr && !entries_.contains(entry) &&
        edges_.emplace(entry, impl.edge.output).second) {
      found_.push_back(tensor);
    } else if (is_new_storage) {
      found_.push_back(tensor.detach());
    }
  }

  /// Without those that the function made for itself and nobody holds any more, such as zeros or a leaf of its own.
  Tensors take() {
    stop_observing();
    std::erase_if(found_, [](const Tensor& tensor) {
      const TensorImpl& impl = tensor.impl();
      if (tensor.requires_grad()) return impl.leaf != nullptr && tensor.is_leaf() && impl.owners() == 1;
      return impl.storage->owners() == 1;
    });
    return std::move(found_);
  }

  bool was_written(const Tensor& tensor) const {
    const Storage* storage = tensor.impl().storage.get();
    return storages_.at(storage).value_or(storage->version()) != storage->version();
  }

 private:
  void on_touch(const Tensor& tensor) override { note(tensor, false); }
  void on_made(const Tensor& tensor) override { storages_.try_emplace(tensor.impl().storage.get()); }

  void on_op(const Call& call, const Tensors& outputs, const Proceed& proceed) override {
    for (const Input& input : call.inputs) note(*input, GradMode::is_enabled());
    proceed();
    for (const Tensor& output : outputs) {
      if (!output.defined()) continue;
      on_made(output);
      entries_.insert(output.impl().edge.entry.get());
    }
  }

  // A freed address may come back, but only for something else that was made inside.
  std::unordered_map<const Storage*, std::optional<uint32_t>> storages_;  // with its first version, if from outside
  std::unordered_set<const Entry*> entries_;
  std::set<std::pair<const Entry*, uint32_t>> edges_;
  Tensors found_;
};

class Checkpoint : public RuntimeOp {
 public:
  explicit Checkpoint(Function f) : f_(std::move(f)) {
    name = "checkpoint";
    forward_many = [](const Call& call) {
      Outputs outputs{std::exchange(static_cast<const Checkpoint&>(call.op).results_, {})};
      outputs.chosen.resize(call.inputs.size());
      std::iota(outputs.chosen.begin(), outputs.chosen.end(), 0);
      return outputs;
    };
    saves = Saves::kChosen;
    is_steep = true;  // as any op inside may be
    gradient = [](const Context& e, const Tensor&) { return static_cast<const Checkpoint&>(e.op()).pass_back(e); };
    is_repeatable = false;
  }

  Tensors run(const Tensors& arguments) {
    argument_count_ = arguments.size();
    Outsiders outsiders;
    for (const Tensor& argument : arguments) outsiders.note(argument, true);
    Tensors results = call(arguments, false);
    for (Tensor& each : results) {
      outsiders.note(each, true);
      results_.push_back(each.requires_grad() ? each.detach() : Tensor());
      each = each.detach();
    }
    // An argument is here twice: once to be passed again, and once among the outsiders, for its gradient.
    Tensors inputs = arguments;
    for (Tensor& outsider : outsiders.take()) {
      if (outsiders.was_written(outsider)) {
        fail("checkpoint", "the function changes a ", outsider.dtype(), " tensor of shape ", outsider.sizes(),
             " from outside it in place, so it cannot be called again; change a clone()");
      }
      inputs.push_back(std::move(outsider));
    }
    const Tensors recorded = call_many({*this, std::vector<Input>(inputs.begin(), inputs.end()), {}});
    for (size_t k = 0; k < results.size(); ++k) {
      if (recorded[k].defined()) results[k] = recorded[k];
    }
    return results;
  }

 private:
  Tensors call(Tensors arguments, bool again) const {
    const RandomLog log(draws_, again);
    const AutoGradMode recording(true);
    for (Tensor& argument : arguments) {
      if (argument.requires_grad()) argument = with_own_entry(argument);  // so that a hook on it belongs to this call
    }
    Tensors results = f_(arguments);
    for (size_t k = 0; k < results.size(); ++k) {
      if (!results[k].defined()) fail("checkpoint", "output ", k, " of the function is undefined");
    }
    return results;
  }

  static void check_no_strangers(const Tensors& used, std::span<const Edge> known) {
    std::unordered_set<const Entry*> entries;
    for (const Edge& edge : known) entries.insert(edge.entry.get());
    for (const Tensor& tensor : used) {
      const TensorImpl& impl = tensor.impl();
      if (!impl.edge.entry || entries.contains(impl.edge.entry.get())) continue;
      fail("checkpoint", "the function now uses a tensor of shape ", tensor.sizes(),
           " that needs a gradient, and that it did not use at first, or made on another thread");
    }
  }

  Gradients pass_back(const Context& e) const {
    const Tensors saved = e.chosen();
    std::vector<Edge> borders;
    for (size_t i = argument_count_; i < saved.size(); ++i) borders.push_back(e.edge(i));
    Outsiders outsiders;
    const Tensors again = call(Tensors(saved.begin(), saved.begin() + static_cast<int64_t>(argument_count_)), true);
    for (const Tensor& each : again) outsiders.note(each, true);
    check_no_strangers(outsiders.take(), borders);

    if (again.size() != e.output_types().size()) {
      fail("checkpoint", "the function gave ", e.output_types().size(), " outputs at first, and now gives ",
           again.size());
    }
    Tensors outputs;
    Tensors seeds;
    for (size_t k = 0; k < again.size(); ++k) {
      if (!e.gradient(k).defined()) continue;
      const OutputType& type = e.output_types()[k];
      if (again[k].sizes() != type.shape || again[k].dtype() != type.dtype || !again[k].requires_grad()) {
        fail("checkpoint", "output ", k, " was ", type.dtype, " ", type.shape, " at first, and is now ",
             again[k].dtype(), " ", again[k].sizes(), again[k].requires_grad() ? "" : " and off the tape");
      }
      outputs.push_back(again[k]);
      seeds.push_back(e.gradient(k));
    }

    Sweep sweep("checkpoint", outputs, 0, borders);
    std::vector<int32_t> places(saved.size(), -1);
    for (size_t i = argument_count_; i < saved.size(); ++i) {
      if (e.needs(i)) places[i] = sweep.want(e.edge(i));
    }
    sweep.run(seeds, GradMode::is_enabled());
    Gradients results(saved.size());
    for (size_t i = 0; i < saved.size(); ++i) {
      if (places[i] >= 0) results[i] = std::move(sweep.gradient(places[i]));
    }
    return results;
  }

  Function f_;
  size_t argument_count_ = 0;
  mutable std::vector<RandomLog::Draw> draws_;  // only the first call writes to it
  mutable Tensors results_;                     // on their way from `run` to the tape
};

}  // namespace

Tensors checkpoint(const Function& f, const Tensors& inputs) {
  if (!f) fail("checkpoint", "the function is empty");
  for (const Tensor& input : inputs) input.impl("checkpoint");
  return GradMode::is_enabled() ? std::make_shared<Checkpoint>(f)->run(inputs) : f(inputs);
}

Tensor checkpoint(const std::function<Tensor(const Tensors&)>& f, const Tensors& inputs) {
  return checkpoint(of_lists("checkpoint", f), inputs)[0];
}

}  // namespace spool
