#include <spool/autograd/tape/sweep.h>
#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/indexing/picking.h>
#include <spool/ops/layout/overwrite.h>
#include <spool/ops/reduce.h>
#include <spool/ops/views.h>

#include <algorithm>

namespace spool::detail {
namespace {

/// So few terms, as at a residual connection or the query, key and value of attention, may be summed in 16 bits.
constexpr int32_t kMostNarrowTerms = 3;

/// Sums and casts a gradient to the shape and device of its tensor, and to that dtype.
Tensor fit_gradient(Tensor g, const OutputType& type, Dtype dtype) {
  const View& view = *view_of(g);
  if (view.sizes != type.shape) g = sum_to(g, type.shape, promote_types(view.dtype, dtype));
  if (is_complex(dtype) && !g.is_complex() && zero_rule.is_marked) {  // the imaginary part was left out
    g = to(g, real_dtype(dtype));
    g = complex(g, number("complex", final_zero(g), g));
  }
  if (g.dtype() == dtype && g.device() == type.device) return g;
  const Tensor cast = g.to(type.device, dtype);
  const bool may_underflow = zero_rule.is_needed_below && element_size(dtype) < g.element_size() && !g.is_complex();
  return may_underflow ? mark_zeros(cast, is_final_zero(g).to(type.device)) : cast;
}

/// A sweep's, for as long as it runs. What it has been through counts for a sweep around it too.
class OwnZeroRule {
 public:
  OwnZeroRule() { zero_rule.is_nested = std::exchange(zero_rule.is_sweeping, true); }
  ~OwnZeroRule() {
    if (outer_.is_sweeping) outer_.passed = zero_rule.passed;
    zero_rule = outer_;
  }
  OwnZeroRule(const OwnZeroRule&) = delete;
  OwnZeroRule& operator=(const OwnZeroRule&) = delete;

