// Finds out why a gradient is wrong: it traces the function, and tries each op alone on the inputs that it had.
#include <spool/autograd/checker.h>
#include <spool/autograd/sweep.h>
#include <spool/autograd/user_op.h>
#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/ops.h>

#include <cstring>
#include <iomanip>
#include <ostream>

namespace spool {

using namespace detail;

namespace {

using Cause = GradcheckReport::Cause;
using Verdict = Comparison::Verdict;

/// A call that went on the tape, in a form that can be made again.
struct Traced {
  const Op* op;
  std::shared_ptr<const RuntimeOp> owner;  // of an op that was made at run time
  Tensors inputs;
  Tensors outputs;
  Attributes attributes;
  Shape shape;
  bool is_in_gradient;  // made by a gradient function

  bool is_repeatable() const { return owner == nullptr || owner->is_repeatable; }

  /// A user's op has its saved values behind an undefined output. They have no gradient of their own.
  Tensors operator()(const Tensors& values) const {
    Tensors results = call_many({*op, std::vector<Input>(values.begin(), values.end()), attributes, &shape});
    if (owner != nullptr)
      results.erase(std::find_if(results.begin(), results.end(), [](const Tensor& x) { return !x.defined(); }),
                    results.end());
    return results;
  }
};

struct Trace : private Observer {
  std::vector<Traced> calls;
  Tensors outputs;

  Trace(const ManyToManyFunction& f, const Tensors& inputs) {
    outputs = f(inputs);
    stop_observing();
  }

 private:
  void on_op(const Call& call, const Tensors& results, const Proceed& proceed) override {
    proceed();
    if (std::none_of(results.begin(), results.end(), [](const Tensor& x) { return x.requires_grad(); })) return;
    Traced& traced = calls.emplace_back(Traced{&call.op,
                                               nullptr,
                                               {},
                                               results,
                                               call.attributes,
                                               call.shape != nullptr ? *call.shape : Shape(),
                                               is_in_gradient_});
    if (call.op.saves == Saves::kChosen) traced.owner = static_cast<const RuntimeOp&>(call.op).shared_from_this();
    for (const Input& input : call.inputs) traced.inputs.push_back(*input);
  }

  void on_gradient(Entry& /*entry*/, std::span<Tensor> /*arrived*/, Gradients& /*results*/,
                   const Proceed& proceed) override {
    const ScopedValue inside(is_in_gradient_, true);
    proceed();
  }

  bool is_in_gradient_ = false;
};

bool have_same_bits(const Tensor& a, const Tensor& b) {
  if (a.sizes() != b.sizes() || a.dtype() != b.dtype()) return false;
  const Tensor first = widened_on_cpu(a);
  const Tensor second = widened_on_cpu(b);
  return a.numel() == 0 || std::memcmp(first.data_ptr(), second.data_ptr(), reals_of(first).size_bytes()) == 0;
}

bool has_nan(const Tensor& x) { return x.defined() && sum(isnan(x.detach())).item<int64_t>() > 0; }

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

class Investigation {
 public:
  Investigation(const Checker& checker, const Tensors& inputs, const GradcheckOptions& options)
      : checker_(checker),
        inputs_(inputs),
        options_(options),
        trace_(checker.differences().function(), checker.differences().inputs()) {}

  /// Every traced op at order 1 first, those inside gradient functions too: so the blame goes to the innermost.
  std::optional<GradcheckReport> find_culprit() {
    if (std::exchange(has_searched_, true)) return culprit_;
    for (int order = 1; order <= checker_.order(); ++order) {
      for (const Traced& call : trace_.calls) {
        if (call.is_in_gradient && order == checker_.order() && order > 1) continue;  // it is one order further on
        culprit_ = try_alone(call, order);
        if (culprit_) return culprit_;
      }
    }
    return {};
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
    if (changes.has_branched || kinked_op_ != nullptr) {
      return because(Cause::kKink,
                     concat("the function has a kink, a jump or the edge of its domain at this point",
                            kinked_op_ != nullptr ? concat(", in ", kinked_op_) : "", "; try another point"));
    }
    return because(Cause::kIllConditioned,
                   "the point is ill-conditioned, so rounding spoils the gradient or the differences");
  }

  GradcheckReport explain_nan() const {
    const auto made_nan = [](const Traced& call) {
      return std::any_of(call.outputs.begin(), call.outputs.end(), has_nan);
    };
    const auto first = std::find_if(trace_.calls.begin(), trace_.calls.end(), made_nan);
    return {Cause::kNotANumber,
            "",
            {},
            concat("the function itself gives NaN at these inputs",
                   first != trace_.calls.end() ? concat(", first in ", first->op->name) : "")};
  }

