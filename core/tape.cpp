#include <spool/core/grad_mode.h>
#include <spool/core/memory.h>
#include <spool/core/observer.h>
#include <spool/core/tape.h>
#include <spool/core/view.h>

#include <new>

namespace spool::detail {
namespace {

constexpr Op kLeaf{.name = "leaf"};
constexpr Op kConstant{.name = "constant"};

// Each thread counts on its own, and jumps past any input that another thread recorded.
constinit thread_local uint64_t last_number = 0;

// Entries whose last owner let go while this thread was destroying another.
constinit thread_local Entry* doomed = nullptr;
constinit thread_local bool destroying = false;

size_t entry_bytes(size_t inputs, size_t outputs, size_t saved) {
  return sizeof(Entry) + outputs * sizeof(OutputType) + inputs * sizeof(Edge) + saved * sizeof(SavedValue);
}

Ref<Entry> source_entry(const Op& op, const Tensor& tensor) {
  Ref<Entry> entry = Entry::make(op, {}, 0, 1, 0);
  entry->outputs()[0] = type_of(tensor);
  return entry;
}

bool saves_input(const Call& call, size_t i) {
  switch (call.op.saves) {
    case Saves::kInputs:
    case Saves::kInputsAndOutput:
      return true;
    case Saves::kFirstInput:
      return i == 0;
    case Saves::kSecondInput:
    case Saves::kDivisor:
      return i == 1;
    case Saves::kOtherFactor:
      return i < 2 && call.input(1 - i).requires_grad();
    default:
      return false;
  }
}

bool saves_output(const Call& call) {
  const Saves saves = call.op.saves;
  return saves == Saves::kOutput || saves == Saves::kInputsAndOutput ||
         (saves == Saves::kDivisor && call.input(1).requires_grad());
}

/// Whether a double and the output's dtype are enough to make it again.
bool is_plain_number(const TensorImpl& input, const Tensor& output) {
  return input.is_number && input.view.device.is_cpu() && is_floating(input.view.dtype) && output.defined() &&
         input.view.dtype == compute_dtype(output.dtype());
}

/// A user may write to exposed memory unseen. A copy keeps the gradient right, and a fingerprint costs no memory.
/// A user's op may read the original again, and a graph must, so there a copy would hide the change.
[[gnu::cold]] void guard_exposed(const Op& op, SavedValue& place) {
  constexpr int64_t kMostCopiedBytes = 1 << 18;
  const TensorImpl& impl = place.tensor.impl();
  const View& view = impl.view;
  const bool may_copy = op.saves != Saves::kChosen && !tracing.is_active;
  if (view.device.is_cpu() && (!may_copy || view.numel * element_size(view.dtype) > kMostCopiedBytes)) {
    place.stamp.fingerprint = fingerprint(view);
  } else if (may_copy) {
    Tensor copy = allocate_tensor(op.name, view.sizes, view.dtype, view.device);
    launch(op.name, KernelId::kCopy, view.dtype, {view_of(copy)}, {&view});
    copy.impl().edge = impl.edge;
    place = {std::move(copy), {}};
  }
}

void save(const Op& op, SavedValue& place, Tensor tensor) {
  Storage& storage = *tensor.impl().storage;
  place.stamp.version = storage.version();
  place.tensor = std::move(tensor);
  storage.is_exposed() ? guard_exposed(op, place) : storage.mark_saved();
}

/// An entry must not own a Leaf: its gradient may own the entry.
Tensor without_leaf(const Tensor& input) {
  const TensorImpl& impl = input.impl();
  if (impl.leaf == nullptr) return input;
  return impl.edge.entry ? impl.leaf->alias : input.detach();
}

bool has_changed(const SavedValue& value) {
  const TensorImpl& impl = value.tensor.impl();
  if (impl.storage->version() != value.stamp.version) return true;
  if (!impl.storage->is_exposed()) [[likely]]
    return false;
  return value.stamp.fingerprint != 0 ? value.stamp.fingerprint != fingerprint(impl.view)
                                      : impl.storage->has_changed_since_exposed();
}

}  // namespace

Ref<Entry> Entry::make(const Op& op, const Attributes& attributes, size_t inputs, size_t outputs, size_t saved) {
  auto* entry = new (allocate_block(entry_bytes(inputs, outputs, saved))) Entry(op, attributes);
  entry->inputs_ = static_cast<uint32_t>(inputs);
  entry->outputs_ = static_cast<uint16_t>(outputs);
  entry->saved_ = static_cast<uint32_t>(saved);
  entry->number_ = ++last_number;
  std::uninitialized_default_construct_n(entry->outputs().data(), outputs);
  std::uninitialized_default_construct_n(entry->inputs().data(), inputs);
  std::uninitialized_default_construct_n(entry->saved().data(), saved);
  return Ref(entry);
}

// A loop, not recursion: a graph can be deeper than the stack.
void destroy(Entry* entry) noexcept {
  entry->next_to_destroy_ = std::exchange(doomed, entry);
  if (std::exchange(destroying, true)) return;
  while (doomed != nullptr) {
    Entry* next = std::exchange(doomed, doomed->next_to_destroy_);
    const size_t bytes = entry_bytes(next->inputs_, next->outputs_, next->saved_);
    std::destroy(next->saved().begin(), next->saved().end());
    std::destroy(next->inputs().begin(), next->inputs().end());
    next->~Entry();
    free_block(next, bytes);
  }
  destroying = false;
}

Port& Entry::port(size_t output) {
  if (!extras_) extras_ = std::make_unique<Extras>();
  extras_->ports.resize(outputs_);
  return extras_->ports[output];
}

void Entry::check_saved(const char* caller) {
  if (released_) {
    fail(caller, "the values that ", op_->name, " saved were freed by an earlier backward pass; ",
         "pass retain_graph = true to that one to go through the graph a second time");
  }
  for (const SavedValue& value : saved()) {
    if (value.tensor.defined() && has_changed(value)) {
      fail(caller, "a ", value.tensor.dtype(), " tensor of shape ", value.tensor.sizes(), " that ", op_->name,
           " saved was changed in place afterwards; change a clone() instead");
    }
  }
}

void Entry::release_saved() {
  if (numbers_ != 0) released_ = true;
  for (SavedValue& value : saved()) {
    if (!value.tensor.defined()) continue;
    value.tensor = Tensor();
    released_ = true;
  }
  if (extras_) release_hooks();
}

void Entry::isolate(size_t place, bool only_if_changed) {
  Tensor& tensor = saved()[place].tensor;
  const size_t input = op_->saves == Saves::kChosen ? extras_->chosen[place] : place;
  if (!tensor.defined() || input >= inputs_) return;
  const TensorImpl& impl = tensor.impl();
  const Edge& edge = inputs()[input];
  const bool has_changed = impl.edge.entry.get() != edge.entry.get() || impl.edge.output != edge.output ||
                           impl.leaf != nullptr || (impl.base && impl.base->leaf != nullptr);
  const bool may_change = (impl.owners() > 1 || impl.base) && !is_leaf_edge(edge);
  if (impl.is_number || !(has_changed || (may_change && !only_if_changed))) return;
  tensor = tensor.detach();
  tensor.impl().edge = edge;
}

void Entry::isolate_changed() {
  for (size_t place = 0; place < saved_; ++place) isolate(place, true);
}

void Entry::isolate_all() {
  std::vector<Entry*> waiting{this};
  while (!waiting.empty()) {
    Entry* entry = waiting.back();
    waiting.pop_back();
    if (entry->is_isolated_ || entry->inputs_ == 0) continue;
    entry->is_isolated_ = true;
    for (size_t place = 0; place < entry->saved_; ++place) entry->isolate(place, false);
    for (const Edge& edge : entry->inputs()) {
      if (edge.entry) waiting.push_back(edge.entry.get());
    }
  }
}

void move_edge(const Tensor& tensor, Edge edge) {
  TensorImpl& impl = tensor.impl();
  if (impl.leaf != nullptr && impl.leaf->is_result && edge.entry) {
    impl.edge.entry->port(impl.edge.output).leaf.reset();
    edge.entry->port(edge.output).leaf = impl.leaf;
    impl.leaf->alias = tensor.detach();
    impl.leaf->alias.impl().edge = edge;
  } else {
    impl.leaf = nullptr;
  }
  impl.edge = std::move(edge);
  impl.writes_seen.store(impl.storage->taped_writes(), std::memory_order_release);
}

Leaf& leaf_of(const Tensor& tensor) {
  std::shared_ptr<Leaf>& leaf = tensor.impl().leaf;
  if (leaf == nullptr) {
    auto made = std::make_shared<Leaf>();
    Ref<Entry> entry = source_entry(kLeaf, tensor);
    entry->port(0).leaf = made;
    made->alias = tensor.detach();
    made->alias.impl().edge = {std::move(entry), 0};
    leaf = std::move(made);
  }
  return *leaf;
}

void add_to_tape(const Call& call, std::span<const Tensor> outputs, std::span<const uint32_t> chosen) {
  const Saves saves = call.op.saves;
  const size_t count = call.inputs.size();
  const size_t places = saves <= Saves::kChosen ? chosen.size() : count + (saves_output(call) ? outputs.size() : 0);
  const Ref<Entry> entry = Entry::make(call.op, call.attributes, count, outputs.size(), places);

  for (size_t i = 0; i < count; ++i) {
    const Tensor& input = call.input(i);
    const TensorImpl& impl = input.impl();
    Edge& edge = entry->inputs()[i];
    if (impl.edge.entry) {
      edge = impl.edge;
    } else if (saves == Saves::kShapes) {
      edge.entry = source_entry(kConstant, input);
    }
    if (edge.entry) last_number = std::max(last_number, edge.entry->number());
    if (!saves_input(call, i)) continue;
    if (i < kMostNumbers && is_plain_number(impl, outputs[0])) {
      const void* value = impl.view.data;
      entry->saved()[i].number =
          input.dtype() == kFloat32 ? *static_cast<const float*>(value) : *static_cast<const double*>(value);
      entry->numbers_ |= 1U << i;
    } else {
      save(call.op, entry->saved()[i], without_leaf(input));
    }
  }
  entry->number_ = ++last_number;

  for (size_t k = 0; count + k < places && saves != Saves::kChosen; ++k)
    save(call.op, entry->saved()[count + k], outputs[k].detach());
  if (saves == Saves::kChosen) {
    entry->extras_ = std::make_unique<Entry::Extras>();
    entry->extras_->op = owner_of(call.op);
    entry->extras_->chosen.assign(chosen.begin(), chosen.end());
    for (size_t k = 0; k < chosen.size(); ++k) {
      save(call.op, entry->saved()[k],
           chosen[k] < count ? without_leaf(call.input(chosen[k])) : outputs[chosen[k] - count].detach());
    }
  }
  for (uint32_t k = 0; k < outputs.size(); ++k) {
    if (!outputs[k].defined()) continue;
    entry->outputs()[k] = type_of(outputs[k]);
    if (!is_integral(outputs[k].dtype())) outputs[k].impl().edge = {entry, k};
  }
}

void Context::restore_numbers() {
  const Dtype dtype = compute_dtype(entry_.outputs()[0].dtype);
  for (size_t i = 0; i < kMostNumbers; ++i) {
    if (is_number(i)) numbers_[i] = make_number(op().name, entry_.saved()[i].number, dtype);
  }
}

Tensor Context::on_the_tape(const Tensor& saved, uint32_t output) const {
  if (!GradMode::is_enabled() || is_integral(saved.dtype())) return saved;
  Tensor attached = saved.detach();
  entry_.retain();
  attached.impl().edge = {Ref(&entry_), output};
  return attached;
}

Tensors Context::chosen() const {
  Tensors values;
  for (const uint32_t source : entry_.extras_->chosen) {
    const Tensor& saved = entry_.saved()[values.size()].tensor;
    values.push_back(source < input_count() ? saved : on_the_tape(saved, source - input_count()));
  }
  return values;
}

}  // namespace spool::detail
