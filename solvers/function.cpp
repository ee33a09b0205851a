#include <spool/autograd/graph/tracer.h>
#include <spool/autograd/plan/planned.h>
#include <spool/autograd/transforms/batched.h>
#include <spool/core/grad_mode.h>
#include <spool/core/held.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/ops.h>
#include <spool/solvers/function.h>

#include <deque>
#include <map>

namespace spool::detail::solvers {

struct Function::State {
  ManyToOneFunction call{};  // if there is no program
  std::optional<plan::Planned> planned{};
  Tensors hidden{};  // what a user's op in a derived program reads, beside its inputs
  Dtype precision = kFloat64;

  plan::Variants<plan::Executable> executables{};
  std::mutex mutex{};
  std::map<std::string, Function> derived{};

  const Program& program() const { return planned->program(); }  // NOLINT(bugprone-unchecked-optional-access)
};

namespace {

/// Text that is equal for equal programs. Empty for one that is large, or that holds more than numbers.
std::string signature_of(const Program& program) {
  std::string text;
  const auto add = [&](const auto& items) {
    text += std::to_string(items.size()) + ':';
    for (const auto& item : items) text.append(reinterpret_cast<const char*>(&item), sizeof item);
  };
  if (program.nodes.size() > 4096) return {};
  for (const Node& node : program.nodes) {
    if (node.form->owner != nullptr) return {};
    add(std::array<const void*, 2>{node.form->op, node.form->blamed});
    add(node.form->attributes.as<std::array<uint64_t, 7>>());
    add(node.form->shape), add(node.inputs), add(node.outputs);
  }
  for (const Value& value : program.values) {
    const OutputType& type = *value.type;
    if (!type.device.is_cpu()) return {};
    add(type.shape), add(std::array{value.memory, static_cast<int32_t>(type.dtype), int32_t{value.constant.defined()}});
    if (!value.constant.defined()) continue;
    const View& view = *view_of(value.constant);
    if (view.numel > 1024) return {};
    settle(view, false);
    add(std::span(view.data, view.numel * element_size(view.dtype)));
    text += value.constant.impl().is_number ? 'n' : 't';
  }
  add(program.inputs), add(program.outputs);
  return text;
}

}  // namespace

Function::Function(ManyToOneFunction f, Dtype precision) : state_(std::make_shared<State>()) {
  state_->call = std::move(f);
  state_->precision = precision;
}

Function Function::record(const char* solver, const ManyToOneFunction& f, Tensors& inputs, bool is_local) {
  const AutoGradMode on_the_tape(true);
  // Slopes by p and by -p, as two parameters, could be vast and cancel, where that by p alone is small. That matters
  // where they are found only to a tolerance, as they are for the functions of two arguments.
  Recording recording = trace(
      solver, is_local ? Reuse::kSameValues : Reuse::kAtOnce, of_lists(solver, f), inputs, [](size_t) { return true; },
      inputs.size() == 2);
  const Program& program = recording.program;
  if (program.outputs.empty()) throw NotRecordable(concat(solver, ": the function's ops cannot be run again"));
  for (const Node& node : program.nodes) {
    if (node.form->draws) fail(solver, "the function draws random numbers; draw them outside it");
  }
  for (const Tensor& x : recording.closed_over) {
    if (x.is_complex() && x.requires_grad())
      fail(solver, "the function closes over a ", x.dtype(), " tensor that needs a gradient; keep it as two real ones");
    inputs.push_back(contiguous(x));
  }

  // A fit calls a solver on one program again and again, and to plan that takes longer than a small solve.
  static auto& recent = *new std::deque<std::pair<std::string, Function>>;
  static std::mutex mutex;
  std::string signature = is_local ? "" : signature_of(program);
  const std::lock_guard lock(mutex);
  for (const auto& [known, function] : recent) {
    if (known == signature) return function;
  }
  Function made(std::make_shared<State>());
  for (const Node& node : program.nodes) {
    for (const ValueId id : node.outputs) {
      const Dtype dtype = id != kNoValue ? real_dtype(program.values[id].type->dtype) : kBool;
      if (!is_integral(dtype) && element_size(dtype) < element_size(made.precision())) made.state_->precision = dtype;
    }
  }
  made.state_->planned.emplace(std::make_shared<const Program>(std::move(recording.program)));
  if (!signature.empty()) recent.emplace_front(std::move(signature), made);
  if (recent.size() > 16) recent.pop_back();
  return made;
}

std::optional<Function> Function::try_to_record(const char* solver, const ManyToOneFunction& f, Tensors& inputs) try {
  return record(solver, f, inputs);
} catch (const NotRecordable&) {
  return {};
}

Tensor Function::operator()(const Tensors& inputs, const Apply& apply) const {
  if (state_->call) return state_->call(inputs);
  // These may have been made out of a tracer's sight, and it must not take one for an older tensor at that address.
  for (const Value& value : tracing.is_active ? std::span(state_->program().values) : std::span<const Value>()) {
    if (value.constant.defined()) Observer::tell_allocated(*value.constant.impl().storage);
  }
  return run(state_->program(), joined(inputs, state_->hidden), apply)[0];
}

Tensor Function::map(const Tensors& inputs) const {
  if (!state_->call) {
    const Tensors all = joined(inputs, state_->hidden);
    Mask is_batched(all.size());
    is_batched[0] = is_batched[1] = true;
    return run_on_batch(state_->program(), all, is_batched, inputs[0].size(0))[0];
  }
  Tensors rows;
  for (int64_t i = 0; i < inputs[0].size(0); ++i)
    rows.push_back((*this)(replaced(inputs, {inputs[0][i], inputs[1][i]})));
  return stack(rows);
}

Tensor Function::evaluate(const Tensors& inputs) const {
  const NoGradGuard off_the_tape;
  if (!state_->planned) return state_->call(inputs).detach();
  const Tensors all = joined(inputs, state_->hidden);
  return (*state_->planned)(std::vector<Input>(all.begin(), all.end()))[0].detach();
}

Function Function::derived(std::string key, const ManyToOneFunction& body, const Tensors& examples) const {
  if (state_->call) return Function(body, precision());
  Mask is_on_tape;
  for (const Tensor& x : examples) is_on_tape.push_back(is_on_tape.size() < 2 || x.requires_grad());
  key = key_of(key.c_str(), is_on_tape);
  if (const std::lock_guard lock(state_->mutex); state_->derived.contains(key)) return state_->derived.at(key);

  const Function made(std::make_shared<State>());
  made.state_->precision = precision();
  try {
    const Observer::Alone alone;
    const ScopedValue usual(zero_rule, {});
    const AutoGradMode on_the_tape(true);
    Recording recording =
        trace("solver", Reuse::kAnyTime, of_lists("solver", body), examples, [&](size_t k) { return is_on_tape[k]; });
    made.state_->hidden = std::move(recording.closed_over);
    made.state_->planned.emplace(std::make_shared<const Program>(std::move(recording.program)));
  } catch (const NotRecordable&) {  // the gradient of a user's op reads values
    return Function(body, precision());
  }
  const std::lock_guard lock(state_->mutex);
  return state_->derived.try_emplace(key, made).first->second;
}

const Program* Function::program() const { return state_->call ? nullptr : &state_->program(); }
Dtype Function::precision() const { return state_->precision; }

Evaluator::Evaluator(Function f, Tensors inputs) : f_(std::move(f)), inputs_(std::move(inputs)) {
  const Function::State& state = *f_.state_;
  if (!state.planned || !state.planned->is_one_stretch()) return;
  for (Tensor& x : inputs_) x = contiguous(x.detach());
  const std::vector<Input> all(inputs_.begin(), inputs_.end());
  const auto by_nodes = [&](const Tensors& in) { return run(state.program(), in); };
  const plan::Executable* executable =
      !state.hidden.empty()
          ? nullptr
          : state.executables.find_or_make([&](const plan::Executable& known) { return known.fits(all); },
                                           [&] { return std::make_shared<plan::Executable>(by_nodes, all, true); });
  if (executable == nullptr || executable->outputs() == nullptr) return;
  result_ = executable->outputs()->data();
  lease_.emplace(*executable);
  for (size_t k = 2; k < all.size(); ++k) {
    settle(*view_of(inputs_[k]), false);
    lease_->point(static_cast<int>(k), view_of(inputs_[k])->data);
  }
}

Tensor Evaluator::on_tensors(const double* first, const double* second) const {
  const auto like = [](const Tensor& example, const double* values) {
    return view(tensor_from_array(values, example.numel(), kFloat64, kFloat64), example.sizes());
  };
  return f_.evaluate(replaced(inputs_, {like(inputs_[0], first), like(inputs_[1], second)}));
}

void Evaluator::operator()(const double* first, const double* second, double* result) {
  if (lease_) {
    lease_->point(0, reinterpret_cast<std::byte*>(const_cast<double*>(first)));
    lease_->point(1, reinterpret_cast<std::byte*>(const_cast<double*>(second)));
    lease_->point(result_->buffer, reinterpret_cast<std::byte*>(result));
    if (lease_->run()) return;
  }
  std::ranges::copy(on_tensors(first, second).to_vector<double>(), result);
}

Vector Evaluator::operator()(const double* first, const double* second) {
  if (!lease_) return on_tensors(first, second).to_vector<double>();
  Vector result(result_->view.numel);
  (*this)(first, second, result.data());
  return result;
}

}  // namespace spool::detail::solvers
