// The same work on the same numbers, for Spool or for LibTorch. scripts/bench runs both and compares them.
#ifdef SPOOL_BENCH_LIBTORCH
#include <torch/torch.h>
namespace lib = torch;
namespace special = torch::special;
#else
#include <spool/spool.h>
namespace lib = spool;
namespace special = spool;
#endif

#include <benchmark/benchmark.h>

#include <cmath>
#include <fstream>
#include <functional>
#include <memory>
#include <random>
#include <utility>
#include <vector>

namespace {

using lib::kFloat32;
using lib::kFloat64;
using lib::Tensor;
using Sizes = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;
using Step = std::function<Tensors()>;

std::mt19937_64 random_bits;

/// What the workload that was last prepared cannot do without: the bytes to read and write, or the arithmetic.
struct {
  double bytes, flops;
} least_work;

double bytes_of(const Tensor& x) { return static_cast<double>(x.numel() * x.element_size()); }

Tensor uniform(const Sizes& sizes, double low, double high, lib::Dtype dtype = kFloat32) {
  const Tensor values = lib::empty(sizes, kFloat64);
  auto* data = values.data_ptr<double>();
  for (int64_t i = 0; i < values.numel(); ++i) {
    data[i] = low + (high - low) * 0x1p-53 * static_cast<double>(random_bits() >> 11);
  }
  // A copy that no pointer reaches. Spool would hash `values` at each pass, to see that it has not been written to.
  return values.to(dtype).clone();
}

Tensor labels(int64_t count, int classes) { return lib::floor(uniform({count}, 0, classes, kFloat64)).to(lib::kInt64); }

/// Forward and backward of one op.
Step forward_and_backward(const Tensors& inputs, const std::function<Tensor(const Tensors&)>& op) {
  for (const Tensor& input : inputs) input.requires_grad_();
  Tensors copies;  // `start` takes a pointer, which must not be to the timed inputs
  for (const Tensor& input : inputs) copies.push_back(input.clone());
  const Tensor sample = op(copies);
  const Tensor seed = uniform(sample.sizes().vec(), 0.5, 1.5, sample.scalar_type());
  // Each pass reads the inputs. The result is written, the seed read, and the gradients written.
  least_work.bytes = 2 * bytes_of(seed);
  for (const Tensor& input : inputs) least_work.bytes += 3 * bytes_of(input);
  // A view, which starts inside its input, reads nothing.
  const auto start = [](const Tensor& x) { return reinterpret_cast<uintptr_t>(x.data_ptr()); };
  if (static_cast<double>(start(sample) - start(copies[0])) < bytes_of(inputs[0]))
    least_work.bytes = bytes_of(inputs[0]);
  return [=] {
    const Tensor result = op(inputs);
    Tensors all = lib::autograd::grad({result}, inputs, {seed});
    all.push_back(result);
    return all;
  };
}

bool records_losses = false;

/// Forward, backward and an Adam update.
Step training(const Tensors& parameters, const std::function<Tensor()>& loss_of, double rate = 1e-3) {
  for (const Tensor& parameter : parameters) parameter.requires_grad_();
  const auto adam = std::make_shared<lib::optim::Adam>(parameters, rate);
  std::function<Tensors(const Tensors&)> losses = [loss_of](const Tensors& /*none*/) { return Tensors{loss_of()}; };
#ifndef SPOOL_BENCH_LIBTORCH
  if (records_losses) losses = lib::record(losses, {});
#endif
  return [=] {
    adam->zero_grad();
    const Tensor loss = losses({})[0];
    loss.backward();
    adam->step();
    return Tensors{loss, parameters[0].grad()};
  };
}

struct Network {
  Tensors parameters;
  Tensor (*activation)(const Tensor&);

  Network(const Sizes& widths, Tensor (*between_layers)(const Tensor&)) : activation(between_layers) {
    for (size_t i = 1; i < widths.size(); ++i) {
      const double bound = 1 / std::sqrt(static_cast<double>(widths[i - 1]));
      parameters.push_back(uniform({widths[i], widths[i - 1]}, -bound, bound));
      parameters.push_back(uniform({widths[i]}, -bound, bound));
    }
  }

