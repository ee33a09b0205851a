#include <spool/autograd/graph/tracer.h>
#include <spool/autograd/tape/sweep.h>
#include <spool/core/grad_mode.h>
#include <spool/ops/copy.h>

#include <atomic>
#include <cstring>

namespace spool::detail {
namespace {

constinit std::atomic<uint64_t> last_graph = 0;

constexpr Op kDetach{
    .name = "detach",
    .kind = Kind::kStacked,
    .forward = [](const Call& call) { return call.input(0).detach(); },
};

std::array<uint64_t, 3> key_of_edge(const Edge& edge) {
  return {reinterpret_cast<uintptr_t>(edge.entry.get()), edge.entry->number(), edge.output};
}

template <class Words>
uint64_t hashed(uint64_t hash, const Words& words) {
  for (const auto word : words) hash = std::rotl((hash ^ word) * 0x9E3779B97F4A7C15ULL, 29);
  return hash;
}

}  // namespace

Tracer::Tracer(const char* caller, Reuse reuse)
    : caller_(caller),
      reuse_(reuse),
      state_(tracing, {true, true, reuse == Reuse::kSameValues ? tracing.general : ++last_graph}) {}

size_t Tracer::Hash::operator()(const Key& key) const { return hashed(0, key); }

size_t Tracer::Hash::operator()(const Form& form) const {
  return hashed(hashed(reinterpret_cast<uintptr_t>(form.op), form.shape),
                form.attributes.as<std::array<uint64_t, 7>>());
}

size_t Tracer::Hash::operator()(const View& layout) const { return hashed(hashed(0, layout.sizes), layout.strides); }

bool Tracer::Hash::operator()(const View& a, const View& b) const { return have_one_layout(a, b); }

Tensor Tracer::argument(const Tensor& example, bool is_on_tape) {
  const ScopedValue unrecorded(has_given_up_, true);
  return add_argument(clone(example.detach()), is_on_tape);
}

Tensor Tracer::argument_as_it_lies(const Tensor& example, bool is_on_tape) {
  const ScopedValue unrecorded(has_given_up_, true);
  View view = *view_of(example);
  const int64_t length = extent_of(view).second / element_size(view.dtype);
  const Tensor all =
      clone(make_tensor({view.data, length, view.dtype, view.device, true, {length}, {1}}, example.impl().storage));
  view.data = view_of(all)->data;
  return add_argument(make_tensor(view, all.impl().storage), is_on_tape);
}

Tensor Tracer::add_argument(Tensor copy, bool is_on_tape) {
  if (is_on_tape && !is_integral(copy.dtype())) copy.requires_grad_();
  recording_.program.inputs.push_back(add_value(copy));
  memory_of(copy).source = Source::kArguments;
  memory_of(copy).why_unwritable = "an argument";
  return arguments_.emplace_back(std::move(copy));
}

Recording Tracer::finish(Tensors outputs) {
  Program& program = recording_.program;
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!outputs[k].defined()) fail(caller_, "output ", k, " of the function is undefined");
    const Tensor output = is_hosts(outputs[k]) ? clone(outputs[k]) : outputs[k];  // each call gets its own
    if (!has_given_up_) program.outputs.push_back(value_of(output, true));
  }
  outputs.clear();
  stop_observing();
  if (has_given_up_) return {};
  for (Value& value : program.values) value.is_written = program.values[value.memory].is_written;
  later_ = {};
  for (const Tensor& x : recording_.closed_over) --handles_[&x.impl()];
  recording_.prune();
  for (const Tensor& x : recording_.closed_over) hold(x);
  check_closed_over();
  return std::move(recording_);
}

const Tensor& Tracer::hold(const Tensor& x) {
  ++handles_[&x.impl()];
  return x;
}

/// Whether only tracers still hold it, as they do the leaves that `value_and_grad` makes for itself.
bool Tracer::is_abandoned(const Tensor& x) const {
  uint32_t held = 0;
  for (const Tracer* tracer = this; tracer != nullptr; tracer = tracer->enclosing_) {
    if (const auto found = tracer->handles_.find(&x.impl()); found != tracer->handles_.end()) held += found->second;
  }
  return x.impl().owners() <= held;
}

void Tracer::check_closed_over() {
  if (!std::ranges::all_of(new_leaves_, [&](const Tensor& x) { return is_abandoned(x); }))
    refuse(caller_, "makes a tensor that needs a gradient and outlives it", "make that beforehand");
  for (const Tensor& x : seen_outside_) {
    if (!x.requires_grad() && !is_abandoned(x)) recording_.frozen.push_back(x);
  }
  for (Tensor& x : recording_.closed_over) {
    if (x.requires_grad() && x.is_leaf() && is_abandoned(x)) x = x.detach();
    if (memory_of(x).was_changed) has_given_up_ = true;
  }
  if (reaches(caller_, recording_.closed_over, arguments_))
    refuse(caller_, "uses a result from another thread", "run all its ops on the calling one");
}

