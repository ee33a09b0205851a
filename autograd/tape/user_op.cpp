#include <spool/autograd/tape/sweep.h>
#include <spool/autograd/user_op.h>
#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/core/tape.h>
#include <spool/core/text.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>

#include <unordered_map>
#include <unordered_set>

namespace spool {

using namespace detail;

namespace {

using Forward = std::function<Tensors(const Tensors&, Tensors&)>;
using Gradient = std::function<Tensors(const Tensors&, const Tensors&)>;

/// Of (a gradient that was computed off the tape, what it depends on). It passes the first through, and refuses to
/// be differentiated, since the silent answer would be zero.
struct Barrier : RuntimeOp {
  explicit Barrier(const char* owner) {
    name = owner;
    kind = Kind::kStacked;
    forward = [](const Call& call) { return call.input(0).detach(); };
    gradient = [](const Context& e, const Tensor&) -> Gradients {
      throw NotDifferentiable(e.op().name,
                              "its gradient function leaves the tape, so it has no higher derivative; "
                              "write it in ops, or return an undefined Tensor if it means zero");
    };
    is_repeatable = false;
  }
};

const Storage* storage_of(const Tensor& x) { return x.impl().storage.get(); }

/// Refuses a forward function that closes over a tensor that needs a gradient, since that would get none.
class ClosureCheck : Observer {
 public:
  ClosureCheck(const char* op, const Tensors& inputs) : op_(op) {
    for (const Tensor& input : inputs) on_made(input);
  }

 private:
  void on_made(const Tensor& tensor) {
    if (tensor.defined()) known_.insert(storage_of(tensor));
  }
  void on_touch(const Tensor& tensor) override {
    if (!tensor.requires_grad() || known_.contains(storage_of(tensor))) return;
    throw Error(concat(op_, ": its forward function uses a tensor of shape ", tensor.sizes(),
                       " that needs a gradient and is not an input; pass it as one, or detach() it"));
  }
  void on_op(const Call& call, const Tensors& outputs, const Proceed& proceed) override {
    for (const Input& input : call.inputs) on_touch(*input);
    proceed();
    for (const Tensor& output : outputs) on_made(output);
  }

  const char* op_;
  std::unordered_set<const Storage*> known_;
};

/// Notices a gradient function that reads the values of some tensors behind the tape's back.
class TapeLeak : Observer {
 public:
  void watch(const Tensor& value) {
    if (value.requires_grad()) watched_.try_emplace(storage_of(value), value.impl().storage);
  }
  bool was_seen() const { return was_seen_; }

 private:
  bool is_watched(const Tensor& x) const { return x.defined() && depth_ == 0 && watched_.contains(storage_of(x)); }

  void on_touch(const Tensor& tensor) override { was_seen_ = was_seen_ || is_watched(tensor); }
  void on_op(const Call& call, const Tensors& outputs, const Proceed& proceed) override {
    {
      const ScopedValue inside(depth_, depth_ + 1);
      proceed();
    }
    const auto is_cut_off = [&](const Input& x) {
      return is_watched(*x) && !(x->requires_grad() && GradMode::is_enabled());
    };
    const bool is_flat =
        outputs.empty() || !outputs[0].defined() || is_integral(outputs[0].dtype());  // such as a comparison
    was_seen_ = was_seen_ || (!is_flat && std::ranges::any_of(call.inputs, is_cut_off));
    for (const Tensor& output : outputs) watch(output);
  }

  std::unordered_map<const Storage*, Ref<Storage>> watched_;  // held, so that no other tensor gets the address
  int depth_ = 0;
  bool was_seen_ = false;
};

/// Saved values that are neither inputs nor outputs become further outputs, which the user does not see.
/// An undefined output parts the two kinds.
class UserOp : public RuntimeOp {
 public:
  UserOp(std::string_view op_name, Forward user_forward, Gradient user_gradient)
      : forward_(std::move(user_forward)), gradient_(std::move(user_gradient)) {
    name = interned(op_name);
    forward_many = [](const Call& call) { return static_cast<const UserOp&>(call.op).run(call); };
    is_steep = loses_marks = true;
    gradient = [](const Context& e, const Tensor&) { return static_cast<const UserOp&>(e.op()).pass_back(e); };
  }

  Tensors operator()(const Tensors& inputs) const {
    std::optional<ClosureCheck> check;
    if (GradMode::is_enabled()) check.emplace(name, inputs);
    Tensors outputs = call_many(*this, inputs);
    outputs.erase(std::find_if(outputs.begin(), outputs.end(), [](const Tensor& x) { return !x.defined(); }),
                  outputs.end());
    return outputs;
  }

 private:
  Outputs run(const Call& call) const {
    Tensors known = tensors_of(call.inputs);
    Tensors saved;
    const Tensors results = forward_(known, saved);
    if (results.empty()) fail(name, "its forward function returned no tensors");
    Outputs outputs;
    const auto add_output = [&](const Tensor& value) {
      known.push_back(value);
      outputs.tensors.push_back(value.defined() ? value.detach() : value);  // the user's handle stays off the tape
    };
    for (const Tensor& each : results) {
      if (!each.defined()) fail(name, "output ", outputs.tensors.size(), " of its forward function is undefined");
      add_output(each);
    }
    add_output({});
    for (const Tensor& value : saved) {
      if (!value.defined()) fail(name, "saved value ", outputs.chosen.size(), " is undefined");
      const auto found = std::find_if(known.begin(), known.end(), [&](const Tensor& x) { return x.is_same(value); });
      outputs.chosen.push_back(static_cast<uint32_t>(found - known.begin()));
      if (found == known.end()) add_output(value);
    }
    return outputs;
  }