  Tensor operator()(Tensor x) const {
    for (size_t i = 0; i < parameters.size(); i += 2) {
      x = lib::linear(i == 0 ? x : activation(x), parameters[i], parameters[i + 1]);
    }
    return x;
  }
};

/// Order -1 is lgamma.
Step gamma_family(int order, lib::Dtype dtype) {
  return forward_and_backward({uniform({1 << 20}, 0.05, 20, dtype)}, [=](const Tensors& in) {
    if (order < 0) return lib::lgamma(in[0]);
    return order == 0 ? lib::digamma(in[0]) : lib::polygamma(order, in[0]);
  });
}

struct Range {
  double low, high;
};

Step unary(Tensor (*op)(const Tensor&), Range x, lib::Dtype dtype) {
  return forward_and_backward({uniform({1 << 20}, x.low, x.high, dtype)}, [=](const Tensors& in) { return op(in[0]); });
}

using Binary = Tensor (*)(const Tensor&, const Tensor&);
#define BINARY(op) [](const Tensor& a, const Tensor& b) { return op(a, b); }

Step binary(Binary op, lib::Dtype dtype) {
  return forward_and_backward({uniform({1 << 20}, 0.05, 20, dtype), uniform({1 << 20}, 0.05, 20, dtype)},
                              [=](const Tensors& in) { return op(in[0], in[1]); });
}

/// LibTorch has no gradient by the first argument of these.
Step with_fixed_shape(Binary op, Range shape, lib::Dtype dtype) {
  const Tensor first = uniform({1 << 20}, shape.low, shape.high, dtype);
  return forward_and_backward({uniform({1 << 20}, 0.5, 20, dtype)},
                              [=](const Tensors& in) { return op(first, in[0]); });
}

Tensor logit_of(const Tensor& x) { return lib::logit(x); }
Tensor mvlgamma_of(const Tensor& x) { return lib::mvlgamma(x, 3); }

Tensor gamma_draws(const Tensor& shapes) {
#ifdef SPOOL_BENCH_LIBTORCH
  return lib::_standard_gamma(shapes);
#else
  return lib::distributions::Gamma(shapes, 1).rsample();
#endif
}

Step cumprod(const Sizes& sizes, int64_t dim, double spread, double share_of_zeros) {
  const Tensor kept = (uniform(sizes, 0, 1) >= share_of_zeros).to(kFloat32);
  return forward_and_backward({uniform(sizes, 1 - spread, 1 + spread) * kept},
                              [=](const Tensors& in) { return lib::cumprod(in[0], dim); });
}

Step diagonal() {
  return forward_and_backward({uniform({64, 128, 128}, 0, 1)},
                              [](const Tensors& in) { return lib::diagonal(in[0], 1, 1, 2); });
}

Step lerp(const Sizes& weight) {
  return forward_and_backward({uniform({256, 64, 64}, 0, 1), uniform({256, 64, 64}, 1, 2), uniform(weight, 0, 1)},
                              [](const Tensors& in) { return lib::lerp(in[0], in[1], in[2]); });
}

Step softmax() {
  return forward_and_backward({uniform({1024, 1000}, -5, 5)}, [](const Tensors& in) { return lib::softmax(in[0], 1); });
}

Step matmul() {
  least_work.flops = 3 * 2 * std::pow(512, 3);
  return forward_and_backward({uniform({512, 512}, -1, 1), uniform({512, 512}, -1, 1)},
                              [](const Tensors& in) { return lib::matmul(in[0], in[1]); });
}

/// For inputs that are small, of odd sizes, or every other column of a transposed matrix.
Step awkward(int64_t rows, int64_t columns, bool is_strided, int count, Tensor (*op)(const Tensors&)) {
  Tensors inputs(count);
  for (Tensor& x : inputs)
    x = is_strided ? uniform({columns, 2 * rows}, 0.9, 1.1).slice(1, 0, 2 * rows, 2).t()
                   : uniform({rows, columns}, 0.9, 1.1);
  return forward_and_backward(inputs, op);
}

/// A thousand ops on four numbers, which leaves the cost of the tape.
Step tape() {
  return forward_and_backward({uniform({4}, 0, 1), uniform({4}, 0.999, 1.001)}, [](const Tensors& in) {
    Tensor x = in[0];
    for (int i = 0; i < 500; ++i) x = x * in[1] + in[0];
    return x;
  });
}

/// 250 residuals of a curve with 8 parameters. LibTorch has no jacobian, so it goes by rows, as its users do.
Step tall_jacobian() {
  const Tensor t = uniform({250, 1}, 0, 3, kFloat64);
  const Tensor start = uniform({8}, 0.5, 1.5, kFloat64);
  const auto curve = [=](const Tensor& p) { return lib::sum(p.slice(0, 0, 4) * lib::exp(-t * p.slice(0, 4, 8)), 1); };
  return [=] {
#ifdef SPOOL_BENCH_LIBTORCH
    const Tensor p = start.detach().requires_grad_();
    const Tensor y = curve(p);
    Tensors rows;
    for (int64_t i = 0; i < y.size(0); ++i) rows.push_back(lib::autograd::grad({y[i]}, {p}, {}, true)[0]);
    return Tensors{lib::stack(rows)};
#else
    return Tensors{lib::jacobian(curve, start)};
#endif
  };
}

Step classifier() {
  const Network network({784, 256, 128, 10}, lib::relu);
  const Tensor x = uniform({128, 784}, 0, 1);
  const Tensor y = labels(128, 10);
  return training(network.parameters, [=] { return lib::cross_entropy_loss(network(x), y); });
}

/// A classifier whose output is a Dirichlet distribution over 100 classes.
Step evidential() {
  const Network network({64, 128, 100}, lib::relu);
  const Tensor x = uniform({256, 64}, -1, 1);
  const Tensor y = lib::one_hot(labels(256, 100), 100).to(kFloat32);
  return training(network.parameters, [=] {
    const Tensor alpha = lib::softplus(network(x)) + 1;
    const Tensor total = lib::sum(alpha, 1, true);
    const Tensor log_p = lib::digamma(alpha) - lib::digamma(total);
    const Tensor divergence = lib::lgamma(total) - lib::sum(lib::lgamma(alpha) - (alpha - 1) * log_p, 1, true);
    return lib::mean(0.01 * divergence - lib::sum(y * log_p, 1, true));
  });
}

/// Negative-binomial regression, in float64.
Step counts() {
  const Tensor x = uniform({100000, 8}, -1, 1, kFloat64);
  const Tensor y = lib::floor(uniform({100000, 1}, 0, 30, kFloat64));
  const Tensors weights{uniform({8, 1}, -0.1, 0.1, kFloat64), uniform({8, 1}, -0.1, 0.1, kFloat64)};
  return training(weights, [=] {
    const Tensor log_mean = lib::matmul(x, weights[0]);
    const Tensor log_r = lib::matmul(x, weights[1]);
    const Tensor r = lib::exp(log_r);
    const Tensor log_sum = lib::log(r + lib::exp(log_mean));
    return -lib::mean(lib::lgamma(y + r) - lib::lgamma(r) + r * (log_r - log_sum) + y * (log_mean - log_sum));
  });
}

/// Alpha compositing along rays.
Step rendering() {
  const Tensors field{uniform({2048, 128}, -2, 2), uniform({2048, 128}, -2, 2), uniform({2048, 128}, -2, 2)};
  const Tensor depth = uniform({1, 128}, 0, 1);
  const Tensor pixels = uniform({2048}, 0, 1);
  const Tensor first = lib::ones({2048, 1});
  return training(field, [=] {
    const Tensor clear = lib::exp(-0.05 * lib::softplus(field[0]));
    const Tensor light = lib::cumprod(lib::cat({first, clear.slice(1, 0, 127)}, 1), 1);
    const Tensor colour = lib::sigmoid(lib::lerp(field[1], field[2], depth));
    return lib::mse_loss(lib::sum(light * (1 - clear) * colour, 1), pixels);
  });
}

/// A network that is trained on its own second derivative.
Step physics() {
  const Network network({1, 32, 32, 1}, lib::tanh);
  const Tensor points = uniform({64, 1}, 0, 3);
  return training(network.parameters, [=] {
    const Tensor x = points.clone().requires_grad_();
    const auto slope = [&](const Tensor& y) { return lib::autograd::grad({lib::sum(y)}, {x}, {}, true, true)[0]; };
    const Tensor u = network(x);
    return lib::mse_loss(slope(slope(u)), -lib::sin(points)) + lib::mean(u * u);
  });
}

/// Two 3 by 3 convolutions, each with a pooling, and two linear layers: the network of examples/convolutional.cpp.
Step convolutional() {
  const Network head({64 * 7 * 7, 128, 10}, lib::relu);
  Tensors p{uniform({32, 1, 3, 3}, -0.3, 0.3), uniform({32}, -0.3, 0.3), uniform({64, 32, 3, 3}, -0.06, 0.06),
            uniform({64}, -0.06, 0.06)};
  p.insert(p.end(), head.parameters.begin(), head.parameters.end());
  const Tensor x = uniform({128, 1, 28, 28}, 0, 1);
  const Tensor y = labels(128, 10);
  return training(p, [=] {
    const auto stage = [&](const Tensor& images, size_t k) {
      return lib::max_pool2d(lib::relu(lib::conv2d(images, p[k], p[k + 1], 1, 1)), 2);
    };
    return lib::cross_entropy_loss(head(stage(stage(x, 0), 2).flatten(1)), y);
  });
}

/// A language model of two causal blocks with four heads, on 16 sequences from 128 symbols.
Step transformer(int64_t width, int64_t tokens) {
  constexpr int64_t kBatch = 16;
  constexpr int64_t kSymbols = 128;
  Tensors p{uniform({kSymbols, width}, -1, 1), uniform({tokens, width}, -1, 1)};
  const auto add_linear = [&](int64_t in, int64_t out) {
    for (const Tensor& each : Network({in, out}, nullptr).parameters) p.push_back(each);
  };
  const auto add_norm = [&] { p.insert(p.end(), {lib::ones({width}), lib::zeros({width})}); };
  for (int block = 0; block < 2; ++block) {
    add_norm();
    add_linear(width, 3 * width);
    add_linear(width, width);
    add_norm();
    add_linear(width, 4 * width);
    add_linear(4 * width, width);
  }
  add_norm();
  add_linear(width, kSymbols);
  const Tensor text = labels(kBatch * tokens, kSymbols).view({kBatch, tokens});
  const Tensor next = labels(kBatch * tokens, kSymbols);
  return training(p, [=] {
    size_t k = 0;
    const auto linear = [&](const Tensor& x) { return k += 2, lib::linear(x, p[k], p[k + 1]); };
    const auto norm = [&](const Tensor& x) { return k += 2, lib::layer_norm(x, {width}, p[k], p[k + 1]); };
    Tensor x = lib::embedding(p[0], text) + p[1];
    for (int block = 0; block < 2; ++block) {
      const Tensors heads = linear(norm(x)).view({kBatch, tokens, 3, 4, width / 4}).permute({2, 0, 3, 1, 4}).unbind(0);
      const Tensor mixed = lib::scaled_dot_product_attention(heads[0], heads[1], heads[2], {}, 0, true);
      x = x + linear(mixed.transpose(1, 2).reshape({kBatch, tokens, width}));
      x = x + linear(lib::gelu(linear(norm(x))));
    }
    return lib::cross_entropy_loss(linear(norm(x)).view({-1, kSymbols}), next);
  });
}

/// Convolutions with no bias, and batch norms. Each is made where it is first called, and `rewind` starts the next
/// pass.
class ImageLayers {
 public:
  Tensors parameters;

