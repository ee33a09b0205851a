#include <spool/autograd/check/checker.h>
#include <spool/autograd/graph.h>
#include <spool/autograd/tape/sweep.h>
#include <spool/autograd/transforms.h>
#include <spool/autograd/user_op.h>
#include <spool/core/grad_mode.h>
#include <spool/ops/ops.h>

#include <ostream>

namespace spool {

using namespace detail;

namespace {

using Cause = GradcheckReport::Cause;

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
  if (reaches("gradcheck", at.outputs(), at.inputs())) return;
  fail("gradcheck",
       "no output depends on the inputs; the function must use the tensors that it is given, not those that it closes "
       "over");
}

GradcheckReport check_plainly(const ManyToManyFunction& f, const Tensors& inputs, const GradcheckOptions& options) {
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
  Checker checker = [&] {
    try {
      return Checker(checked, inputs, positions, options);
    } catch (const Error& error) {
      if (std::string_view(error.what()).find("float64") == std::string_view::npos) throw;
      fail("gradcheck", "the function must work on float64 copies of its inputs, but: ", error.what());
    }
  }();
  const Differences& at = checker.differences();
  check_function(at);
  if (std::any_of(at.outputs().begin(), at.outputs().end(), has_nan))
    return Investigation(checker, inputs, options).explain_nan();
  const auto count = [&](Tensor (*test)(const Tensor&)) {
    int64_t total = 0;
    for (const Tensor& output : at.outputs()) total += sum(test(output.detach())).item<int64_t>();
    return total;
  };
  const bool has_elements = std::any_of(inputs.begin(), inputs.end(), [](const Tensor& x) { return x.numel() > 0; });
  if (has_elements && count(isinf) > 0 && count(isfinite) == 0) {
    return Investigation(checker, inputs, options).explain_infinity();
  }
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

/// `transformed` must have the values of `f`, and right gradients.
GradcheckReport check_under(const char* name, const ManyToManyFunction& transformed, const ManyToManyFunction& f,
                            const Tensors& point, const GradcheckOptions& options) {
  const Tensors expected = f(point);
  const Tensors found = transformed(point);
  for (size_t k = 0; k < found.size(); ++k) {
    if (!allclose(found[k], expected[k], options.tolerance, 1e-12, true))
      return {Cause::kWrongGradient, name, {}, concat("output ", k, " has other values under ", name)};
  }
  return check_plainly(transformed, point, options);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const GradcheckReport& report) {
  return out << "gradcheck: " << report.text_;
}

GradcheckReport gradcheck(const ManyToManyFunction& f, const Tensors& inputs, const GradcheckOptions& options) {
  GradcheckReport report = check_plainly(f, inputs, options);
  if (!options.under_record && !options.under_vmap) return report;
  Tensors point;
  for (const Tensor& x : inputs)
    point.push_back(is_integral(x.dtype()) ? x : to(x.detach(), promote_types(x.dtype(), kFloat64)));
  // The other example stays where it is, so a leak between the two shows.
  const ManyToManyFunction second_of_two = [&](Tensors in) {
    for (size_t k = 0; k < in.size(); ++k) in[k] = stack({point[k], in[k]});
    Tensors outputs = vmap(f)(in);
    for (Tensor& output : outputs) output = output[1];
    return outputs;
  };
  if (report.ok() && options.under_record) report = check_under("record", record(f, point), f, point, options);
  if (report.ok() && options.under_vmap) report = check_under("vmap", second_of_two, f, point, options);
  return report;
}

GradcheckReport gradcheck(const ManyToOneFunction& f, const Tensors& inputs, const GradcheckOptions& options) {
  return gradcheck(of_lists("gradcheck", f), inputs, options);
}

}  // namespace spool