 private:
  ZeroRule outer_ = zero_rule;
};

bool is_steep(const Entry& entry) {
  const Op& op = entry.op();
  return op.is_steep && !(op.saves == Saves::kDivisor && entry.has_number(1));
}

}  // namespace

void accumulate(Tensor& total, Tensor term) {
  if (!total.defined()) {
    total = std::move(term);
    return;
  }
  const auto is_free = [](const Tensor& g) { return is_sole_owner(g) && g.is_contiguous(); };
  if (!total.requires_grad() && !term.requires_grad() && !tracing.sees_ops) {
    if (!is_free(total) && is_free(term)) std::swap(total, term);
    if (is_free(total))
      return launch("add", KernelId::kAdd, total.dtype(), {view_of(total)}, {view_of(total), view_of(term)});
  }
  total = total + term;
}

Tensors checked_seeds(const char* caller, const Tensors& outputs, const Tensors& given) {
  if (outputs.empty()) fail(caller, "the list of outputs is empty");
  if (!given.empty() && given.size() != outputs.size())
    fail(caller, given.size(), " seeds for ", outputs.size(), " outputs");
  Tensors seeds;
  for (size_t k = 0; k < outputs.size(); ++k) {
    const Tensor& output = outputs[k];
    const View& view = output.impl(caller).view;
    if (!output.requires_grad()) {
      fail(caller, "output ", k,
           " is not on the tape: nothing that it depends on has requires_grad, or it was computed under NoGradGuard");
    }
    if (given.empty() || !given[k].defined()) {
      if (view.numel != 1 || is_complex(view.dtype)) {
        fail(caller, "output ", k, " is ", view.dtype, " ", view.sizes,
             ", not one real number, so it needs a seed gradient");
      }
      seeds.push_back(ones_like(output));
      continue;
    }
    if (given[k].sizes() != view.sizes || (given[k].is_complex() && !is_complex(view.dtype)) ||
        given[k].device() != view.device) {
      fail(caller, "the seed for output ", k, " is ", given[k].dtype(), " ", given[k].sizes(), " on ",
           given[k].device(), ", but the output is ", view.dtype, " ", view.sizes, " on ", view.device);
    }
    seeds.push_back(to(given[k], view.dtype));
  }
  return seeds;
}

Tensor owned_gradient(Tensor g, const Tensor& like) {
  if (!g.defined()) return zeros_like(like);
  if (!GradMode::is_enabled() && g.requires_grad()) g = g.detach();
  if (!is_sole_owner(g) || !g.is_contiguous()) return clone(g);
  return g;
}

Tensor with_own_entry(const Tensor& x) {
  static constexpr Op kArgument{
      .name = "argument",
      .kind = Kind::kStacked,
      .forward = [](const Call& call) { return make_view(call.input(0), call.view(0)); },
      .gradient = pass_through,
  };
  if (!x.requires_grad()) return x.detach().requires_grad_();
  Tensor argument = call_op(kArgument, {x});
  argument.impl().is_stray = true;
  return argument;
}

bool reaches(const char* caller, Tensors outputs, const Tensors& inputs) {
  std::erase_if(outputs, [](const Tensor& output) { return !output.requires_grad(); });
  uint64_t lowest = UINT64_MAX;
  for (const Tensor& input : inputs) {
    if (input.requires_grad()) lowest = std::min(lowest, input.impl().edge.entry->number());
  }
  Sweep sweep(caller, outputs, lowest);
  return std::any_of(inputs.begin(), inputs.end(),
                     [&](const Tensor& x) { return x.requires_grad() && sweep.want(x.impl().edge) >= 0; });
}

Sweep::Sweep(const char* caller, const Tensors& outputs, uint64_t lowest)
    : caller_(caller), outputs_(outputs), buckets_(128, -1) {
  nodes_.reserve(64);
  for (const Tensor& output : outputs) node_of(output.impl().edge.entry.get());
  for (size_t index = 0; index < nodes_.size(); ++index) {  // NOLINT(modernize-loop-convert): it grows
    nodes_[index].first_input = static_cast<int32_t>(sources_.size());
    for (const Edge& edge : nodes_[index].entry->inputs()) {
      const bool is_followed = edge.entry && edge.entry->number() >= lowest;
      sources_.push_back(is_followed ? node_of(edge.entry.get()) : -1);
    }
  }
}

size_t Sweep::bucket_of(const Entry* entry) const {
  const size_t mask = buckets_.size() - 1;
  size_t bucket = (reinterpret_cast<uintptr_t>(entry) * 0x9E3779B97F4A7C15ULL >> 32) & mask;  // Fibonacci hashing
  while (buckets_[bucket] >= 0 && nodes_[buckets_[bucket]].entry != entry) bucket = (bucket + 1) & mask;
  return bucket;
}

int32_t Sweep::node_of(Entry* entry) {
  int32_t& bucket = buckets_[bucket_of(entry)];
  if (bucket >= 0) return bucket;
  const int32_t index = bucket = static_cast<int32_t>(nodes_.size());
  if (index >= 1 << 28) fail(caller_, "the graph is past the limit of 2^28 ops");
  nodes_.push_back({entry, 0, places_});
  places_ += static_cast<int32_t>(entry->outputs().size());
  if (2 * nodes_.size() > buckets_.size()) {
    buckets_.assign(4 * buckets_.size(), -1);
    for (int32_t i = 0; i <= index; ++i) buckets_[bucket_of(nodes_[i].entry)] = i;
  }
  return index;
}

int32_t Sweep::place_of(const Edge& edge) const {
  const int32_t index = buckets_[bucket_of(edge.entry.get())];
  return index < 0 ? -1 : nodes_[index].first_place + static_cast<int32_t>(edge.output);
}

int32_t Sweep::want(const Edge& edge) {
  const int32_t index = buckets_[bucket_of(edge.entry.get())];
  if (index >= 0) nodes_[index].wanted = true;
  return place_of(edge);
}

std::vector<Sweep::WantedLeaf> Sweep::want_leaves() {
  wants_all_leaves_ = true;
  std::vector<WantedLeaf> leaves;
  for (Node& node : nodes_) {
    int32_t place = node.first_place;
    for (const Port& port : node.entry->ports()) {
      if (std::shared_ptr<Leaf> leaf = port.leaf.lock(); leaf != nullptr && leaf->wanted) {
        node.wanted = true;
        leaves.push_back({std::move(leaf), place});
      }
      ++place;
    }
  }
  return leaves;
}

int64_t Sweep::count_leaves() const {
  return std::count_if(nodes_.begin(), nodes_.end(),
                       [](const Node& node) { return node.entry->inputs().empty() && !node.entry->ports().empty(); });
}

/// Decides which gradients are needed, and checks what they rest on before anything is computed or freed.
void Sweep::plan() {
  std::vector<std::pair<uint64_t, int32_t>> by_number;
  by_number.reserve(nodes_.size());
  for (auto index = static_cast<int32_t>(nodes_.size()) - 1; index >= 0; --index) {
    if (!nodes_[index].entry->inputs().empty()) by_number.emplace_back(nodes_[index].entry->number(), index);
  }
  if (!std::is_sorted(by_number.begin(), by_number.end())) std::sort(by_number.begin(), by_number.end());

  targets_.assign(sources_.size(), -1);
  terms_.assign(places_, 0);
  order_.reserve(by_number.size());
  for (const auto& [number, index] : by_number) {
    Node& node = nodes_[index];
    int32_t input = node.first_input;
    for (const Edge& edge : node.entry->inputs()) {
      if (const int32_t source = sources_[input]; source >= 0 && (nodes_[source].wanted || nodes_[source].passes)) {
        targets_[input] = nodes_[source].first_place + static_cast<int32_t>(edge.output);
        ++terms_[targets_[input]];
        node.passes = true;
        node.has_steep_below = node.has_steep_below || nodes_[source].has_steep_below || nodes_[source].is_steep;
      }
      ++input;
    }
    if (GradMode::is_enabled()) node.entry->isolate_changed();
    if (!node.passes) continue;
    if (node.entry->op().changes_part) {  // one sum runs through all such entries of a tensor
      terms_[node.first_place] += kMostNarrowTerms + 1;
      if (targets_[node.first_input] >= 0) terms_[targets_[node.first_input]] += kMostNarrowTerms;
    }
    node.is_steep = is_steep(*node.entry);
    node.has_steep_below = node.has_steep_below || marks_all_;
    node.entry->check_saved(caller_);
    order_.push_back(index);
  }
}

/// A 16-bit sum stops growing once its terms are below its last bit, so it is carried in float32.
Dtype Sweep::sum_dtype(int32_t place, Dtype dtype) const {
  return is_half(dtype) && terms_[place] > kMostNarrowTerms ? kFloat32 : dtype;
}

/// For a node whose gradients have all arrived.
void Sweep::complete(const Node& node) {
  if (node.entry->op().changes_part && !node.wanted && node.entry->ports().empty()) return;
  Tensor* g = &gradients_[node.first_place];
  for (const OutputType& type : node.entry->outputs()) {
    if (is_half(type.dtype) && g->defined()) *g = to(*g, type.dtype);
    ++g;
  }
  if (!node.entry->ports().empty()) run_hooks(node);
}

void Sweep::run_hooks(const Node& node) {
  for (size_t output = 0; output < node.entry->ports().size(); ++output) {
    Tensor& g = gradients_[node.first_place + output];
    if (!g.defined()) continue;
    const OutputType& type = node.entry->outputs()[output];
    const bool has_marks = node.passes && zero_rule.is_marked && !node.entry->ports()[output].hooks.empty();
    const Tensor was_final = has_marks ? is_final_zero(g) : Tensor();
    for (const Hook& hook : std::vector(node.entry->ports()[output].hooks)) {  // a copy: one may remove itself
      if (!is_sole_owner(g) || !g.is_contiguous()) g = clone(g);               // it may write to it
      const Tensor replacement = hook(g);
      if (!replacement.defined()) continue;
      if (replacement.sizes() != type.shape || replacement.dtype() != type.dtype ||
          replacement.device() != type.device) {
        fail(caller_, "a hook was given a ", type.dtype, " gradient of shape ", type.shape, " on ", type.device,
             ", and returned ", replacement.dtype(), " ", replacement.sizes(), " on ", replacement.device());
      }
      if (!replacement.is_same(g)) Observer::tell(&Observer::on_replaced, replacement);
      g = replacement;
    }
    if (has_marks) g = mark_zeros(g, was_final);
  }
}

/// An adjoint takes the input's total so far, and gives it back with this entry's part added. An index that the op
/// saved comes before that total.
Gradients Sweep::gradients_of_inputs(const Node& node) {
  Entry& entry = *node.entry;
  const int32_t* targets = &targets_[node.first_input];
  const Tensor& g = gradients_[node.first_place];
  const Context context(entry, targets, {&g, entry.outputs().size()});
  const Op* adjoint = entry.op().adjoint;
  if (adjoint == nullptr) return entry.op().gradient(context, g);
  Tensor total = std::move(gradients_[targets[0]]);
  const Tensor part = is_half(g.dtype()) ? to(g, sum_dtype(targets[0], g.dtype())) : g;
  if (!total.defined() && zero_rule.is_marked) total = full(context.input_shape(0), final_zero(g), part.options());
  std::array<Input, 3> inputs{part};
  size_t count = 1;
  if (entry.op().saves == Saves::kSecondInput) inputs[count++] = context.input(1);
  if (total.defined()) inputs[count++] = total;
  return {call_op({*adjoint, {inputs.data(), count}, entry.attributes(), &context.input_shape(0)}), Tensor()};
}

/// For a small part of a large view that was made just for it, as in `x[i][j]` or `x.t()[i]`. Its gradient is added
/// to the same part of the total behind those views, which then get none, so N such reads cost O(N). Returns whether
/// it was. A sweep that is recorded or watched needs an op for each entry.
bool Sweep::add_through_views(const Node& node) {
  constexpr int64_t kLeastSaved = 512;  // elements
  constexpr int64_t kMostViews = 16;    // or each of a long chain of slices would look along all the rest
  const Tensor& g = gradients_[node.first_place];
  const auto is_plain_view = [&](const Node& view) {
    Entry& entry = *view.entry;
    const Edge& source = entry.inputs()[0];
    return entry.op().is_view && !view.wanted && entry.ports().empty() && terms_[view.first_place] == 1 &&
           source.entry->outputs()[source.output].dtype == g.dtype();
  };
  if (GradMode::is_enabled() || Observer::any() || node.entry->op().saves == Saves::kChosen) return false;
  const auto newest = order_.rbegin();
  auto oldest = newest;  // the views come straight after it, so the order of each sum stays as it would be
  int64_t most = 0;
  for (auto next = newest + 1; next != order_.rend() && next - newest <= kMostViews; oldest = next++) {
    if (*next != sources_[nodes_[*oldest].first_input] || !is_plain_view(nodes_[*next])) break;
    most = std::max(most, checked_numel(caller_, nodes_[*next].entry->outputs()[0].shape));
  }
  if (most < 4 * g.numel() + kLeastSaved) return false;

  const int32_t place = targets_[nodes_[*oldest].first_input];
  const Edge& edge = nodes_[*oldest].entry->inputs()[0];
  const Tensor part = to(g, sum_dtype(place, g.dtype()));
  Tensor& total = gradients_[place];
  if (!total.defined()) total = full(edge.entry->outputs()[edge.output].shape, final_zero(g), part.options());
  if (!is_sole_owner(total) || !total.is_contiguous()) total = clone(total);
  const bool is_picked = node.entry->op().saves == Saves::kSecondInput;
  Tensor window = total;
  for (auto each = oldest.base() - 1; each != order_.end() - (is_picked ? 1 : 0); ++each) {
    Entry& view = *nodes_[*each].entry;
    window = call_op(view.op(), {window}, view.attributes(), view.outputs()[0].shape);
  }
  if (view_of(window)->storage != view_of(total)->storage || overlaps_itself(*view_of(window))) return false;
  if (is_picked) {
    write_picks(window, node.entry->saved()[1].tensor, part, node.entry->attributes().as<Picking>());
  } else {
    launch("add", KernelId::kAdd, part.dtype(), {view_of(window)}, {view_of(window), view_of(part)});
  }
  return true;
}

void Sweep::pass_back(const Node& node) {
  Entry& entry = *node.entry;
  const std::span<Tensor> arrived(&gradients_[node.first_place], entry.outputs().size());
  if (std::none_of(arrived.begin(), arrived.end(), [](const Tensor& g) { return g.defined(); })) return;
  zero_rule.is_marked = node.has_steep_below || node.is_steep;
  zero_rule.is_needed_below = node.has_steep_below;
  complete(node);
  if (entry.op().adjoint != nullptr && add_through_views(node)) {
    if (!node.wanted) arrived[0] = Tensor();
    return;
  }

  const auto observed = [&] {
    Gradients found;
    Observer::notify(
        [&](Observer& observer, const auto& proceed) { observer.on_gradient(entry, arrived, found, proceed); },
        [&] { found = gradients_of_inputs(node); });
    return found;
  };
  // A second owner keeps the gradient function from changing what is still to be read.
  const Tensor kept = node.wanted ? arrived[0] : Tensor();
  Gradients results = Observer::any() ? observed() : gradients_of_inputs(node);
  if (is_steep(entry)) {
    const KernelId kernel = entry.op().kernel;
    zero_rule.passed.steep = true;
    zero_rule.passed.complement |=
        kernel == KernelId::kLog1p || kernel == KernelId::kXlog1py || kernel == KernelId::kLogit;
  }
  // First, so that a gradient that was passed through has one owner again.
  if (!node.wanted) std::fill(arrived.begin(), arrived.end(), Tensor());
  for (size_t i = 0; i < entry.inputs().size(); ++i) {
    const int32_t target = targets_[node.first_input + i];
    if (target < 0 || !results[i].defined()) continue;
    const Edge& edge = entry.inputs()[i];
    const OutputType& type = edge.entry->outputs()[edge.output];
    if (entry.op().loses_marks && node.has_steep_below) results[i] = mark_zeros(results[i], false);
    const View& view = *view_of(results[i]);
    if (view.dtype != type.dtype || is_half(type.dtype) || view.device != type.device || view.sizes != type.shape)
      results[i] = fit_gradient(std::move(results[i]), type, sum_dtype(target, type.dtype));
    if (gradients_[target].defined()) {
      accumulate(gradients_[target], std::move(results[i]));
    } else {
      gradients_[target] = std::move(results[i]);
    }
  }
}

template <class Visit>
void Sweep::for_each_leaf_of(const Node& node, const Visit& visit) {
  for (const int32_t source : std::span(sources_).subspan(node.first_input, node.entry->inputs().size())) {
    if (source >= 0 && nodes_[source].wanted && nodes_[source].entry->inputs().empty()) visit(nodes_[source]);
  }
}

/// A zero in the caller's seed is final. It needs no mark if one op alone will see it, since that op can take every
/// zero for final.
void Sweep::sow(const Tensors& seeds, bool are_marked) {
  for (const Tensor& output : outputs_) ++terms_[place_of(output.impl().edge)];
  for (size_t k = 0; k < seeds.size(); ++k) {
    const Edge& edge = outputs_[k].impl().edge;
    const int32_t place = place_of(edge);
    Node& node = nodes_[buckets_[bucket_of(edge.entry.get())]];
    if (!are_marked && terms_[place] == 1 && edge.entry->outputs().size() == 1) node.is_steep = false;
    const bool needs_marks = !are_marked && (node.has_steep_below || node.is_steep);
    const Tensor seed = needs_marks ? mark_zeros(seeds[k], true) : seeds[k];
    accumulate(gradients_[place], to(seed, sum_dtype(place, seed.dtype())));
  }
}

void Sweep::run(const Tensors& seeds, bool retain_graph, const std::function<void(int32_t)>& on_complete) {
  const ZeroRule outer = zero_rule;  // a gradient function may run a sweep of its own
  const OwnZeroRule own;
  marks_all_ = GradMode::is_enabled() || outer.is_needed_below || outer.is_forward_mode;
  plan();
  gradients_.resize(places_);
  sow(seeds, outer.is_marked);
  for (size_t k = 0; on_complete && k < order_.size(); ++k)
    for_each_leaf_of(nodes_[order_[k]], [](Node& leaf) { ++leaf.users; });
  for (; !order_.empty(); order_.pop_back()) {
    const Node& node = nodes_[order_.back()];
    pass_back(node);
    if (!retain_graph) node.entry->release_saved();
    if (!on_complete) continue;
    for_each_leaf_of(node, [&](Node& leaf) {
      if (--leaf.users > 0) return;
      complete(leaf);
      leaf.wanted = false;
      on_complete(leaf.first_place);
    });
  }
  for (const Node& node : nodes_) {
    if (node.passes) continue;
    if (node.wanted) complete(node);
    if (wants_all_leaves_ && !retain_graph && !node.entry->inputs().empty()) node.entry->release_hooks();
  }
}

}  // namespace spool::detail