  void rewind() { next_ = next_statistic_ = 0; }

  Tensor conv(const Tensor& x, int64_t out, int64_t size, int64_t stride, int64_t padding) {
    return lib::conv2d(x, weight({out, x.size(1), size, size}), {}, stride, padding);
  }

  Tensor conv_transpose(const Tensor& x, int64_t out, int64_t size, int64_t stride, int64_t padding) {
    return lib::conv_transpose2d(x, weight({x.size(1), out, size, size}), {}, stride, padding);
  }

  Tensor norm(const Tensor& x) {
    if (next_ == parameters.size()) {
      parameters.insert(parameters.end(), {lib::ones({x.size(1)}), lib::zeros({x.size(1)})});
      statistics_.insert(statistics_.end(), {lib::zeros({x.size(1)}), lib::ones({x.size(1)})});
    }
    const Tensor* own = &parameters[std::exchange(next_, next_ + 2)];
    const Tensor* running = &statistics_[std::exchange(next_statistic_, next_statistic_ + 2)];
    return lib::batch_norm(x, own[0], own[1], running[0], running[1], true, 0.1, 1e-5, false);
  }

 private:
  Tensor weight(const Sizes& sizes) {
    const double bound = 1 / std::sqrt(static_cast<double>(sizes[1] * sizes[2] * sizes[3]));
    if (next_ == parameters.size()) parameters.push_back(uniform(sizes, -bound, bound));
    return parameters[next_++];
  }

