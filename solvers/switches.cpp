#include <spool/autograd/user_op.h>
#include <spool/ops/ops.h>
#include <spool/solvers/switches.h>

namespace spool::detail::solvers {
namespace {

/// For each value, whether it was computed from one of those inputs.
Mask descendants(const Program& program, const Mask& inputs) {
  Mask memories(program.values.size());  // by memory, so that writes count
  const auto of = [&](ValueId id) { return memories[program.values[id].memory]; };
  for (size_t k = 0; k < inputs.size(); ++k) of(program.inputs[k]) = of(program.inputs[k]) || inputs[k];
  for (const Node& node : program.nodes) {
    if (std::ranges::none_of(node.inputs, [&](ValueId id) { return bool{of(id)}; })) continue;
    if (node.op().kind == Kind::kWrite) of(node.inputs[0]) = true;
    for (const ValueId id : node.outputs) {
      if (id != kNoValue) of(id) = true;
    }
  }
  Mask found;
  for (const Value& value : program.values) found.push_back(memories[value.memory]);
  return found;
}

bool is_among(const Node& node, std::initializer_list<KernelId> kernels) {
  return std::ranges::count(kernels, node.op().kernel) > 0;
}

/// Whether its result is constant but for jumps.
bool is_staircase(const Program& program, const Node& node) {
  using enum KernelId;
  const auto is_whole = [&](ValueId id) { return id != kNoValue && is_integral(program.values[id].type->dtype); };
  return is_among(node, {kSign, kFloor, kCeil, kRound, kTrunc, kFloorDivide}) ||
         (std::ranges::any_of(node.outputs, is_whole) && !is_among(node, {kIsFinalZero, kIsFinite}));
}

struct Switch {
  Tensor outcome{}, margin{};
};

Switch switch_of(const Program& program, const Node& node, const Tensors& in, const Tensors& out) {
  using enum KernelId;
  const auto by_sign = [](const Tensor& margin) { return Switch{margin > 0, margin}; };
  if (std::ranges::any_of(in, &Tensor::is_complex)) return {};
  if (is_among(node, {kLt, kLe})) return {out[0], to(in[0], kFloat64) - to(in[1], kFloat64)};
  if (is_among(node, {kAbs, kSign, kRelu, kReluGrad, kMarkedReluGrad, kLeakyRelu, kLeakyReluGrad, kElu, kEluGrad}))
    return by_sign(in[0]);
  if (is_among(node, {kHardsigmoid, kHardsigmoidGrad, kHardswish, kHardswishGrad})) return by_sign(abs(in[0]) - 3);
  if (is_among(node, {kHuber})) return by_sign(abs(in[0]) - in[1]);
  if (is_staircase(program, node)) return {out.back(), ones_like(out.back())};
  if (is_among(node, {kRemainder})) return {floor_divide(in[0], in[1]), ones_like(out[0])};
  if (is_among(node, {kFmod})) return {floor_divide(abs(in[0]), abs(in[1])) * sign(in[0]), ones_like(out[0])};
  if (!out.empty() && out[0].defined() && !out[0].is_floating_point()) return {};
  if (is_among(node, {kMinimum, kMaximum})) return by_sign(in[0] - in[1]);
  if (is_among(node, {kClamp})) return by_sign(stack({in[0] - in[1], in[0] - in[2]}));
  // A large difference is more likely from data than from a few pulses.
  return is_among(node, {kAdd, kSub}) && out[0].numel() <= kSmallElements ? by_sign(out[0]) : Switch();
}

Tensor readings_of(const Function& f, const Tensors& inputs) {
  const Program& program = *f.program();
  const Mask by_first = descendants(program, {true});
  const Mask by_second = descendants(program, {false, true});
  Tensors outcomes{empty({0})};
  Tensors margins;
  f(inputs, [&](const Node& node, const Tensors& operands) {
    Tensors results = node.op().kind == Kind::kCheck ? Tensors() : run_node(program, node, operands);
    const auto reads = [&](const Mask& mask) {
      return std::ranges::any_of(node.inputs, [&](ValueId id) { return mask[id]; });
    };
    const Switch found = reads(by_first) && !reads(by_second) ? switch_of(program, node, operands, results) : Switch();
    if (found.outcome.defined()) outcomes.push_back(found.outcome), margins.push_back(found.margin);
    return results;
  });
  return packed(joined(outcomes, margins));
}

bool have_one_outcome(const Vector& a, const Vector& b) {
  return std::equal(a.begin(), a.begin() + std::ssize(a) / 2, b.begin(),
                    [](double x, double y) { return !(x < y || y < x); });
}

}  // namespace

bool reads_first_argument(const Function& f) {
  return f.program() == nullptr || descendants(*f.program(), {true})[f.program()->outputs[0]];
}

bool may_jump(const Function& f, const Mask& inputs) {
  using enum KernelId;
  if (f.program() == nullptr) return true;
  const Mask varies = descendants(*f.program(), inputs);
  return std::ranges::any_of(f.program()->nodes, [&](const Node& node) {
    const bool has_step =
        is_staircase(*f.program(), node) || node.op().needs_host || node.op().kind == Kind::kOpaque ||
        is_among(node, {kRemainder, kFmod, kAtan2, kHypotSlope}) ||
        is_among(node, {kReluGrad, kMarkedReluGrad, kLeakyReluGrad, kEluGrad, kHardsigmoidGrad, kHardswishGrad}) ||
        is_among(node, {kSteepChain, kSteepChainDiv});  // as in the slope of sqrt(x * x)
    return has_step && std::ranges::any_of(node.inputs, [&](ValueId id) { return varies[id]; });
  });
}

// Two lengths of step must agree with each other and not with the gradient, which neither noise nor curvature causes.
bool contradicts(const ManyToOneFunction& f, const Tensors& inputs, const Mask& mask, const Tensor& seed,
                 const Tensor& gradient, double noise) try {
  const Tensor point = packed(selected(inputs, mask)).detach();
  const Tensor direction = scattered_like(point) * where(isfinite(point), where(point == 0, 1, point), 0);
  double size = 0;
  const auto at = [&](double distance) {
    Tensors moved = unpacked(point + distance * direction, inputs, mask);
    for (size_t k = 0; k < moved.size(); ++k) moved[k] = mask[k] ? moved[k] : inputs[k];
    const Tensor terms = where(seed == 0, 0, seed * f(moved));
    size = sum(abs(terms)).item<double>();
    return sum(terms).item<double>();
  };
  const auto slope = [&](double step) { return (at(step) - at(-step)) / (2 * step); };
  const Tensor terms = where(direction == 0, 0, gradient * direction);
  const double step = std::cbrt(noise) / 4;
  const double found = slope(step);
  const double gap = std::abs(found - sum(terms).item<double>());
  return gap > step / 100 * sum(abs(terms)).item<double>() + 4 * noise * size / step &&
         std::abs(slope(3 * step) - found) < gap / 4;
} catch (const DomainError&) {
  return false;
}

void refuse_moving_jump(const char* solver) {
  throw NotDifferentiable(solver,
                          "the function has a jump that moves with an input, or takes a value off the tape, so its ops "
                          "do not give the derivative; split the problem at the jump, or make that smooth");
}

std::shared_ptr<Switches> Switches::of(const Function& f, const Tensors& examples) {
  if (f.program() == nullptr || !reads_first_argument(f)) return nullptr;
  const Function readings = f.derived(
      "switches", [f](const Tensors& in) { return readings_of(f, in); }, examples);
  return readings.program() != nullptr && reads_first_argument(readings)
             ? std::make_shared<Switches>(readings, examples)
             : nullptr;
}

Switches::Switches(const Function& readings, const Tensors& examples)
    : read_(readings, examples),
      first_argument_(examples[0].numel()),
      second_argument_(examples[1].to_vector<double>()) {}

// Two switches between its samples would cancel. So it goes by stretches in which no margin bends enough to reach zero.
std::pair<double, double> Switches::first(const Place& place, double from, double to) {
  const auto at = [&](double point) {
    place(point, first_argument_.data());
    return read_(first_argument_.data(), second_argument_.data());
  };
  const double least = std::max(1e-6 * (to - from), 1e-15 * std::abs(to));
  Vector left = at(from);
  for (width_ = std::max(width_, 1e3 * least); from < to;) {
    double end = std::min(from + width_, to);
    const double middle = from + 0.382 * (end - from);
    const Vector inside = at(middle);
    const Vector right = at(end);
    if (!have_one_outcome(left, inside) || !have_one_outcome(left, right)) {
      width_ = end - from;
      if (!have_one_outcome(left, inside)) end = middle;
      for (int round = 0; round < 64 && std::nextafter(from, end) < end; ++round) {
        const double half = from + (end - from) / 2;
        (have_one_outcome(left, at(half)) ? from : end) = half;
      }
      return {from, end};
    }
    bool is_straight = true;
    for (size_t k = left.size() / 2; k < left.size(); ++k) {
      const double bend = std::abs(left[k] + 0.382 * (right[k] - left[k]) - inside[k]);
      is_straight = is_straight && !(bend > std::abs(inside[k]) / 8);
    }
    if (!is_straight && width_ > least) {
      width_ = (end - from) / 2;
      continue;
    }
    if (end < to || !is_straight) width_ *= 2;
    std::tie(from, left) = std::tie(end, right);
  }
  return {to, to};
}

}  // namespace spool::detail::solvers
