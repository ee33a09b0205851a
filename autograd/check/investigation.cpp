#include <spool/autograd/check/checker.h>
#include <spool/autograd/graph/program.h>
#include <spool/core/observer.h>
#include <spool/core/tape.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

#include <cstring>
#include <iomanip>

namespace spool::detail {
namespace {

using Cause = GradcheckReport::Cause;
using Verdict = Comparison::Verdict;

/// A node of the function's graph that went on the tape, with the values that it had.
struct Traced : Form {
  Tensors operands;
  Tensors results;
  bool is_in_gradient;  // made by a gradient function
  RandomKey generator;  // as it was, since a user's op may draw

  /// An op that changes a part may only stand for a write that came before it.
  bool is_repeatable() const { return owner != nullptr ? owner->is_repeatable : !op->changes_part; }

  /// A user's op has its saved values behind an undefined output. They have no gradient of their own.
  Tensors operator()(const Tensors& values) const {
    const RandomKey now = generator_state();
    set_generator_state(generator);
    Tensors made = call_many(*op, values, attributes, &shape);
    set_generator_state(now);
    if (owner != nullptr)
      made.erase(std::find_if(made.begin(), made.end(), [](const Tensor& x) { return !x.defined(); }), made.end());
    return made;
  }
};

struct Trace : private Observer {
  std::vector<Traced> calls;
  Tensors outputs;

  using Visit = std::function<void(const Traced&)>;

  Trace(const ManyToManyFunction& f, const Tensors& inputs, Visit visit = {}) : visit_(std::move(visit)) {
    outputs = f(inputs);
    stop_observing();
  }

 private:
  void on_op(const Call& call, const Tensors& results, const Proceed& proceed) override {
    const RandomKey generator = generator_state();
    proceed();
    if (std::none_of(results.begin(), results.end(), [](const Tensor& x) { return x.requires_grad(); })) return;
    const Traced& traced =
        calls.emplace_back(Traced{form_of(call), tensors_of(call.inputs), results, is_in_gradient_, generator});
    if (visit_) run_outside([&] { visit_(traced); });
  }

  void on_gradient(Entry& /*entry*/, std::span<Tensor> /*arrived*/, Gradients& /*results*/,
                   const Proceed& proceed) override {
    const ScopedValue inside(is_in_gradient_, true);
    proceed();
  }

  Visit visit_;
  bool is_in_gradient_ = false;
};

/// `inputs` are those that the mismatch counts among.
std::string describe(const GradientMismatch& mismatch, const Tensors& inputs) {
  std::string text = concat("order ", mismatch.order, ", ");
  const Tensor* input = mismatch.input < inputs.size() ? &inputs[mismatch.input] : nullptr;
  text += input != nullptr ? concat("input ", mismatch.input, " of shape ", input->sizes())
                           : concat("incoming gradient ", mismatch.input - inputs.size());
  text += mismatch.element < 0 ? ", along a random direction" : concat(", element ", mismatch.element);
  if (mismatch.is_imaginary_part) text += ", imaginary part";
  if (input != nullptr && mismatch.element >= 0) {
    text += concat(std::setprecision(10), " (", flatten(input->detach())[mismatch.element].item(), ")");
  }
  return concat(std::setprecision(10), text, ", to ", mismatch.order == 1 ? "output " : "gradient ", mismatch.output,
                ", element ", mismatch.output_element, mismatch.is_imaginary_output ? ", imaginary part" : "",
                ":\n  the gradient is ", mismatch.gradient, ", but finite differences give ",
                mismatch.finite_difference);
}

}  // namespace

bool have_same_bits(const Tensor& a, const Tensor& b) {
  if (a.sizes() != b.sizes() || a.dtype() != b.dtype()) return false;
  const Tensor first = widened_on_cpu(a);
  const Tensor second = widened_on_cpu(b);
  return a.numel() == 0 || std::memcmp(first.data_ptr(), second.data_ptr(), reals_of(first).size_bytes()) == 0;
}

bool has_nan(const Tensor& x) { return x.defined() && sum(isnan(x.detach())).item<int64_t>() > 0; }

class Investigation::Case {
 public:
  Case(const Checker& checker, const Tensors& inputs, const GradcheckOptions& options)
      : checker_(checker),
        inputs_(inputs),
        options_(options),
        trace_(checker.differences().function(), checker.differences().inputs()) {}

