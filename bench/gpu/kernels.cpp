// Times the five backward kernels, common layers and whole training steps on a GPU. workloads.py has the same work in
// PyTorch, and compare.py reports on the two.
//
// Usage: gpu_bench LOG2_ELEMENTS REPEATS [PATTERN]. It prints a name and microseconds on each line. The first number
// sizes the five kernels. Below 20, all else is tiny too, for a rehearsal.
#include <spool/spool.h>

#include "../../examples/evidential.h"
#include "../../examples/gpt2/model.h"
#include "resnet.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <regex>

using namespace spool;

namespace {

using Work = std::function<void()>;
using Function = std::function<Tensor(const Tensors&)>;

int bits = 0;
int repeats = 1;
std::regex wanted;
bool any_failed = false;

int64_t size(int64_t real, int64_t rehearsed) { return bits >= 20 ? real : rehearsed; }

/// The host waits only at the end, as in a real program.
double seconds_each(const Work& work, int count) {
  cuda::synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) work();
  cuda::synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count;
}

/// The median of five batches, after a warm-up. Slow work gets fewer repeats.
void report(const std::string& name, const std::function<Work()>& prepare) try {
  if (!std::regex_search(name, wanted)) return;
  const Work work = prepare();
  std::vector<double> times{seconds_each(work, std::min(repeats, 3))};
  if (repeats > 1) {
    const int count = std::clamp(static_cast<int>(0.05 / seconds_each(work, 1)), 2, repeats);
    times.resize(5);
    for (double& time : times) time = seconds_each(work, count);
  }
  std::sort(times.begin(), times.end());
  std::cout << name << ' ' << 1e6 * times[times.size() / 2] << std::endl;
} catch (const Error& error) {  // time on a GPU is scarce, so go on to the next
  std::cerr << name << ": " << error.what() << '\n';
  any_failed = true;
}

/// Takes the last argument as the body of a function that gives the work.
#define REPORT(name, ...) report(name, [&]() -> Work { return __VA_ARGS__; })
#define OF_INPUTS(...) [=](const Tensors& in) { return __VA_ARGS__; }

Tensor uniform(IntArrayRef sizes, double low = -1, double high = 1, Dtype dtype = kFloat32) {
  return empty(sizes, TensorOptions(dtype).device(kCUDA)).uniform_(low, high);
}

Tensors leaves_among(const Tensors& inputs) {
  Tensors leaves;
  for (const Tensor& input : inputs) {
    if (input.is_floating_point()) leaves.push_back(input.requires_grad_());
  }
  return leaves;
}

Work forward(const Tensors& inputs, const Function& op) {
  return [=] { op(inputs); };
}

Work backward(const Tensors& inputs, const Function& op) {
  const Tensors leaves = leaves_among(inputs);
  const Tensor result = op(inputs);
  const Tensor seed = uniform(result.sizes(), 0.5, 1.5, result.dtype());
  return [=] { autograd::grad({result}, leaves, {seed}, true); };
}

Work both_ways(const Tensors& inputs, const Function& op) {
  const Tensor result = op(inputs);
  const Tensor seed = uniform(result.sizes(), 0.5, 1.5, result.dtype());
  return [=, leaves = leaves_among(inputs)] { autograd::grad({op(inputs)}, leaves, {seed}); };
}

void five_kernels() {
  const int64_t count = int64_t{1} << bits;
  const Shape rows{count / 1024, 1024};
  REPORT("copy", forward({uniform(count)}, OF_INPUTS(in[0].clone())));
  REPORT("digamma_grad", backward({uniform(count, 0.05, 20)}, OF_INPUTS(digamma(in[0]))));
  REPORT("polygamma_grad", backward({uniform(count, 0.05, 20)}, OF_INPUTS(polygamma(2, in[0]))));

  const auto along = [](int64_t axis) { return OF_INPUTS(cumprod(in[0], axis)); };
  REPORT("cumprod_grad", backward({uniform(rows, 0.98, 1.02)}, along(1)));
  REPORT("cumprod_grad_zeros", backward({uniform(rows, 0.98, 1.02) * (uniform(rows, 0, 1) > 0.002)}, along(1)));
  REPORT("cumprod_grad_outer", backward({uniform({1024, count / 1024}, 0.98, 1.02)}, along(0)));
  REPORT("cumprod_grad_one_row", backward({uniform(count, 0.9999, 1.0001)}, along(0)));

  const int64_t side = int64_t{1} << std::min(bits / 2, 7);
  REPORT("diagonal_grad", backward({uniform({count / side / side, side, side})}, OF_INPUTS(diagonal(in[0], 1, 1, 2))));

  const auto blend = OF_INPUTS(lerp(in[0], in[1], in[2]));
  REPORT("lerp_grad", backward({uniform(rows), uniform(rows), uniform(rows, 0, 1)}, blend));
  REPORT("lerp_grad_broadcast", backward({uniform(rows), uniform(rows), uniform(1024, 0, 1)}, blend));
}