void Tracer::refuse(const char* op, const std::string& what, const char* advice) {
  if (reuse_ == Reuse::kSameValues) {
    has_given_up_ = true;
    return;
  }
  throw NotRecordable(concat(blamed_op(op), ": a function under ", caller_, " ", what, "; ", advice));
}

void Tracer::on_op(const Call& call, const Tensors& outputs, const Proceed& proceed) {
  if (call_ != nullptr) {
    has_drawn_ = has_drawn_ || call.op.kind == Kind::kKeys;
    for (const Input& input : call.inputs) note_hidden_use(*input);
    return proceed();
  }
  const auto run = [&] {
    const ScopedValue inside(call_, &call);
    const ScopedValue unseen(tracing.sees_ops, false);
    serial_at_call_ = next_serial_;
    has_drawn_ = call.op.kind == Kind::kKeys;
    proceed();
  };
  const bool is_valid = std::ranges::all_of(call.inputs, [](const Input& x) { return x->defined(); });
  if (has_given_up_ || !is_valid) return run();

  const Decision decision = decide(call);
  Form form = form_of(call);
  SmallVector<ValueId, 4> inputs(call.inputs.size());
  const bool has_gradient = call.op.gradient != nullptr || call.op.adjoint != nullptr;
  Source source = Source::kNumbers;
  for (size_t i = 0; i < call.inputs.size() && decision.is_recorded; ++i) {
    const Tensor& x = call.input(i);
    inputs[i] = has_gradient        ? value_of(x, GradMode::is_enabled())
                : x.requires_grad() ? value_of_edge(x)
                                    : value_of_elements(x);
    source = std::max(source, memory_of(x).source);
    if (call.op.freezes_inputs) memory_of(x).why_unwritable = "a tensor that it has indexed by a 0-d tensor";
  }
  if (decision.is_run) run();
  form.draws = decision.is_run && has_drawn_;

  if (form.draws && reuse_ == Reuse::kSameValues) {
    // The key counts as closed over, so that the same numbers come again. But a user's op takes its own keys.
    if (call.op.kind == Kind::kKeys) memory_of(outputs[0]) = {next_serial_++, false, Source::kClosedOver};
    has_given_up_ = has_given_up_ || call.op.kind != Kind::kKeys;
    return;
  }
  if (!decision.is_recorded || has_given_up_) return;
  SmallVector<ValueId, 4> made(outputs.size());
  for (const Tensor& output : outputs) {
    made[&output - outputs.data()] = output.defined() ? add_value(output) : kNoValue;
    if (!output.defined() || !memory_of(output).is_inside) continue;
    // A user's op may read anything.
    const Source least = form.draws ? Source::kArguments : call.op.kind == Kind::kOpaque ? Source::kClosedOver : source;
    memory_of(output).source = std::max({memory_of(output).source, source, least});
  }
  if (call.op.kind == Kind::kWrite) {
    std::vector<Value>& values = recording_.program.values;
    values[values[inputs[0]].memory].is_written = true;
  }
  add_node(form, inputs, made);
}

void Tracer::add_node(const Form& form, std::span<const ValueId> inputs, std::span<const ValueId> outputs) {
  if (recording_.program.nodes.size() >= 1 << 28) fail(caller_, "the graph is past the limit of 2^28 ops");
  std::shared_ptr<const Form>& shared = forms_[form];
  if (shared == nullptr) shared = std::make_shared<const Form>(form);
  recording_.program.nodes.push_back({shared, ValueIds(inputs), ValueIds(outputs)});
}

/// The values that are laid out alike share one type.
const std::shared_ptr<const OutputType>& Tracer::layout_of(const Tensor& x) {
  std::shared_ptr<const OutputType>& shared = layouts_[*view_of(x)];
  if (shared == nullptr) shared = std::make_shared<const OutputType>(type_of(x));
  return shared;
}

/// Where the value of `x` is noted; none so far, if it is new. Most memory has one tensor, whose note is kept with it
/// and goes when the address is used again.
ValueId& Tracer::slot(const Tensor& x, By by) {
  Memory& memory = memory_of(x);
  const Key key = by == By::kEdge ? key_of_edge(x.impl().edge)
                                  : Key{memory.serial, reinterpret_cast<uintptr_t>(view_of(x)->data),
                                        reinterpret_cast<uintptr_t>(layout_of(x).get())};
  auto& [first_key, first_value] = memory.first[static_cast<size_t>(by)];
  if (first_key == Key{0}) first_key = key;
  return first_key == key ? first_value : later_[static_cast<size_t>(by)].try_emplace(key, kNoValue).first->second;
}

