// The models in Spool. Usage: spool_models plain|graph [PATTERN]
#include <spool/spool.h>

#include "common.h"

namespace {

using namespace spool;
using namespace models;
using In = const Tensors&;

Tensor shaped(const Doubles& values, IntArrayRef shape) { return reshape(tensor(values), shape); }

ManyToManyFunction function_of(const Schools& model) {
  return value_and_grad([effects = tensor(model.effects), errors = tensor(model.errors)](In in) {
    const Tensor mu = in[0][0];
    const Tensor log_tau = in[0][1];
    const Tensor offsets = slice(in[0], 0, 2);
    const Tensor tau = exp(log_tau);
    const Tensor z = (effects - mu - tau * offsets) / errors;
    return log_tau - log1p(tau * tau / 25) - mu * mu / 50 - 0.5 * sum(z * z + offsets * offsets);
  });
}

ManyToManyFunction function_of(const Counts& model) {
  return value_and_grad([x = shaped(model.x, {-1, Counts::kColumns}), y = tensor(model.y)](In in) {
    const Tensor log_mean = mv(x, slice(in[0], 0, 0, -1));
    const Tensor log_r = in[0][-1];
    const Tensor r = exp(log_r);
    const Tensor both = y + r;
    return Counts::kRows * (r * log_r - lgamma(r)) + sum(lgamma(both) + y * log_mean - both * log(r + exp(log_mean)));
  });
}

ManyToManyFunction function_of(const Mixture& model) {
  constexpr int64_t kParts = Mixture::kParts;
  constexpr int64_t kSize = Mixture::kSize;
  return value_and_grad([=, x = shaped(model.x, {-1, kSize})](In in) {
    const Tensors parts = split_with_sizes(in[0], {kParts, kParts * kSize, kParts * kSize * kSize});
    const Tensor squares = reshape(parts[2], {kParts, kSize, kSize});
    const Tensor logs = diagonal(squares, 0, 1, 2);
    const Tensor factors = tril(squares, -1) + diag_embed(exp(logs));
    const Tensor z = matmul(x - reshape(parts[1], {kParts, 1, kSize}), mT(factors));
    const Tensor scores = unsqueeze(parts[0] + sum(logs, 1), 1) - 0.5 * sum(z * z, 2);
    return sum(logsumexp(scores, 0)) - Mixture::kPoints * logsumexp(parts[0], 0);
  });
}

ManyToManyFunction function_of(const Predators& model) {
  return value_and_grad([seen = shaped(model.seen, {-1, 2})](In in) {
    constexpr double kStep = Predators::kStep;
    const Tensors parts = split(in[0], 2);
    const auto rates = [&](const Tensor& y) { return y * (parts[0] + parts[1] * flip(y, 0)); };
    Tensor y = parts[2];
    Tensors path;
    while (path.size() < Predators::kSteps) {
      const Tensor k1 = rates(y);
      const Tensor k2 = rates(y + kStep / 2 * k1);
      const Tensor k3 = rates(y + kStep / 2 * k2);
      const Tensor k4 = rates(y + kStep * k3);
      path.push_back(y = y + kStep / 6 * (k1 + k4 + 2 * (k2 + k3)));
    }
    return sum(square(stack(path) - seen));
  });
}

ManyToManyFunction function_of(const Markov& model) {
  constexpr int64_t kStates = Markov::kStates;
  return value_and_grad([=, seen = shaped(model.seen, {-1, 1})](In in) {
    const Tensors parts = split_with_sizes(in[0], {kStates * kStates, kStates, kStates});
    const Tensor moves = softmax(reshape(parts[0], {kStates, kStates}), 1);
    Tensor chances = full({kStates}, 1.0 / kStates, kFloat64);
    Tensors totals;
    for (const Tensor& density : unbind(exp(-0.5 * square((seen - parts[1]) / exp(parts[2])) - parts[2]))) {
      const Tensor joint = chances * density;
      chances = matmul(joint / totals.emplace_back(sum(joint)), moves);
    }
    return sum(log(stack(totals)));
  });
}

ManyToManyFunction function_of(const Kalman& model, bool as_scan = false) {
  return value_and_grad([=, sensor = shaped(model.sensor, {2, 4}), seen = shaped(model.seen, {-1, 2})](In in) {
    const Tensors parts = split_with_sizes(in[0], {16, 4, 2});
    const Tensor moves = reshape(parts[0], {4, 4});
    const Tensor drift = diag(exp(parts[1]));
    const Tensor noise = diag(exp(parts[2]));
    const auto step = [&](In state, In reading) {
      const Tensor mean = mv(moves, state[0]);
      const Tensor covariance = mm(mm(moves, state[1]), moves.t()) + drift;
      const Tensor cross = mm(covariance, sensor.t());
      const Tensor spread = mm(sensor, cross) + noise;
      const Tensor precision = linalg_inv(spread);
      const Tensor error = reading[0] - mv(sensor, mean);
      const Tensor gain = mm(cross, precision);
      return std::pair(Tensors{mean + mv(gain, error), covariance - mm(gain, cross.t()),
                               state[2] + logdet(spread) + sum(error * mv(precision, error))},
                       Tensors{});
    };
    Tensors state{zeros({4}, kFloat64), eye(4, kFloat64), zeros({}, kFloat64)};
    if (as_scan) return scan(step, state, {seen}).first[2];
    for (const Tensor& reading : unbind(seen)) state = step(state, {reading}).first;
    return state[2];
  });
}

ManyToManyFunction function_of(const Logistic& model) {
  const auto loss = [x = shaped(model.x, {model.rows, -1}), y = tensor(model.y)](const Tensor& weights) {
    const Tensor logits = mv(x, weights);
    return sum(softplus(logits) - y * logits);
  };
  return [loss](In in) { return Tensors{loss(in[0]), hessian(loss, in[0])}; };
}

/// The sightings do not interact, so a backward pass for each of the two errors gives all their derivatives.
ManyToManyFunction function_of(const Bundle& model) {
  return [seen = shaped(model.seen, {-1, 2})](In in) {
    const Tensor all = reshape(in[0].detach(), {-1, Bundle::kInputs}).requires_grad_();
    const Tensors parts = split_with_sizes(all, {3, 3, 1, 2, 1, 1, 3, 1}, 1);
    const Tensor angle = sqrt(sum(square(parts[0]), 1, true));
    const Tensor axis = parts[0] / angle;
    const Tensor point = parts[6] - parts[1];
    const Tensors a = unbind(axis, 1);
    const Tensors p = unbind(point, 1);
    const Tensor across = stack({a[1] * p[2] - a[2] * p[1], a[2] * p[0] - a[0] * p[2], a[0] * p[1] - a[1] * p[0]}, 1);
    const Tensor along = axis * sum(axis * point, 1, true);
    const Tensor turned = along + (point - along) * cos(angle) + across * sin(angle);  // Rodrigues' formula
    const Tensor image = slice(turned, 1, 0, 2) / slice(turned, 1, 2);
    const Tensor r2 = sum(square(image), 1, true);
    const Tensor scale = parts[2] * (1 + r2 * (parts[4] + r2 * parts[5]));
    const Tensor errors = sum(parts[7] * (image * scale + parts[3] - seen), 0);
    const auto slopes = [&](int64_t k) { return autograd::grad({errors[k]}, {all}, {}, true)[0]; };
    return Tensors{sum(errors.detach()), stack({slopes(0), slopes(1)}, 1)};
  };
}

/// The gradient of each example's loss, in float32, for the demo's network. The checksum has the last bias's.
struct PerExample {
  Doubles start = scattered(128 * 784, 0.5, 0.5);
};

ManyToManyFunction function_of(const PerExample& /*model*/) {
  Tensors parameters;
  for (const auto& [inputs, outputs] : {std::pair(784, 256), {256, 128}, {128, 10}}) {
    parameters.push_back(shaped(scattered(outputs * inputs, 0, 0.05), {outputs, inputs}).to(kFloat32));
    parameters.push_back(tensor(scattered(outputs, 0, 0.05), kFloat32));
  }
  const auto each = vmap([parameters](In example) {
    return value_and_grad([&](In p) {
      const Tensor hidden = relu(linear(relu(linear(example[0], p[0], p[1])), p[2], p[3]));
      return cross_entropy_loss(linear(hidden, p[4], p[5]), example[1]);
    })(parameters);
  });
  return [each, labels = remainder(arange(128), 10)](In in) {
    Tensors all = each({reshape(in[0], {128, 784}).to(kFloat32), labels});
    all[0] = sum(all[0]);
    return all;
  };
}

bool as_graph = false;

template <class Model, class... Options>
void run(const char* name, const Model& model, Options... options) {
  if (!std::regex_search(name, wanted)) return;
  const Tensors start{tensor(model.start)};
  ManyToManyFunction f = function_of(model, options...);
  if (as_graph) f = record(f, {start[0] * 0.9});
  Tensors found;
  const auto call = [&] {
    found.clear();
    found = f(start);
  };
  report(name, call, [&] {
    const Tensor derivatives = found.back().to(kFloat64).contiguous();
    return checksum(found[0].item<double>(), derivatives.data_ptr<double>(), derivatives.numel());
  });
}

}  // namespace

int main(int argc, char** argv) try {
  set_num_threads(1);
  as_graph = argc > 1 && std::string_view(argv[1]) == "graph";
  if (argc > 2) wanted = argv[2];
  run("schools", Schools());
  run("counts", Counts());
  run("mixture", Mixture());
  run("predators", Predators());
  run("markov", Markov());
  run("kalman", Kalman());
  run("kalman_scan", Kalman(), true);
  run("bundle", Bundle());
  run("hessian_100", Logistic{100});
  run("hessian_2000", Logistic{2000});
  run("per_example", PerExample());
} catch (const std::exception& error) {
  std::fprintf(stderr, "spool_models: %s\n", error.what());
  return 1;
}
