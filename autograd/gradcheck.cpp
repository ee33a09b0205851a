// A random weighted sum of the outputs stands for the whole Jacobian. Its gradient, as a function of the
// inputs and the weights, is the function that the next order checks.
#include <spool/autograd/grad.h>
#include <spool/autograd/gradcheck.h>
#include <spool/core/error.h>
#include <spool/core/grad_mode.h>
#include <spool/ops/ops.h>

#include <cmath>
#include <iomanip>
#include <limits>
#include <random>
#include <span>

namespace spool {

using namespace detail;

namespace {

using Function = std::function<Tensors(const Tensors&)>;

bool is_differentiable(const Tensor& x) { return !is_integral(x.dtype()); }

Tensor widened(const Tensor& x) { return clone(x.detach().to(kCPU, promote_types(x.dtype(), kFloat64))); }

/// The real numbers in a dense float64 or complex128 tensor.
std::span<double> reals_of(const Tensor& x) {
  return {static_cast<double*>(x.data_ptr()), static_cast<size_t>(x.numel() * x.element_size() / 8)};
}

/// Zeros for an input that the outputs do not depend on.
Tensors pull_back(const Tensors& outputs, const Tensors& weights, const Tensors& inputs, bool create_graph) {
  Tensors live_outputs;
  Tensors seeds;
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!outputs[k].requires_grad()) continue;
    live_outputs.push_back(outputs[k]);
    seeds.push_back(weights[k]);
  }
  Tensors gradients(inputs.size());
  if (!seeds.empty()) gradients = autograd::grad(live_outputs, inputs, seeds, true, create_graph, true);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = zeros_like(inputs[i]);
  }
  return gradients;
}

struct Estimate {
  double value = 0;
  double error = 0;
};

/// Central differences of the weighted sum at two steps, extrapolated (Richardson).
Estimate differentiate(const Function& f, const Tensors& inputs, const Tensors& weights, double& x) {
  const double centre = x;
  const auto slope = [&](double step) {
    const auto evaluate = [&](double at) {
      x = at;
      Tensors outputs = f(inputs);
      for (Tensor& output : outputs) output = widened(output);  // a copy, since a view would follow x
      x = centre;
      return outputs;
    };
    const Tensors above = evaluate(centre + step);
    const Tensors below = evaluate(centre - step);
    Estimate sum;
    for (size_t k = 0; k < weights.size(); ++k) {
      for (size_t i = 0; i < reals_of(weights[k]).size(); ++i) {
        const double high = reals_of(above[k])[i];
        const double low = reals_of(below[k])[i];
        if (high == low) continue;  // an output that does not move adds no noise, even if it is infinite
        sum.value += reals_of(weights[k])[i] * (high - low) / (2 * step);
        sum.error += 64 * std::numeric_limits<double>::epsilon() * (std::abs(high) + std::abs(low)) / step;
      }
    }
    return sum;
  };
  const double step = 0x1p-17 * (std::isnormal(centre) ? std::exp2(std::ilogb(centre)) : 1);
  const Estimate coarse = slope(2 * step);
  const Estimate fine = slope(step);
  return {fine.value + (fine.value - coarse.value) / 3, fine.error + std::abs(fine.value - coarse.value)};
}

/// `labels` names the inputs in the report.
std::string check(const Function& f, Tensors inputs, std::vector<std::string> labels, const GradcheckOptions& options,
                  int order, std::mt19937_64& random) {
  const Tensors outputs = f(inputs);
  Tensors weights;
  for (const Tensor& output : outputs) {
    weights.push_back(widened(output));
    for (double& w : reals_of(weights.back()))
      w = (random() % 2 == 0 ? 1 : -1) * (0.5 + static_cast<double>(random() >> 11) * 0x1p-53);
  }
  const Tensors gradients = pull_back(outputs, weights, inputs, false);

  for (size_t k = 0; k < inputs.size(); ++k) {
    const std::span<double> found = reals_of(gradients[k]);
    double largest = 0;
    for (const double value : found) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    for (size_t i = 0; i < found.size(); ++i) {
      const Estimate expected = differentiate(f, inputs, weights, reals_of(inputs[k])[i]);
      // The floor is for a derivative whose terms cancel, of which the outputs show only the rounding.
      const double allowed = expected.error + options.tolerance * (std::abs(expected.value) + 1e-3 * largest) + 1e-9;
      if (std::abs(found[i] - expected.value) <= allowed) continue;
      const bool is_pair = inputs[k].is_complex();
      return concat(std::setprecision(10), "order ", order, ", ", labels[k], ", element ", is_pair ? i / 2 : i,
                    is_pair ? (i % 2 == 0 ? " (real part)" : " (imaginary part)") : "", ": the gradient is ", found[i],
                    ", but finite differences give ", expected.value);
    }
  }
  if (order == options.order) return "";

  const auto count = static_cast<std::ptrdiff_t>(inputs.size());
  const Function gradient = [&f, count](const Tensors& all) {
    const Tensors own(all.begin(), all.begin() + count);
    return pull_back(f(own), Tensors(all.begin() + count, all.end()), own, true);
  };
  for (size_t k = 0; k < weights.size(); ++k) {
    inputs.push_back(weights[k].requires_grad_());
    labels.push_back(concat("the incoming gradient of output ", k, " at order ", order));
  }
  return check(gradient, std::move(inputs), std::move(labels), options, order + 1, random);
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const GradcheckReport& report) {
  return out << "gradcheck: " << (report.ok() ? "the gradients agree with finite differences" : report.mismatch_);
}

GradcheckReport gradcheck(const Function& f, const Tensors& inputs, const GradcheckOptions& options) {
  if (!f) fail("gradcheck", "the function is empty");
  if (options.order < 1 || options.order > 8) fail("gradcheck", "the order ", options.order, " is not from 1 to 8");
  const AutoGradMode recording(true);
  Tensors variables;
  std::vector<std::string> labels;
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (is_integral(inputs[k].impl("gradcheck").view.dtype)) continue;
    variables.push_back(widened(inputs[k]).requires_grad_());
    labels.push_back(concat("input ", k));
  }
  if (variables.empty()) fail("gradcheck", "none of the ", inputs.size(), " inputs is real or complex");

  const Function of_variables = [&](const Tensors& given) {
    Tensors all = inputs;
    auto next = given.begin();
    for (Tensor& input : all) {
      if (is_differentiable(input)) input = to(*next++, input.device());  // the check itself works on the CPU
    }
    Tensors outputs = f(all);
    std::erase_if(outputs, [](const Tensor& output) { return is_integral(output.impl("gradcheck").view.dtype); });
    if (outputs.empty()) fail("gradcheck", "the function has no real or complex output");
    for (Tensor& output : outputs) {
      output = output.cpu();
      if (real_dtype(output.dtype()) != kFloat64)
        fail("gradcheck", "given float64 inputs, the function returns ", output.dtype(),
             ", which is too coarse for finite differences");
    }
    return outputs;
  };
  std::mt19937_64 random(1);  // not the user's generator, which a check should leave alone
  return GradcheckReport(check(of_variables, variables, labels, options, 1, random));
}

GradcheckReport gradcheck(const std::function<Tensor(const Tensors&)>& f, const Tensors& inputs,
                          const GradcheckOptions& options) {
  if (!f) fail("gradcheck", "the function is empty");
  return gradcheck(Function([&](const Tensors& in) { return Tensors{f(in)}; }), inputs, options);
}

}  // namespace spool