/// Tensors of the sizes that a transformer's layers have, with gradients.
Tensors many_parameters(Dtype dtype) {
  Tensors all;
  for (int k = 0; k < size(100, 4); ++k) {
    const Tensor& each = all.emplace_back(uniform(k % 2 == 0 ? size(1 << 20, 64) : size(1024, 8), -1, 1, dtype));
    sum(square(each.requires_grad_())).backward();
  }
  return all;
}

Work adamw_step(Dtype dtype) {
  return [adam = std::make_shared<optim::AdamW>(many_parameters(dtype))] { adam->step(); };
}

void layers(Dtype dtype, const std::string& suffix) {
  const auto values = [&](IntArrayRef sizes) { return uniform(sizes, -1, 1, dtype); };
  const int64_t rows = size(1 << 15, 8);
  const int64_t width = size(1024, 32);
  const Shape matrix{rows, width};
  const Dtype other = dtype == kFloat32 ? kBFloat16 : kFloat32;
  REPORT("add_broadcast" + suffix, forward({values(matrix), values(width)}, OF_INPUTS(in[0] + in[1])));
  REPORT("cast" + suffix, forward({values(matrix)}, OF_INPUTS(in[0].to(other))));
  REPORT("sum_rows" + suffix, forward({values(matrix)}, OF_INPUTS(sum(in[0], 1))));
  REPORT("sum_columns" + suffix, forward({values(matrix)}, OF_INPUTS(sum(in[0], 0))));
  REPORT("gelu" + suffix, both_ways({values(matrix)}, OF_INPUTS(gelu(in[0], "tanh"))));
  REPORT("softmax" + suffix, both_ways({values(matrix)}, OF_INPUTS(softmax(in[0], 1))));
  REPORT("layer_norm" + suffix,
         both_ways({values(matrix), values(width), values(width)}, OF_INPUTS(layer_norm(in[0], width, in[1], in[2]))));

  const int64_t words = size(50304, 40);
  const int64_t tokens = size(8192, 4);
  REPORT("cross_entropy" + suffix, both_ways({values({tokens, words}), randint(words, {tokens}, kCUDA)},
                                             OF_INPUTS(cross_entropy_loss(in[0], in[1]))));
  REPORT("embedding" + suffix,
         both_ways({values({words, width}), randint(words, {tokens}, kCUDA)}, OF_INPUTS(embedding(in[0], in[1]))));
  const Shape heads{size(8, 1), size(12, 1), width, size(64, 16)};
  REPORT("attention" + suffix, both_ways({values(heads), values(heads), values(heads)},
                                         OF_INPUTS(scaled_dot_product_attention(in[0], in[1], in[2], {}, 0, true))));

  const int64_t channels = size(64, 2);
  const Shape images{size(128, 2), channels, size(56, 4), size(56, 4)};
  REPORT("batch_norm" + suffix, both_ways({values(images), values(channels), values(channels)},
                                          OF_INPUTS(batch_norm(in[0], in[1], in[2], {}, {}, true, 0.1, 1e-5))));
  REPORT("conv2d" + suffix,
         both_ways({values(images), values({channels, channels, 3, 3})}, OF_INPUTS(conv2d(in[0], in[1], {}, 1, 1))));
  REPORT("max_pool2d" + suffix, both_ways({values(images)}, OF_INPUTS(max_pool2d(in[0], 3, 2, 1))));

  REPORT("clip" + suffix, [all = many_parameters(dtype)] { clip_gradients_(all, 1); });
  REPORT("adamw" + suffix, adamw_step(dtype));
}

Work captured_chain(int64_t count) {
  const CapturedFunction chain =
      capture([](const Tensors& in) { return Tensors{sigmoid(in[0] * in[1] + 1) * in[0] - exp(-abs(in[1])) / 2}; });
  return [=, inputs = Tensors{uniform(count), uniform(count)}] { chain(inputs); };
}