  /// The first op that is wrong at the lowest order, among those inside gradient functions too: so the blame goes to
  /// the innermost. Each is tried as it is called, while the locals that a user's op may refer to are alive.
  std::optional<GradcheckReport> find_culprit() {
    if (std::exchange(has_searched_, true)) return culprit_;
    int highest = checker_.order();
    const Trace trials(checker_.differences().function(), checker_.differences().inputs(), [&](const Traced& call) {
      for (int order = 1; order <= highest; ++order) {
        if (call.is_in_gradient && order == checker_.order() && order > 1) return;  // it is one order further on
        if (std::optional<GradcheckReport> report = try_alone(call, order)) {
          culprit_ = std::move(report);
          highest = order - 1;
        }
      }
    });
    return culprit_;
  }

  /// With every op right and smooth, and nothing detached, differences that scatter show only their own rounding.
  bool is_only_rounding(const Checker::Finding& finding, bool is_slight) {
    const Comparison& found = finding.comparison;
    if (!is_slight && !(found.verdict != Verdict::kDiffers && std::abs(found.claimed - found.found) <= found.error))
      return false;
    if (find_culprit()) return false;
    const Changes changes = changes_along(finding);
    return changes.detached.empty() && (is_slight || !(changes.has_branched || kinked_op_ != nullptr));
  }

  GradcheckReport explain(const Checker::Finding& finding) {
    if (std::optional<GradcheckReport> report = find_culprit()) return *report;
    const GradientMismatch mismatch = checker_.describe(finding);
    const auto because = [&](Cause cause, const std::string& reason) {
      return GradcheckReport(cause, "", mismatch,
                             concat("no op is at fault: ", reason, "\n  ", describe(mismatch, inputs_)));
    };
    const Changes changes = changes_along(finding);
    if (!changes.detached.empty()) {
      return because(Cause::kDetached,
                     concat("a path is detached. ", changes.detached, " depends on that input, but is off the tape, ",
                            "through detach(), item(), NoGradGuard or a raw pointer"));
    }
    if (const Traced* hooked = first_hooked(); hooked != nullptr) {
      return {Cause::kWrongGradient, "hook", mismatch,
              concat("every op is right, but there is a hook on a result of ", hooked->op->name, "\n  ",
                     describe(mismatch, inputs_))};
    }
    if (kinked_op_ != nullptr && std::isnan(finding.comparison.claimed) && std::isfinite(finding.comparison.found)) {
      return because(Cause::kKink, concat("the chain rule gives no number, as there is no finite slope in ", kinked_op_,
                                          "; if the whole function has one, write it without that op"));
    }
    if (changes.has_branched || kinked_op_ != nullptr) {
      return because(Cause::kKink,
                     concat("the function has a kink, a jump or the edge of its domain at this point",
                            kinked_op_ != nullptr ? concat(", in ", kinked_op_) : "", "; try another point"));
    }
    const auto narrow = std::find_if(trace_.calls.begin(), trace_.calls.end(), [](const Traced& call) {
      return std::any_of(call.results.begin(), call.results.end(),
                         [](const Tensor& x) { return x.requires_grad() && !are_double({x}); });
    });
    return because(
        Cause::kIllConditioned,
        concat("the point is ill-conditioned, so rounding spoils the gradient or the differences",
               narrow != trace_.calls.end() ? concat("; ", narrow->op->name, " rounds to less than float64") : ""));
  }

  GradcheckReport explain_nan() const {
    const auto made_nan = [](const Traced& call) {
      return std::any_of(call.results.begin(), call.results.end(), has_nan);
    };
    const auto first = std::find_if(trace_.calls.begin(), trace_.calls.end(), made_nan);
    return {Cause::kNotANumber,
            "",
            {},
            concat("the function itself gives NaN at these inputs",
                   first != trace_.calls.end() ? concat(", first in ", first->op->name) : "")};
  }

  /// With no finite output, nothing has been compared.
  GradcheckReport explain_infinity() {
    return find_culprit().value_or(
        GradcheckReport(Cause::kNotANumber, "", {}, "every output is infinite at these inputs"));
  }

 private:
  const Traced* first_hooked() const {
    for (const Traced& call : trace_.calls) {
      for (const Tensor& output : call.results) {
        for (const Port& port : output.requires_grad() ? output.impl().edge.entry->ports() : std::span<Port>()) {
          if (!port.hooks.empty()) return &call;
        }
      }
    }
    return nullptr;
  }

