// A scan is one op, whose body is a program of (carries, a slice of each sequence, what it closed over). Its gradient
// is a scan from the other end, which runs each step again from the carry that went into it.
#include <spool/autograd/graph/tracer.h>
#include <spool/autograd/plan/planned.h>
#include <spool/autograd/transforms.h>
#include <spool/autograd/transforms/batched.h>
#include <spool/autograd/transforms/lookups.h>
#include <spool/core/grad_mode.h>
#include <spool/core/held.h>
#include <spool/ops/common/batching.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/indexing/picking.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

namespace spool {

using namespace detail;

namespace {

constexpr int64_t kStepsWorthPlanning = 8;

struct Loop {
  int64_t length;
  bool reverse;
  bool keeps_carries = false;  // even if nothing needs a gradient
};

/// The last carries, the stacked results, and if they are kept, the carries that went into each step.
Tensors run_loop(const ScanStep& step, const Tensors& carries, const Tensors& xs, Loop loop);

Tensors part_of(const Tensors& all, size_t first, size_t end) { return {all.begin() + first, all.begin() + end}; }

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensor no_gradient(const OutputType& type, Dtype dtype) {
  return full(type.shape, final_zero(dtype), TensorOptions(dtype).device(type.device));
}

class Scan : public RuntimeOp {
 public:
  Scan(Program body, size_t carries, size_t sequences, Loop loop)
      : planned_(std::make_shared<const Program>(std::move(body))),
        carries_(carries),
        shared_from_(carries + sequences),
        loop_(loop) {
    name = "scan";
    kind = Kind::kOwnRule;
    is_steep = body_.is_steep();
    is_repeatable = false;
    needs_host = true;
    forward_many = [](const Call& call) {
      return static_cast<const Scan&>(call.op).run_steps(tensors_of(call.inputs));
    };
    gradient = [](const Context& e, const Tensor& /*first*/) { return static_cast<const Scan&>(e.op()).pass_back(e); };
    batch = [](const Batch& all) { return static_cast<const Scan&>(all.call.op).run_batch(all); };
  }

 private:
  const OutputType& input_type(size_t i) const { return *body_.values[body_.inputs[i]].type; }

  Outputs run_steps(const Tensors& inputs) const {
    const size_t results = body_.outputs.size();
    Outputs outputs{Tensors(results + (loop_.keeps_carries ? carries_ : 0))};
    for (size_t k = carries_; k < outputs.tensors.size(); ++k) {
      OutputType type = k < results ? *body_.values[body_.outputs[k]].type : input_type(k - results);
      check_rank("scan", type.shape.size() + 1);
      type.shape.insert(0, loop_.length);
      outputs.tensors[k] = allocate_tensor("scan", type.shape, type.dtype, type.device);
    }
    const std::span stacked = std::span(outputs.tensors).subspan(carries_);
    Tensors now = inputs;
    for (size_t i = 0; i < carries_; ++i) now[i] = contiguous(now[i]);
    // Planning takes as long as some steps do.
    const bool pays = (steps_asked_ += loop_.length) >= kStepsWorthPlanning && loop_.length > 0;
    const bool is_watched = Observer::any() && !tracing.is_active;
    if (!pays || is_watched || !planned_.is_one_stretch() || !run_in_place(now, stacked)) {
      for (int64_t step = 0; step < loop_.length; ++step) {
        for (size_t i = carries_; i < shared_from_; ++i) now[i] = contiguous(select(inputs[i], 0, position(step)));
        Tensors next = with_kept(pays ? planned_(std::vector<Input>(now.begin(), now.end())) : run(body_, now), now);
        for (size_t k = 0; k < stacked.size(); ++k)
          copy_elements("scan", *view_of(select(stacked[k], 0, position(step))), *view_of(next[carries_ + k]));
        for (size_t k = 0; k < carries_; ++k) now[k] = contiguous(next[k]);
      }
    }
    for (size_t k = 0; k < carries_; ++k) outputs.tensors[k] = clone(now[k]);
    for (size_t i = carries_; i < inputs.size(); ++i) outputs.chosen.push_back(i);
    for (size_t k = results; k < outputs.tensors.size(); ++k) outputs.chosen.push_back(inputs.size() + k);
    return outputs;
  }

  int64_t position(int64_t step) const { return loop_.reverse ? loop_.length - 1 - step : step; }

  /// The outputs of a step, and then the carries that went into it, if those are kept.
  Tensors with_kept(Tensors outputs, const Tensors& inputs) const {
    return loop_.keeps_carries ? joined(std::move(outputs), part_of(inputs, 0, carries_)) : outputs;
  }