Tracer::Decision Tracer::decide(const Call& call) {
  const bool is_real_call = reuse_ == Reuse::kSameValues;
  if (call.op.kind == Kind::kCheck) return {!is_real_call, is_real_call};
  if (call.op.kind == Kind::kWrite) {
    const auto source_of = [&](const Input& x) { return memory_of(*x).source; };
    return decide_write(call.input(0), *std::ranges::max(call.inputs.subspan(1), {}, source_of));
  }
  if (call.op.kind == Kind::kHook && call.input(0).requires_grad()) {
    if (reuse_ == Reuse::kAtOnce) refuse("register_hook", "registers a hook", "use define_op");
    const ValueId id = value_of_edge(call.input(0));
    const std::vector<ValueId>& inputs = recording_.program.inputs;
    if (std::find(inputs.begin() + std::ssize(arguments_), inputs.end(), id) == inputs.end()) return {};
    if (!is_real_call) refuse("register_hook", "puts a hook on a tensor from outside", kDoItOutside);
    return {.is_recorded = false};
  }
  return {};
}

Tracer::Decision Tracer::decide_write(const Tensor& target, const Tensor& source) {
  const char* op = "write";
  Memory& memory = memory_of(target);
  const Source from = memory_of(source).source;
  if (memory.why_unwritable != nullptr) refuse(op, concat("writes to ", memory.why_unwritable), "write to a clone()");
  if (is_hosts(target)) {
    if (from != Source::kNumbers) refuse(op, "writes to memory that it has a pointer to", "write to a clone()");
    return {.is_recorded = false};
  }
  memory.source = std::max(memory.source, from);
  if (memory.is_inside) return {};
  if (reuse_ == Reuse::kAnyTime) return {.is_run = false};  // the example is not a real call
  if (reuse_ == Reuse::kAtOnce) {
    refuse(op, concat("writes to a tensor of shape ", target.sizes(), " from outside"),
           "return the values instead, or if it is a layer's statistic, call eval()");
  }
  memory.was_changed = true;
  return {.is_recorded = false};
}

/// What a user's op reads, other than its inputs and its own values.
void Tracer::note_hidden_use(const Tensor& x) {
  if (call_->op.kind != Kind::kOpaque || has_given_up_ || !x.defined() || x.impl().is_number) return;
  const Memory& memory = memory_of(x);
  const auto shares_memory = [&](const Input& input) { return input->impl().storage.get() == x.impl().storage.get(); };
  if ((memory.is_inside && memory.serial >= serial_at_call_) || std::ranges::any_of(call_->inputs, shares_memory))
    return;
  if (!memory.is_inside) {
    recording_.program.values[value_of_elements(x)].is_kept = true;  // so that the tape will notice a change to it
  } else if (memory.source != Source::kNumbers) {
    refuse(call_->op.name, "has an op of its own that closes over one of its values", "pass that as an input");
  }
}

void Tracer::on_kernel(const KernelCall& call, const Proceed& proceed) {
  if (call_ == nullptr) refuse(call.op, "runs a kernel that is in no op", "wrap it with define_op");
  proceed();
}

/// While it is held, `+=` cannot give its variable another tensor, which the program would not repeat.
void Tracer::on_touch(const Tensor& tensor) {
  if (reuse_ == Reuse::kSameValues || !tensor.defined() || tensor.impl().is_number || memory_of(tensor).is_inside)
    return;
  if (!handles_.contains(&tensor.impl())) seen_outside_.push_back(hold(tensor));
}

/// A program can change the elements of a tensor from outside, but not its place on the tape.
void Tracer::on_taped_write(const Tensor& target) {
  const Memory& memory = memory_of(target);
  if (memory.why_unwritable != nullptr)
    refuse("write", concat("writes to ", memory.why_unwritable), "write to a clone()");
  if (!memory.is_inside) {
    refuse("write", "writes to a tensor from outside, and the target or the source may need a gradient",
           "return the values, or write under NoGradGuard");
  }
}

void Tracer::on_read(const char* op, const Tensor& tensor, bool may_write) {
  if (call_ != nullptr) return note_hidden_use(tensor);
  const Memory& memory = memory_of(tensor);
  const bool will_differ = (reuse_ == Reuse::kAnyTime && memory.source != Source::kNumbers) ||
                           (reuse_ == Reuse::kAtOnce && memory.source == Source::kArguments);
  if (!will_differ && !(may_write && memory.is_inside && memory.source != Source::kNumbers)) return;
  if (std::string_view(blamed_op(op)) == op) {
    refuse(op, "reads a value on the host", "compute with ops, such as where in place of if, or return the value");
  } else {
    refuse(op, "has a shape or a branch that depends on data", "use where or index_select, or give the size");
  }
}