  std::optional<GradcheckReport> try_alone(const Traced& call, int order) {
    if (!call.is_repeatable()) return {};
    Tensors inputs = call.operands;
    std::vector<size_t> positions;
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (inputs[k].requires_grad()) positions.push_back(k);
      if (!is_integral(inputs[k].dtype()))
        inputs[k] = to(inputs[k].detach(), promote_types(inputs[k].dtype(), kFloat64));
    }
    try {
      call(inputs);
    } catch (const Error&) {
      return {};  // it takes only the narrower dtype that it had
    }
    GradcheckOptions options = options_;
    options.max_elements = std::min<int64_t>(options.max_elements, 200);
    Checker alone(call, inputs, positions, options);
    if (!are_double(alone.differences().outputs())) return {};
    const bool is_derived =
        order > 1 || call.is_in_gradient;  // the terms of a gradient often cancel, and leave rounding
    while (alone.order() < order) alone.raise_order();
    const std::optional<Checker::Finding> finding =
        alone.find_mismatch([&](const auto&, bool is_slight) { return is_slight && is_derived; });
    if (!finding) return {};
    if (finding->comparison.verdict == Verdict::kKink && kinked_op_ == nullptr) kinked_op_ = call.op->name;
    if (finding->comparison.verdict != Verdict::kDiffers) return {};
    const GradientMismatch mismatch = alone.describe(*finding);
    return GradcheckReport(
        Cause::kWrongGradient, call.op->name, mismatch,
        concat("the gradient of ", call.op->name, " is wrong\n  in that op alone, ", describe(mismatch, inputs),
               checker_.order() > order ? concat("\n  the whole function shows it at order ", checker_.order()) : ""));
  }

  /// What moves with an input, though it is off the tape.
  struct Changes {
    std::string detached;       // the first such real value
    bool has_branched = false;  // a condition, an index, or the sequence of the ops
  };

  Changes changes_along(const Checker::Finding& finding) const {
    const Differences& differences = checker_.differences();
    Changes changes;
    const auto look_at = [&](const Tensor& before, const Tensor& now, const auto&... place) {
      if (before.requires_grad() || !changes.detached.empty() || have_same_bits(before, now)) return;
      // A mask that was cast to floats changes too, but by a jump: that shows in the differences.
      const bool is_branch = is_integral(before.dtype()) || finding.comparison.verdict == Verdict::kKink;
      changes.has_branched = changes.has_branched || is_branch;
      if (!is_branch) changes.detached = concat(place...);
    };
    for (const double side : {1, -1}) {
      const Trace other(differences.function(), differences.moved(finding.direction, side * finding.comparison.step));
      const auto is_same_call = [](const Traced& a, const Traced& b) {
        return std::string_view(a.op->name) == b.op->name && a.operands.size() == b.operands.size() &&
               a.attributes == b.attributes;
      };
      if (!std::equal(trace_.calls.begin(), trace_.calls.end(), other.calls.begin(), other.calls.end(), is_same_call)) {
        changes.has_branched = true;
        continue;
      }
      for (size_t n = 0; n < trace_.calls.size(); ++n) {
        const Traced& call = trace_.calls[n];
        for (size_t k = 0; k < call.operands.size(); ++k)
          look_at(call.operands[k], other.calls[n].operands[k], "Input ", k, " of ", call.op->name);
      }
      for (size_t n = 0; n < trace_.calls.size() && changes.detached.empty(); ++n) {
        const Traced& call = trace_.calls[n];
        const Traced& again = other.calls[n];
        if (call.owner != nullptr && call.is_repeatable() &&
            std::equal(call.operands.begin(), call.operands.end(), again.operands.begin(), have_same_bits) &&
            !have_same_bits(call.results[0], again.results[0])) {
          changes.detached = concat("A tensor that ", call.op->name, " closes over");
        }
      }
      for (size_t k = 0; k < std::min(trace_.outputs.size(), other.outputs.size()); ++k) {
        look_at(trace_.outputs[k], other.outputs[k], checker_.order() == 1 ? "Output " : "Gradient ", k);
      }
    }
    return changes;
  }

  const Checker& checker_;
  const Tensors& inputs_;
  const GradcheckOptions& options_;
  Trace trace_;
  bool has_searched_ = false;
  std::optional<GradcheckReport> culprit_;
  const char* kinked_op_ = nullptr;
};

Investigation::Investigation(const Checker& checker, const Tensors& inputs, const GradcheckOptions& options)
    : case_(std::make_unique<Case>(checker, inputs, options)) {}
Investigation::~Investigation() = default;

std::optional<GradcheckReport> Investigation::find_culprit() { return case_->find_culprit(); }
bool Investigation::is_only_rounding(const Checker::Finding& finding, bool is_slight) {
  return case_->is_only_rounding(finding, is_slight);
}
GradcheckReport Investigation::explain(const Checker::Finding& finding) { return case_->explain(finding); }
GradcheckReport Investigation::explain_nan() const { return case_->explain_nan(); }
GradcheckReport Investigation::explain_infinity() { return case_->explain_infinity(); }

}  // namespace spool::detail