  Tensors statistics_;
  size_t next_ = 0, next_statistic_ = 0;
};

struct ImageNetwork {
  std::shared_ptr<ImageLayers> layers = std::make_shared<ImageLayers>();
  Tensor (*forward)(ImageLayers&, const Tensor&);

  ImageNetwork(Tensor (*function)(ImageLayers&, const Tensor&), const Tensor& sample) : forward(function) {
    (*this)(sample);
    for (const Tensor& parameter : layers->parameters) parameter.requires_grad_();
  }

  Tensor operator()(const Tensor& x) const {
    layers->rewind();
    return forward(*layers, x);
  }
};

Tensor generate(ImageLayers& net, const Tensor& noise) {
  Tensor x = lib::relu(net.norm(net.conv_transpose(noise, 256, 4, 1, 0)));
  x = lib::relu(net.norm(net.conv_transpose(x, 128, 3, 2, 1)));
  x = lib::relu(net.norm(net.conv_transpose(x, 64, 4, 2, 1)));
  return lib::tanh(net.conv_transpose(x, 1, 4, 2, 1));
}

Tensor discriminate(ImageLayers& net, const Tensor& images) {
  Tensor x = lib::leaky_relu(net.conv(images, 64, 4, 2, 1), 0.2);
  for (const int64_t width : {128, 256}) x = lib::leaky_relu(net.norm(net.conv(x, width, 4, 2, 1)), 0.2);
  return lib::sigmoid(net.conv(x, 1, 3, 1, 0)).flatten();
}

/// A DCGAN (Radford, Metz and Chintala, 2016) for 64 images of 28 by 28: a step of each of its two networks.
Step dcgan() {
  const Tensor noise = uniform({64, 100, 1, 1}, -2, 2);
  const Tensor real = uniform({64, 1, 28, 28}, -1, 1);
  const Tensor yes = uniform({64}, 0.8, 1);
  const ImageNetwork generator(generate, noise.slice(0, 0, 2));
  const ImageNetwork discriminator(discriminate, real.slice(0, 0, 2));
  const auto generators_adam = std::make_shared<lib::optim::Adam>(generator.layers->parameters, 2e-4);
  const auto discriminators_adam = std::make_shared<lib::optim::Adam>(discriminator.layers->parameters, 2e-4);
  return [=] {
    discriminators_adam->zero_grad();
    lib::binary_cross_entropy(discriminator(real), yes).backward();
    const Tensor fake = generator(noise);
    lib::binary_cross_entropy(discriminator(fake.detach()), lib::zeros_like(yes)).backward();
    discriminators_adam->step();

    generators_adam->zero_grad();
    const Tensor loss = lib::binary_cross_entropy(discriminator(fake), yes);
    loss.backward();
    generators_adam->step();
    return Tensors{loss, generator.layers->parameters[0].grad()};
  };
}

/// One level of a U-Net, with those below it.
Tensor down_and_up(ImageLayers& net, const Tensor& input, int64_t width) {
  const auto block = [&](Tensor x) {
    for (int i = 0; i < 2; ++i) x = lib::relu(net.norm(net.conv(x, width, 3, 1, 1)));
    return x;
  };
  Tensor skipped = block(input);
  if (width == 256) return skipped;
  const Tensor below = down_and_up(net, lib::max_pool2d(skipped, 2), 2 * width);
  return block(lib::cat({skipped, net.conv_transpose(below, width, 2, 2, 0)}, 1));
}

/// A U-Net (Ronneberger, Fischer and Brox, 2015) of four levels, from 32 to 256 channels, for 8 images of 64 by 64.
Step unet() {
  const Tensor x = uniform({8, 3, 64, 64}, 0, 1);
  const Tensor y = (x.slice(1, 0, 1) > 0.5).to(kFloat32);
  const ImageNetwork network(
      [](ImageLayers& net, const Tensor& images) { return net.conv(down_and_up(net, images, 32), 1, 1, 1, 0); },
      x.slice(0, 0, 1));
  constexpr double kRate = 1e-5;  // with more, rounding in the first step would move the checksum of the second
  return training(
      network.layers->parameters, [=] { return lib::binary_cross_entropy_with_logits(network(x), y); }, kRate);
}

/// A language model with two layers of 200 (Zaremba, Sutskever and Vinyals, 2014), on 20 sequences of 35 words.
Step lstm(int words) {
  constexpr int64_t kWidth = 200;
  lib::nn::LSTM layers(lib::nn::LSTMOptions(kWidth, kWidth).num_layers(2));
  Tensors p = Network({kWidth, words}, nullptr).parameters;
  p.insert(p.begin(), uniform({words, kWidth}, -1, 1));
  for (const Tensor& parameter : layers->parameters()) {
    parameter.detach().copy_(uniform(parameter.sizes().vec(), -0.1, 0.1));
    p.push_back(parameter);
  }
  const Tensor text = labels(35 * 20, words).view({35, 20});
  const Tensor next = labels(35 * 20, words);
  return training(p, [=]() mutable {
    const Tensor states = std::get<0>(layers->forward(lib::embedding(p[0], text)));
    return lib::cross_entropy_loss(lib::linear(states, p[1], p[2]).view({-1, words}), next);
  });
}

/// LibTorch has nothing like it, and takes the plain step.
Step captured(const Step& step) {
#ifdef SPOOL_BENCH_LIBTORCH
  return step;
#else
  return lib::capture([step](const Tensors& /*none*/) { return step(); });
#endif
}

/// The step that `prepare` makes, with its loss as a Graph. LibTorch takes the plain one here too.
Step with_recorded_loss(const std::function<Step()>& prepare) {
  records_losses = true;
  Step step = prepare();
  records_losses = false;
  return step;
}

double status_megabytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word && word != field;) continue;
  status >> kibibytes;
  return kibibytes * 1024e-6;
}

