#include <spool/autograd/check/checker.h>
#include <spool/autograd/grad.h>
#include <spool/autograd/tape/sweep.h>
#include <spool/ops/copy.h>

#include <cmath>

namespace spool::detail {
namespace {

using Verdict = Comparison::Verdict;

Tensors picked(const Tensors& tensors, const std::vector<size_t>& positions) {
  Tensors found;
  for (const size_t position : positions) found.push_back(tensors[position]);
  return found;
}

}  // namespace

ManyToManyFunction of_variables(ManyToManyFunction f, Tensors inputs, std::vector<size_t> positions) {
  return [f = std::move(f), inputs = std::move(inputs), positions = std::move(positions)](const Tensors& variables) {
    Tensors all = inputs;
    for (size_t k = 0; k < positions.size(); ++k) {  // behind entries of their own, so that hooks do not pile up
      all[positions[k]] = with_own_entry(to(variables[k], inputs[positions[k]].device()));
    }
    Tensors outputs = f(all);
    std::erase_if(outputs, [](const Tensor& output) { return !output.defined() || is_integral(output.dtype()); });
    for (Tensor& output : outputs) output = output.cpu();
    return outputs;
  };
}

bool are_double(const Tensors& outputs) {
  return std::all_of(outputs.begin(), outputs.end(), [](const Tensor& x) { return real_dtype(x.dtype()) == kFloat64; });
}

Checker::Checker(const ManyToManyFunction& f, const Tensors& inputs, std::vector<size_t> positions,
                 const GradcheckOptions& options)
    : options_(options),
      positions_(std::move(positions)),
      next_position_(inputs.size()),
      differences_(of_variables(f, inputs, positions_), picked(inputs, positions_), random_) {}

void Checker::raise_order() {
  const auto count = std::ssize(differences_.inputs());
  const ManyToManyFunction gradient = [f = differences_.function(), count](const Tensors& all) {
    const Tensors own(all.begin(), all.begin() + count);
    return pull_back(f(own), Tensors(all.begin() + count, all.end()), own, true);
  };
  Tensors point = differences_.inputs();
  for (const Tensor& weight : differences_.weights()) {
    point.push_back(weight);
    positions_.push_back(next_position_++);
  }
  ++order_;
  differences_ = Differences(gradient, point, random_);
}

Checker::Finding Checker::examine(Direction direction, std::span<const double> gradient) {
  const Comparison comparison = differences_.compare(direction, direction.slope(gradient), options_.tolerance);
  has_blind_spots_ = has_blind_spots_ || comparison.verdict == Verdict::kUnresolved;
  return {std::move(direction), comparison};
}

Direction Checker::along_real(size_t input, size_t real) const {
  return {input, {{real, scale_of(reals_of(differences_.inputs()[input])[real])}}};
}

/// With random signs, errors of either sign show. Uphill nothing cancels, so a small one that all elements share does.
Direction Checker::along_all(size_t input, std::span<const double> gradient, bool is_uphill) {
  Direction direction{input, {}};
  const std::span<double> values = reals_of(differences_.inputs()[input]);
  for (size_t real = 0; real < values.size(); ++real) {
    const uint64_t bits = random_();
    const bool is_up = is_uphill && gradient[real] != 0 ? gradient[real] > 0 : bits % 2 == 0;
    const double length = scale_of(values[real]) * (1 + static_cast<double>(bits >> 56) / 256);
    if (std::isfinite(values[real]) && std::isfinite(gradient[real]))
      direction.moves.push_back({real, is_up ? length : -length});
  }
  return direction;
}

/// Halves the direction until one real is left, or neither half shows the mismatch.
Checker::Finding Checker::narrow_down(const Finding& whole, std::span<const double> gradient) {
  const auto& [input, moves] = whole.direction;
  if (moves.size() == 1) {
    Finding single = examine(along_real(input, moves[0].real), gradient);
    return single.comparison.is_mismatch() ? single : whole;
  }
  const auto middle = moves.begin() + std::ssize(moves) / 2;
  for (const Direction& half : {Direction{input, {moves.begin(), middle}}, Direction{input, {middle, moves.end()}}}) {
    const Finding part = examine(half, gradient);
    const Verdict verdict = part.comparison.verdict;
    if (verdict == Verdict::kDiffers || verdict == whole.comparison.verdict) return narrow_down(part, gradient);
  }
  return whole;
}

std::optional<Checker::Finding> Checker::find_mismatch(const Dismiss& dismiss) {
  const auto has_zero = [](const Tensor& weight) {
    return std::count(reals_of(weight).begin(), reals_of(weight).end(), 0.0) > 0;
  };
  has_blind_spots_ = std::any_of(differences_.weights().begin(), differences_.weights().end(), has_zero);
  const Tensors& inputs = differences_.inputs();
  const Tensors gradients = pull_back(differences_.outputs(), differences_.weights(), inputs, false);
  int64_t elements = 0;
  for (const Tensor& input : inputs) elements += input.numel();
  const bool by_direction = elements > options_.max_elements;

  double largest = 0;  // change that a real makes, if it moves by its own size
  for (size_t input = 0; input < inputs.size(); ++input) {
    const std::span<double> values = reals_of(inputs[input]);
    const std::span<double> gradient = reals_of(gradients[input]);
    for (size_t real = 0; real < values.size(); ++real) {
      if (std::isfinite(gradient[real])) largest = std::max(largest, std::abs(gradient[real]) * scale_of(values[real]));
    }
  }
  const auto is_slight = [&](const Finding& finding) {
    const double gap = std::abs(finding.comparison.claimed - finding.comparison.found);
    const double share = finding.comparison.verdict == Verdict::kDiffers ? 1e-3 : 1;  // a confirmed gap counts sooner
    return gap <= share * (1e-7 * largest + 1e-9 * std::abs(finding.direction.moves[0].length));
  };

  std::optional<Finding> doubtful;
  for (size_t input = 0; input < inputs.size(); ++input) {
    const std::span<double> gradient = reals_of(gradients[input]);
    const std::span<double> values = reals_of(inputs[input]);
    std::vector<Direction> directions;
    for (size_t real = 0; real < gradient.size(); ++real) {
      // A direction leaves out the gradients that are not finite, so a few of those are tried alone.
      const bool is_alone = !by_direction || (!std::isfinite(gradient[real]) && directions.size() < 4);
      if (is_alone && std::isfinite(values[real])) directions.push_back(along_real(input, real));
    }
    for (const bool is_uphill : {false, true}) {
      if (by_direction) directions.push_back(along_all(input, gradient, is_uphill));
    }
    for (Direction& direction : directions) {
      if (direction.moves.empty()) continue;
      const Finding finding = examine(std::move(direction), gradient);
      const Verdict verdict = finding.comparison.verdict;
      if (!finding.comparison.is_mismatch() || (dismiss && dismiss(finding, is_slight(finding)))) continue;
      if (verdict == Verdict::kDiffers) return narrow_down(finding, gradient);
      if (!doubtful || verdict > doubtful->comparison.verdict) doubtful = narrow_down(finding, gradient);
    }
  }
  return doubtful;
}

GradientMismatch Checker::describe(const Finding& finding) const {
  const auto& [input, moves] = finding.direction;
  const size_t parts = differences_.inputs()[input].is_complex() ? 2 : 1;
  const bool is_single = moves.size() == 1;
  const double length = is_single ? moves[0].length : 1;
  const Differences::Entry entry = differences_.isolate(finding.direction, finding.comparison.step);
  const size_t output_parts =
      entry.output < differences_.outputs().size() && differences_.outputs()[entry.output].is_complex() ? 2 : 1;
  return {.order = order_,
          .input = positions_[input],
          .element = is_single ? static_cast<int64_t>(moves[0].real / parts) : -1,
          .is_imaginary_part = is_single && moves[0].real % parts == 1,
          .output = entry.output,
          .output_element = static_cast<int64_t>(entry.real / output_parts),
          .is_imaginary_output = entry.real % output_parts == 1,
          .gradient = entry.claimed / length,
          .finite_difference = entry.found / length};
}

}  // namespace spool::detail