  Tensors incoming(const Context& e) const {
    Tensors gs;
    for (size_t k = 0; e.output_types()[k].exists; ++k) {
      const OutputType& type = e.output_types()[k];
      const Tensor& g = e.gradient(k);
      gs.push_back(!g.defined() ? zeros(type.shape, TensorOptions(type.dtype).device(type.device))
                   : is_sole_owner(g) && g.is_contiguous() ? g
                                                           : clone(g));  // the user may write to it
      // A gradient is linear in these. So with them on the tape, one that does not lead to them was cut off from it.
      if (GradMode::is_enabled() && !is_integral(type.dtype)) gs.back() = with_own_entry(gs.back());
    }
    for (size_t k = gs.size(); k < e.output_types().size(); ++k) {
      if (!e.gradient(k).defined()) continue;
      throw NotDifferentiable(name,
                              "a higher derivative needs the gradient of a saved value that is neither an input nor an "
                              "output; compute it in the gradient function, or detach() it there if it is constant");
    }
    return gs;
  }

  /// The input's own shape, or that of an output which it was broadcast to.
  static bool fits(const Shape& shape, const Shape& input, const Tensors& gs) {
    const auto has_it = [&](const Tensor& g) { return g.sizes() == shape; };
    if (shape == input) return true;
    if (shape.rank() < input.rank() || std::none_of(gs.begin(), gs.end(), has_it)) return false;
    return std::equal(input.begin(), input.end(), shape.end() - input.rank(),
                      [](int64_t a, int64_t b) { return a == 1 || a == b; });
  }

  Tensors call_gradient(const Tensors& saved, const Tensors& gs) const {
    const OpScope scope(name);
    try {
      if (GradMode::is_enabled()) return gradient_(saved, gs);
    } catch (const Error&) {  // one that writes to `gs`, or by a kernel, works only off the tape; any other fails again
    }
    const NoGradGuard off_the_tape;
    Tensors plain;
    for (const Tensor& g : gs) plain.push_back(g.detach());
    return gradient_(saved, plain);
  }

  /// The user may detach one of those, to say that it is constant.
  static bool is_hidden_output(const Context& e, const Tensor& saved, size_t visible_outputs) {
    const Edge& edge = saved.impl().edge;
    return edge.entry && edge.entry->outputs().data() == e.output_types().data() && edge.output >= visible_outputs;
  }

  Gradients pass_back(const Context& e) const {
    const Tensors saved = e.chosen();
    const Tensors gs = incoming(e);
    std::optional<TapeLeak> leak;
    if (GradMode::is_enabled()) {
      leak.emplace();
      for (const Tensor& value : saved) {
        if (!is_hidden_output(e, value, gs.size())) leak->watch(value);
      }
    }
    Tensors found = call_gradient(saved, gs);
    const bool has_leaked = leak && leak->was_seen();
    leak.reset();
    if (found.size() != e.input_count()) {
      fail(name, "its gradient function returned ", found.size(), " gradients for ", e.input_count(), " inputs");
    }
    Gradients results(found.size());
    for (size_t i = 0; i < found.size(); ++i) {
      if (!e.needs(i) || !found[i].defined()) continue;
      if (!fits(found[i].sizes(), e.input_shape(i), gs)) {
        fail(name, "its gradient function returned shape ", found[i].sizes(), " for input ", i, ", which has shape ",
             e.input_shape(i));
      }
      if (GradMode::is_enabled() && !reaches(name, {found[i]}, gs)) {
        found[i] = behind_barrier(found[i], e, gs);
      } else if (has_leaked) {  // it is still linear in the incoming gradients, which is all that jvp needs
        found[i] = found[i] + behind_barrier(zeros_like(found[i]), e, {});
      }
      results[i] = std::move(found[i]);
    }
    return results;
  }

  /// The barrier depends on all that the true gradient could: the incoming gradients and the op's inputs.
  Tensor behind_barrier(const Tensor& value, const Context& e, Tensors sources) const {
    for (size_t i = 0; i < e.input_count(); ++i) sources.emplace_back(value.detach()).impl().edge = e.edge(i);
    std::vector<Input> inputs{value};
    inputs.insert(inputs.end(), sources.begin(), sources.end());
    return call_op({*std::make_shared<Barrier>(name), inputs, {}});
  }

  Forward forward_;
  Gradient gradient_;
};

void check_definition(std::string_view name, bool has_functions) {
  if (name.empty() || name.find('\0') != std::string_view::npos)
    fail("define_op", "the name is empty or has a null character");
  if (!has_functions) fail("define_op", "a function of ", name, " is empty");
}

}  // namespace

std::function<Tensors(const Tensors&)> define_op(std::string_view name, Forward forward, Gradient gradient) {
  check_definition(name, forward && gradient);
  const auto op = std::make_shared<UserOp>(name, std::move(forward), std::move(gradient));
  return [op](const Tensors& inputs) { return (*op)(inputs); };
}

std::function<Tensor(const Tensors&)> define_op(
    std::string_view name, std::function<Tensor(const Tensors&)> forward,
    std::function<Tensors(const Tensors&, const Tensor&, const Tensor&)> gradient) {
  check_definition(name, forward && gradient);
  auto general = define_op(
      name,
      [forward = std::move(forward)](const Tensors& inputs, Tensors& saved) {
        saved = inputs;
        return Tensors{saved.emplace_back(forward(inputs))};
      },
      [gradient = std::move(gradient)](const Tensors& saved, const Tensors& gs) {
        return gradient(Tensors(saved.begin(), saved.end() - 1), saved.back(), gs[0]);
      });
  return [general = std::move(general)](const Tensors& inputs) { return general(inputs)[0]; };
}

}  // namespace spool