 private:
  std::optional<GradcheckReport> try_alone(const Traced& call, int order) {
    if (!call.is_repeatable()) return {};
    const Tensors& inputs = call.inputs;
    std::vector<size_t> positions;
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (!inputs[k].requires_grad()) continue;
      if (!are_double({inputs[k]})) return {};
      positions.push_back(k);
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
        return std::string_view(a.op->name) == b.op->name && a.inputs.size() == b.inputs.size() &&
               a.attributes.ints == b.attributes.ints;
      };
      if (!std::equal(trace_.calls.begin(), trace_.calls.end(), other.calls.begin(), other.calls.end(), is_same_call)) {
        changes.has_branched = true;
        continue;
      }
      for (size_t n = 0; n < trace_.calls.size(); ++n) {
        const Traced& call = trace_.calls[n];
        for (size_t k = 0; k < call.inputs.size(); ++k)
          look_at(call.inputs[k], other.calls[n].inputs[k], "Input ", k, " of ", call.op->name);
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

void check_function(const Differences& at) {
  const Tensors& outputs = at.outputs();
  if (outputs.empty()) fail("gradcheck", "the function has no real or complex output");
  if (!are_double(outputs)) {
    fail("gradcheck",
         "given float64 inputs, the function returns a narrower dtype, which is too coarse for finite differences");
  }
  const Tensors again = at.function()(at.inputs());
  if (!std::equal(outputs.begin(), outputs.end(), again.begin(), again.end(), have_same_bits)) {
    fail("gradcheck", "the function is not deterministic: two calls on the same inputs gave different results; ",
         "if it draws random numbers, call manual_seed inside it");
  }
}

/// Else a function that closes over its parameters, and ignores the copies that it is given, would pass.
void check_dependence(const Differences& at) {
  Tensors live = at.outputs();
  std::erase_if(live, [](const Tensor& output) { return !output.requires_grad(); });
  Sweep sweep("gradcheck", live, 0);
  for (const Tensor& input : at.inputs()) {
    if (sweep.want(input.impl().edge) >= 0) return;
  }
  fail("gradcheck",
       "no output depends on the inputs; the function must use the tensors that it is given, not those that it closes "
       "over");
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const GradcheckReport& report) {
  return out << "gradcheck: " << report.text_;
}

GradcheckReport gradcheck(const ManyToManyFunction& f, const Tensors& inputs, const GradcheckOptions& options) {
  if (!f) fail("gradcheck", "the function is empty");
  if (options.order < 1 || options.order > 8) fail("gradcheck", "the order ", options.order, " is not from 1 to 8");
  if (!(options.tolerance >= 0 && options.tolerance < 1))
    fail("gradcheck", "the tolerance ", options.tolerance, " is not in [0, 1)");
  std::vector<size_t> positions;
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (!is_integral(inputs[k].impl("gradcheck").view.dtype)) positions.push_back(k);
  }
  if (inputs.empty()) fail("gradcheck", "the list of inputs is empty");
  if (positions.empty())
    fail("gradcheck", "every input has an integer dtype, such as ", inputs[0].dtype(),
         ", and integers have no gradient");

  const AutoGradMode recording(true);
  const auto checked = [&f](const Tensors& in) {
    Tensors outputs = f(in);
    for (const Tensor& output : outputs) output.impl("gradcheck");
    return outputs;
  };
  Checker checker(checked, inputs, positions, options);
  const Differences& at = checker.differences();
  check_function(at);
  if (std::any_of(at.outputs().begin(), at.outputs().end(), has_nan))
    return Investigation(checker, inputs, options).explain_nan();
  try {
    for (;; checker.raise_order()) {
      std::optional<Investigation> opened;
      const auto investigation = [&]() -> Investigation& {
        return opened ? *opened : opened.emplace(checker, inputs, options);
      };
      const auto finding = checker.find_mismatch([&](const Checker::Finding& found, bool is_slight) {
        return investigation().is_only_rounding(found, is_slight);
      });
      if (finding) return investigation().explain(*finding);
      if (checker.order() == 1) check_dependence(at);
      // Where the whole function drowns an element in rounding, each op alone still shows it.
      if (checker.has_blind_spots() && investigation().find_culprit()) return *investigation().find_culprit();
      if (checker.order() == options.order) return {};
    }
  } catch (const NotDifferentiable& error) {
    return {Cause::kWrongGradient, error.op(), {}, concat("order ", checker.order(), " fails in ", error.what())};
  }
}

GradcheckReport gradcheck(const ManyToOneFunction& f, const Tensors& inputs, const GradcheckOptions& options) {
  return gradcheck(of_lists("gradcheck", f), inputs, options);
}

}  // namespace spool