void other_ops() {
  const int64_t count = size(1 << 22, 64);
  const int64_t side = size(2048, 8);
  REPORT("small_add", forward({uniform(8), uniform(8)}, OF_INPUTS(in[0] + in[1])));
  REPORT("chain_captured", captured_chain(8 * count));
  REPORT("scatter_add", forward({uniform(count / 4), randint(count / 4, {count}, kCUDA), uniform(count)},
                                OF_INPUTS(scatter_add(in[0], 0, in[1], in[2]))));
  REPORT("sort", forward({uniform(count)}, OF_INPUTS(std::get<0>(sort(in[0])))));
  REPORT("sort_rows", forward({uniform({side, side})}, OF_INPUTS(std::get<0>(sort(in[0])))));
  REPORT("topk", forward({uniform({size(256, 2), size(50304, 60)})}, OF_INPUTS(std::get<0>(topk(in[0], 50)))));
  REPORT("cholesky_batch",
         forward({uniform({size(100, 2), 3, 3}) + 4 * eye(3, kCUDA)}, OF_INPUTS(linalg_cholesky(in[0]))));
}

Work demo_step(bool is_captured) {
  using namespace evidential;
  const Network network(kCUDA);
  const auto adam = std::make_shared<optim::Adam>(network.parameters());
  const auto step = [=](const Tensors& in) { return Tensors{train_step(network, *adam, in[0], in[1])}; };
  const Tensors batch{uniform({size(kBatch, 4), kPixels}, 0, 1), randint(kClasses, {size(kBatch, 4)}, kCUDA)};
  if (is_captured) return [=, captured = capture(step)] { captured(batch); };
  return [=] { step(batch); };
}

/// GPT-2's smallest model, with AdamW and clipping.
Work transformer_step(Dtype dtype) {
  const gpt2::Config config{size(50304, 40), size(1024, 8), size(768, 16), size(3072, 32),
                            size(12, 1),     size(12, 1),   1e-5,          0};
  const gpt2::Model model(config);
  model.to(TensorOptions(dtype).device(kCUDA));
  for (const Tensor& table : {model.words.weight, model.places.weight}) table.detach().mul_(0.02);
  const Tensor tokens = randint(config.vocabulary, {size(8, 1), config.positions}, kCUDA);
  const Tensor next = randint(config.vocabulary, {tokens.numel()}, kCUDA);
  return [=, adam = std::make_shared<optim::AdamW>(model.parameters(), 1e-4)] {
    adam->zero_grad();
    cross_entropy_loss(flatten(model.logits(model(tokens)), 0, 1), next).backward();
    clip_gradients_(adam->parameters(), 1);
    adam->step();
  };
}

Work resnet_step(Dtype dtype) {
  const int64_t classes = size(1000, 4);
  const resnet::Model model(size(64, 1), classes);
  model.to(TensorOptions(dtype).device(kCUDA));
  const Tensor images = uniform({size(128, 2), 3, size(224, 8), size(224, 8)}, -1, 1, dtype);
  const Tensor labels = randint(classes, {images.size(0)}, kCUDA);
  return [=, sgd = std::make_shared<optim::SGD>(model.parameters(), optim::SGDOptions(0.01).momentum(0.9))] {
    sgd->zero_grad();
    cross_entropy_loss(model(images), labels).backward();
    sgd->step();
  };
}

void steps() {
  REPORT("demo_step", demo_step(false));
  REPORT("demo_step_captured", demo_step(true));
  for (const std::string precision : {"f32", "tf32", "bf16"}) {
    cuda::set_allow_tf32(precision == "tf32");
    const Dtype dtype = precision == "bf16" ? kBFloat16 : kFloat32;
    REPORT("transformer_step_" + precision, transformer_step(dtype));
    REPORT("resnet_step_" + precision, resnet_step(dtype));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  bits = argc >= 3 ? std::atoi(argv[1]) : 0;
  repeats = argc >= 3 ? std::atoi(argv[2]) : 0;
  if (argc > 4 || bits < 10 || bits > 32 || repeats < 1)
    throw Error("usage: gpu_bench LOG2_ELEMENTS REPEATS [PATTERN], with 10 to 32 for the first");
  wanted = std::regex(argc == 4 ? argv[3] : "");
  five_kernels();
  layers(kFloat32, "_f32");
  layers(kBFloat16, "_bf16");
  other_ops();
  steps();
  return any_failed ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