void Tracer::on_allocated(const Storage& storage) {
  memories_.insert_or_assign(&storage, Memory{next_serial_++, true, Source::kNumbers});
}

void Tracer::on_mode(const std::shared_ptr<const bool>& is_training) {
  recording_.modes.push_back({is_training, *is_training});
}

void Tracer::on_side_effect(const char* op, const char* advice) {
  if (call_ == nullptr) refuse(op, "may not call it", advice);
}

Tracer::Memory& Tracer::memory_of(const Tensor& x) {
  const Storage* storage = x.impl().storage.get();
  const auto found = memories_.find(storage);
  return found != memories_.end()
             ? found->second
             : memories_.emplace(storage, Memory{next_serial_++, false, Source::kClosedOver}).first->second;
}

/// Whether the host fills it, not an op: a literal, or memory that the function has a pointer to.
bool Tracer::is_hosts(const Tensor& x) {
  const Memory& memory = memory_of(x);
  return memory.is_inside && (memory.first_value == kNoValue || x.impl().storage->is_exposed());
}

ValueId Tracer::value_of(const Tensor& x, bool passes_gradient) {
  if (!x.requires_grad()) return detached(value_of_elements(x));
  return passes_gradient ? value_of_edge(x) : detached(value_of_edge(x));
}

ValueId Tracer::value_of_elements(const Tensor& x) {
  if (x.impl().is_number) {
    Key key{static_cast<uint64_t>(x.dtype())};
    std::memcpy(&key[1], view_of(x)->data, x.element_size());
    const auto found = numbers_.find(key);
    return found != numbers_.end() ? found->second : numbers_[key] = add_constant(x);
  }
  if (is_hosts(x)) return add_constant(clone(x.detach()));
  on_touch(x);
  if (const ValueId known = slot(x, By::kElements); known != kNoValue) return known;
  if (memory_of(x).is_inside) refuse(caller_, "uses a view from another thread", "run all its ops on the calling one");
  return add_closed_over(x);
}

ValueId Tracer::value_of_edge(const Tensor& x) {
  if (const ValueId known = slot(x, By::kEdge); known != kNoValue) return known;
  if (!memory_of(x).is_inside) return add_closed_over(x);
  if (!x.is_leaf()) refuse(caller_, "uses a result from another thread", "run all its ops on the calling one");
  // A leaf of the function's own is for a gradient that it takes itself. To the program it is just the elements.
  new_leaves_.push_back(hold(x));
  return slot(x, By::kEdge) = detached(value_of_elements(x.detach()));
}

ValueId Tracer::detached(ValueId id) {
  if (detached_[id] == kNoValue) {
    std::vector<Value>& values = recording_.program.values;
    detached_[id] = detached_.emplace_back(values.size());
    values.push_back(values[id]);
    add_node({&kDetach, nullptr}, {&id, 1}, {&detached_[id], 1});
  }
  return detached_[id];
}

ValueId Tracer::add_value(const Tensor& x) {
  const auto id = static_cast<ValueId>(recording_.program.values.size());
  Memory& memory = memory_of(x);
  if (memory.first_value == kNoValue) memory.first_value = id;
  recording_.program.values.push_back(
      {.type = layout_of(x), .memory = memory.first_value, .is_outside = !memory.is_inside});
  slot(x, By::kElements) = id;
  if (x.requires_grad()) slot(x, By::kEdge) = id;
  detached_.push_back(x.requires_grad() ? kNoValue : id);
  return id;
}

ValueId Tracer::add_constant(const Tensor& x) {
  const auto id = static_cast<ValueId>(recording_.program.values.size());
  recording_.program.values.push_back({.type = layout_of(x), .memory = id, .constant = x});
  return detached_.emplace_back(id);
}

ValueId Tracer::add_closed_over(const Tensor& x) {
  recording_.closed_over.push_back(hold(x));
  return recording_.program.inputs.emplace_back(add_value(x));
}

Recording trace(const char* caller, Reuse reuse, const std::function<Tensors(const Tensors&)>& f,
                const Tensors& examples, const std::function<bool(size_t)>& is_on_tape, bool keeps_gradients) {
  if (!f) fail(caller, "the function is empty");
  std::vector<bool> are_on_tape;  // first, since to ask may run an op, which is no part of the function
  while (are_on_tape.size() < examples.size()) are_on_tape.push_back(is_on_tape(are_on_tape.size()));
  Recording recording;
  {
    Tracer tracer(caller, reuse);
    Tensors arguments;
    for (const Tensor& example : examples) {
      example.impl(caller);
      arguments.push_back(tracer.argument(example, are_on_tape[arguments.size()]));
    }
    recording = tracer.finish(f(arguments));
  }
  if (reuse == Reuse::kAtOnce) recording.hoist_invariants(keeps_gradients);
  return recording;
}

}  // namespace spool::detail