  /// All the steps through one plan, which reads each slice and writes each result where it lies. The carries in `all`
  /// become the last ones. False if there is no plan, or a check was in doubt.
  bool run_in_place(Tensors& all, std::span<const Tensor> stacked) const {
    const auto unseen = Observer::mute();
    Tensors sequences;
    Tensors first = all;
    for (size_t i = carries_; i < shared_from_; ++i)
      first[i] = select(sequences.emplace_back(contiguous(all[i])), 0, 0);
    const std::vector<Input> inputs(first.begin(), first.end());
    const auto step = [&](const Tensors& in) { return with_kept(run(body_, in), in); };
    const plan::Executable* executable =
        executables_.find_or_make([&](const plan::Executable& known) { return known.fits(inputs); },
                                  [&] { return std::make_shared<plan::Executable>(step, inputs, true); });
    if (executable == nullptr || executable->outputs() == nullptr) return false;
    const std::vector<plan::Operand>& outputs = *executable->outputs();

    struct Moving {
      int buffer;
      std::byte* first;
      int64_t pitch;
    };
    std::vector<Moving> slices;
    const auto add_slices = [&](int buffer, const Tensor& whole) {
      slices.push_back({buffer, view_of(whole)->data, whole.numel() / loop_.length * whole.element_size()});
    };
    for (size_t i = carries_; i < shared_from_; ++i) add_slices(static_cast<int>(i), sequences[i - carries_]);
    for (size_t k = 0; k < stacked.size(); ++k) add_slices(outputs[carries_ + k].buffer, stacked[k]);
    std::array<Tensors, 2> carries;  // the steps write to these by turns
    for (size_t k = 0; k < 2 * carries_; ++k) carries[k % 2].push_back(empty_like(all[k / 2]));

    plan::Executable::Lease lease(*executable);
    for (size_t i = 0; i < first.size(); ++i) {
      settle(*view_of(first[i]), false);
      lease.point(static_cast<int>(i), view_of(first[i])->data);
    }
    for (int64_t at = 0; at < loop_.length; ++at) {
      for (const auto& [buffer, start, pitch] : slices) lease.point(buffer, start + position(at) * pitch);
      for (size_t k = 0; k < carries_; ++k) lease.point(outputs[k].buffer, view_of(carries[at % 2][k])->data);
      if (!lease.run()) return false;
      for (size_t k = 0; k < carries_; ++k) lease.point(static_cast<int>(k), view_of(carries[at % 2][k])->data);
    }
    std::ranges::copy(carries[(loop_.length - 1) % 2], all.begin());
    return true;
  }