/// The checksum lets the two builds be checked against each other: an error in any result moves it.
void measure(benchmark::State& state, const std::function<Step()>& prepare) {
  random_bits.seed(1);
  static const double before = status_megabytes("VmRSS:");  // this function is called more than once
  least_work = {};
  const Step step = prepare();
  state.counters["bytes"] = least_work.bytes;
  state.counters["flops"] = least_work.flops;
  step();
  double checksum = 0;
  for (const Tensor& result : step()) checksum += std::log(result.detach().to(kFloat64).abs().sum().item<double>());
  state.counters["checksum"] = checksum;
  while (state.KeepRunning()) step();
  state.counters["megabytes"] = status_megabytes("VmHWM:") - before;  // for a workload that runs alone
}

#define WORKLOAD(name, ...)                                    \
  BENCHMARK_CAPTURE(measure, name, [] { return __VA_ARGS__; }) \
      ->Name(#name)                                            \
      ->UseRealTime()                                          \
      ->Unit(benchmark::kMicrosecond)

WORKLOAD(lgamma_f32, gamma_family(-1, kFloat32));
WORKLOAD(digamma_f32, gamma_family(0, kFloat32));
WORKLOAD(digamma_f64, gamma_family(0, kFloat64));
WORKLOAD(polygamma3_f32, gamma_family(3, kFloat32));
WORKLOAD(polygamma3_f64, gamma_family(3, kFloat64));
#define IN_BOTH_DTYPES(name, make, ...)              \
  WORKLOAD(name##_f32, make(__VA_ARGS__, kFloat32)); \
  WORKLOAD(name##_f64, make(__VA_ARGS__, kFloat64))

IN_BOTH_DTYPES(erf, unary, lib::erf, {-3, 3});
IN_BOTH_DTYPES(erfc, unary, lib::erfc, {-3, 3});
IN_BOTH_DTYPES(erfinv, unary, lib::erfinv, {-0.999, 0.999});
IN_BOTH_DTYPES(ndtr, unary, special::ndtr, {-5, 5});
IN_BOTH_DTYPES(log_ndtr, unary, special::log_ndtr, {-5, 5});
IN_BOTH_DTYPES(logit, unary, logit_of, {0.001, 0.999});
IN_BOTH_DTYPES(mvlgamma, unary, mvlgamma_of, {1.5, 20});
IN_BOTH_DTYPES(xlogy, binary, BINARY(lib::xlogy));
IN_BOTH_DTYPES(xlog1py, binary, BINARY(special::xlog1py));
IN_BOTH_DTYPES(logaddexp, binary, BINARY(lib::logaddexp));
IN_BOTH_DTYPES(zeta, with_fixed_shape, BINARY(special::zeta), {1.1, 8});
IN_BOTH_DTYPES(igamma, with_fixed_shape, BINARY(lib::igamma), {0.05, 20});
IN_BOTH_DTYPES(igammac, with_fixed_shape, BINARY(lib::igammac), {0.05, 20});
IN_BOTH_DTYPES(gamma_draws, unary, gamma_draws, {0.05, 20});
WORKLOAD(cumprod_inner, cumprod({1024, 1024}, 1, 0.02, 0));
WORKLOAD(cumprod_outer, cumprod({1024, 1024}, 0, 0.02, 0));
WORKLOAD(cumprod_zeros, cumprod({1024, 1024}, 1, 0.02, 0.002));
WORKLOAD(cumprod_one_row, cumprod({1 << 20}, 0, 0.001, 0));
WORKLOAD(diagonal, diagonal());
WORKLOAD(lerp_full, lerp({256, 64, 64}));
WORKLOAD(lerp_broadcast, lerp({64, 1}));
WORKLOAD(softmax, softmax());
WORKLOAD(matmul, matmul());
#define AWKWARD(name, count, ...)                                                                        \
  WORKLOAD(small_##name, awkward(10, 10, false, count, [](const Tensors& in) { return __VA_ARGS__; }));  \
  WORKLOAD(odd_##name, awkward(333331, 3, false, count, [](const Tensors& in) { return __VA_ARGS__; })); \
  WORKLOAD(strided_##name, awkward(1000, 1000, true, count, [](const Tensors& in) { return __VA_ARGS__; }))

AWKWARD(digamma, 1, lib::digamma(in[0]));
AWKWARD(polygamma3, 1, lib::polygamma(3, in[0]));
AWKWARD(cumprod, 1, lib::cumprod(in[0], 1));
AWKWARD(diagonal, 1, lib::diagonal(in[0], 1));
AWKWARD(lerp, 3, lib::lerp(in[0], in[1], in[2]));
AWKWARD(softmax, 1, lib::softmax(in[0], 1));
AWKWARD(sum, 1, lib::sum(in[0] * in[0], 0));
WORKLOAD(tape, tape());
WORKLOAD(jacobian, tall_jacobian());
#define TRAINING(name, ...)                       \
  WORKLOAD(step_##name, __VA_ARGS__);             \
  WORKLOAD(replay_##name, captured(__VA_ARGS__)); \
  WORKLOAD(graph_##name, with_recorded_loss([] { return __VA_ARGS__; }))

TRAINING(classifier, classifier());
TRAINING(evidential, evidential());
TRAINING(counts, counts());
TRAINING(rendering, rendering());
TRAINING(physics, physics());
TRAINING(convolutional, convolutional());
TRAINING(transformer_32x50, transformer(32, 50));
TRAINING(transformer_32x128, transformer(32, 128));
TRAINING(transformer_128x64, transformer(128, 64));
TRAINING(transformer_256x128, transformer(256, 128));
WORKLOAD(step_dcgan, dcgan());
WORKLOAD(step_unet, unet());
WORKLOAD(step_lstm_words, lstm(5000));
WORKLOAD(step_lstm_letters, lstm(64));

}  // namespace

BENCHMARK_MAIN();