  /// Its carries are the gradients of the carries, and the sums so far of those of the shared inputs.
  Gradients pass_back(const Context& e) const {
    const size_t inputs = e.input_count();
    const size_t results = body_.outputs.size();
    const Tensors saved = e.chosen();
    const Tensors shared = part_of(saved, shared_from_ - carries_, inputs - carries_);
    Tensors xs = joined(part_of(saved, inputs - carries_, saved.size()), part_of(saved, 0, shared_from_ - carries_));

    // Each step's gradient goes on to another step, which may be steep.
    const bool was_marked = zero_rule.is_marked;
    const ScopedValue marked(zero_rule.is_marked, was_marked || is_steep);
    const ScopedValue needed(zero_rule.is_needed_below, zero_rule.is_needed_below || is_steep);
    zero_rule.passed.steep |= is_steep;
    const auto seed = [&](size_t k) {
      return zero_rule.is_marked == was_marked ? e.gradient(k) : mark_zeros(e.gradient(k), true);
    };

    std::vector<bool> is_wanted(inputs);
    for (size_t i = 0; i < inputs; ++i) is_wanted[i] = i < carries_ ? !is_integral(input_type(i).dtype) : e.needs(i);
    const std::vector<Lookup> lookups = take_lookups(body_, shared_from_, is_wanted);
    std::vector<size_t> carried;  // the input that each carry is the gradient of
    Tensors starts;
    for (size_t i = 0; i < inputs; ++i) {
      const OutputType& type = input_type(i);
      if (!is_wanted[i] || (i >= carries_ && i < shared_from_)) continue;
      carried.push_back(i);
      starts.push_back(i < carries_ && e.gradient(i).defined()
                           ? seed(i)
                           : no_gradient(type, i < carries_ ? type.dtype : compute_dtype(type.dtype)));
    }
    std::vector<size_t> seeded;  // the stacked outputs that have a gradient
    for (size_t k = carries_; k < e.output_types().size(); ++k) {
      if (!e.gradient(k).defined()) continue;
      seeded.push_back(k);
      xs.push_back(seed(k));
    }

    const auto step_back = [&](const Tensors& carry, const Tensors& x) {
      Tensors seeds(results + carries_);
      for (size_t c = 0; c < carried.size() && carried[c] < carries_; ++c) seeds[carried[c]] = carry[c];
      for (size_t s = 0; s < seeded.size(); ++s) seeds[seeded[s]] = x[shared_from_ + s];
      Tensors indices;
      const Apply look_up = [&](const Node& node, const Tensors& operands) -> Tensors {
        if (indices.size() == lookups.size() || &node != lookups[indices.size()].node) return {};
        const Tensor& table = shared[lookups[indices.size()].table - shared_from_];
        return run_node(body_, node, {table, indices.emplace_back(operands[1])});
      };
      const Tensors found = run_backward(body_, joined(part_of(x, 0, shared_from_), shared), is_wanted, seeds,
                                         lookups.empty() ? nullptr : look_up);
      const auto plus = [&](size_t i, const Tensor& other) {
        if (found[i].defined()) return other.defined() ? other + found[i] : found[i];
        return other.defined() ? other : no_gradient(input_type(i), input_type(i).dtype);
      };
      std::pair<Tensors, Tensors> next;
      for (size_t c = 0; c < carried.size(); ++c)
        next.first.push_back(plus(carried[c], carried[c] < carries_ ? seeds[results + carried[c]] : carry[c]));
      for (size_t i = carries_; i < shared_from_; ++i) {
        if (is_wanted[i]) next.second.push_back(plus(i, {}));
      }
      for (size_t k = 0; k < lookups.size(); ++k) {
        const OutputType& type = *body_.values[lookups[k].node->outputs[0]].type;
        next.second.push_back(indices[k]);
        next.second.push_back(found[inputs + k].defined() ? found[inputs + k] : no_gradient(type, type.dtype));
      }
      return next;
    };

    Gradients gradients(inputs);
    std::vector<Tensors> blocks(shared_from_);  // of each sequence's gradient, in the order that they are found
    const int64_t block = std::min(steps_in_a_block(body_, lookups), loop_.length);
    for (int64_t done = 0; done == 0 || done < loop_.length; done += std::max<int64_t>(block, 1)) {
      const int64_t count = std::min(block, loop_.length - done);
      Tensors part = xs;
      for (Tensor& x : part) {
        if (count < loop_.length) x = narrow(x, 0, loop_.reverse ? done : loop_.length - done - count, count);
      }
      const Tensors found = run_loop(step_back, starts, part, {count, !loop_.reverse});
      starts = part_of(found, 0, carried.size());
      size_t next = carried.size();
      for (size_t i = carries_; i < shared_from_; ++i) {
        if (is_wanted[i]) blocks[i].push_back(found[next++]);
      }
      for (const auto& [node, table] : lookups) {
        Tensor& sum = gradients[table];
        if (!sum.defined()) sum = no_gradient(input_type(table), compute_dtype(input_type(table).dtype));
        sum = add_gradient_of_picks(sum, found[next], found[next + 1], node->form->attributes.as<Picking>());
        next += 2;
      }
    }
    for (size_t c = 0; c < carried.size(); ++c) {
      Tensor& sum = gradients[carried[c]];
      sum = sum.defined() ? sum + starts[c] : starts[c];
    }
    for (size_t i = carries_; i < shared_from_; ++i) {
      if (!loop_.reverse) std::ranges::reverse(blocks[i]);
      if (is_wanted[i]) gradients[i] = blocks[i].size() == 1 ? blocks[i][0] : cat(blocks[i], 0);
    }
    return gradients;
  }

  /// A scan of the batched body, in which each example has its own carries.
  Tensors run_batch(const Batch& all) const {
    const Tensors inputs = tensors_of(all.call.inputs);
    std::vector<bool> is_batched = all.is_batched;
    std::fill_n(is_batched.begin(), carries_, true);
    Tensors carries;
    Tensors xs;
    for (size_t i = 0; i < carries_; ++i) carries.push_back(all.whole(i));
    for (size_t i = carries_; i < shared_from_; ++i) xs.push_back(all.has(i) ? transpose(inputs[i], 0, 1) : inputs[i]);
    const auto step = [&](const Tensors& carry, const Tensors& x) {
      const Tensors next = run_on_batch(body_, joined(joined(carry, x), part_of(inputs, shared_from_, inputs.size())),
                                        is_batched, all.size);
      return std::pair(part_of(next, 0, carries_), part_of(next, carries_, next.size()));
    };
    Tensors outputs = run_loop(step, carries, xs, loop_);
    for (size_t k = carries_; k < outputs.size(); ++k) outputs[k] = transpose(outputs[k], 0, 1);
    return outputs;
  }

  plan::Planned planned_;
  const Program& body_ = planned_.program();
  plan::Variants<plan::Executable> executables_;
  mutable std::atomic<int64_t> steps_asked_ = 0;
  size_t carries_;
  size_t shared_from_;  // the first input that every step gets whole
  Loop loop_;
};

/// Makes the keys of the body's draws into further sequences, so that a step that is run again draws the same.
Tensors take_out_keys(Recording& recording, int64_t length) {
  Program& body = recording.program;
  Tensors keys;
  for (const Node& node : body.nodes) {
    if (!node.form->draws) continue;
    if (node.op().kind != Kind::kKeys)
      fail("scan", node.op().name,
           " draws random numbers, which the backward pass could not repeat; draw them in the step, and pass them in");
    keys.push_back(keys_for_steps(node.form->attributes, node.form->shape, length));
    body.inputs.insert(body.inputs.begin() + recording.argument_count(), node.outputs[0]);
  }
  std::erase_if(body.nodes, [](const Node& node) { return node.form->draws; });
  recording.prune();
  return keys;
}

Tensors run_loop(const ScanStep& step, const Tensors& carries, const Tensors& xs, Loop loop) {
  const auto body = [&](const Tensors& in) {
    const auto [next, stacked] = step(part_of(in, 0, carries.size()), part_of(in, carries.size(), in.size()));
    if (next.size() != carries.size())
      fail("scan", "the step takes ", carries.size(), " carries, and gives ", next.size());
    for (size_t k = 0; k < next.size(); ++k) {
      if (next[k].defined() && has_type(next[k], type_of(in[k]))) continue;
      fail("scan", "carry ", k, " is ", describe(type_of(in[k])), ", but the step makes it ",
           next[k].defined() ? describe(type_of(next[k])) : "undefined");
    }
    return joined(next, stacked);
  };
  Tensors examples = carries;
  for (const Tensor& x : xs)
    examples.push_back(loop.reverse && loop.length > 0 ? select(x.detach(), 0, -1) : first_example(x));
  // A carry may come to need a gradient only at a later step.
  Recording recording = trace("scan", Reuse::kAtOnce, body, examples, [&](size_t k) {
    return GradMode::is_enabled() && (k < carries.size() || xs[k - carries.size()].requires_grad());
  });
  const Tensors sequences = joined(xs, take_out_keys(recording, loop.length));
  const Tensors inputs = recording.inputs_for(joined(carries, sequences));
  loop.keeps_carries |=
      GradMode::is_enabled() && std::ranges::any_of(inputs, [](const Tensor& x) { return x.requires_grad(); });
  return call_many(*std::make_shared<Scan>(std::move(recording.program), carries.size(), sequences.size(), loop),
                   inputs);
}

std::pair<Tensors, Tensors> checked_scan(const ScanStep& step, const Tensors& carries, const Tensors& xs, Loop loop) {
  if (!step) fail("scan", "the function is empty");
  size_t stacked = 0;
  const auto counted = [&](const Tensors& carry, const Tensors& x) {
    std::pair<Tensors, Tensors> next = step(carry, x);
    stacked = next.second.size();
    return next;
  };
  const Tensors outputs = run_loop(counted, carries, xs, loop);
  return {part_of(outputs, 0, carries.size()), part_of(outputs, carries.size(), carries.size() + stacked)};
}

}  // namespace

std::pair<Tensors, Tensors> scan(const ScanStep& step, const Tensors& carry, const Tensors& xs, bool reverse) {
  if (xs.empty()) fail("scan", "there is no sequence; give a length");
  for (size_t k = 0; k < xs.size(); ++k) {
    if (xs[k].impl("scan").view.sizes.empty()) fail("scan", "sequence ", k, " is 0-d");
    if (xs[k].size(0) != xs[0].size(0))
      fail("scan", "sequence ", k, " has ", xs[k].size(0), " steps, but sequence 0 has ", xs[0].size(0));
  }
  return checked_scan(step, carry, xs, {xs[0].size(0), reverse});
}

std::pair<Tensors, Tensors> scan(const ScanStep& step, const Tensors& carry, int64_t length) {
  if (length < 0) fail("scan", "the length ", length, " is negative");
  return checked_scan(step, carry, {}, {length, false});
}

}  // namespace spool
