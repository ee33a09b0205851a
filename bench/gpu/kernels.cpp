// Times the five backward kernels and the demo's step on a GPU. compare.py does the same in PyTorch, and reports.
// Usage: gpu_bench LOG2_ELEMENTS REPEATS. It prints a name and microseconds on each line.
#include <spool/spool.h>

#include "../../examples/evidential.h"

#include <algorithm>
#include <chrono>
#include <iostream>

using namespace spool;

namespace {

int repeats = 1;

/// The median of several batches. The host waits only between them, as in a real program.
void report(const char* name, const std::function<void()>& work) {
  std::vector<double> times;
  for (int batch = 0; batch <= std::min(repeats, 5); ++batch) {
    cuda::synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) work();
    cuda::synchronize();
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    if (batch > 0) times.push_back(time.count() / repeats);  // the first one warms up
  }
  std::sort(times.begin(), times.end());
  std::cout << name << ' ' << times[times.size() / 2] << std::endl;
}

Tensor uniform(IntArrayRef sizes, double low, double high) { return empty(sizes, kCUDA).uniform_(low, high); }

void report_backward(const char* name, const Tensors& inputs, const std::function<Tensor(const Tensors&)>& op) {
  for (const Tensor& input : inputs) input.requires_grad_();
  const Tensor result = op(inputs);
  const Tensor seed = uniform(result.sizes(), 0.5, 1.5);
  report(name, [&] { autograd::grad({result}, inputs, {seed}, true); });
}

void run(int bits) {
  const int64_t count = int64_t{1} << bits;
  const Shape rows{count / 1024, 1024};
  const Tensor source = uniform(count, 0, 1);
  report("copy", [&] { source.clone(); });

  report_backward("digamma_grad", {uniform(count, 0.05, 20)}, [](const Tensors& in) { return digamma(in[0]); });
  report_backward("polygamma_grad", {uniform(count, 0.05, 20)}, [](const Tensors& in) { return polygamma(2, in[0]); });

  const auto along = [](int64_t axis) { return [=](const Tensors& in) { return cumprod(in[0], axis); }; };
  report_backward("cumprod_grad", {uniform(rows, 0.98, 1.02)}, along(1));
  report_backward("cumprod_grad_zeros", {uniform(rows, 0.98, 1.02) * (uniform(rows, 0, 1) > 0.002)}, along(1));
  report_backward("cumprod_grad_outer", {uniform({1024, count / 1024}, 0.98, 1.02)}, along(0));
  report_backward("cumprod_grad_one_row", {uniform(count, 0.9999, 1.0001)}, along(0));

  const int64_t side = int64_t{1} << std::min(bits / 2, 7);
  report_backward("diagonal_grad", {uniform({count / side / side, side, side}, 0, 1)},
                  [](const Tensors& in) { return diagonal(in[0], 1, 1, 2); });

  const auto blend = [](const Tensors& in) { return lerp(in[0], in[1], in[2]); };
  report_backward("lerp_grad", {uniform(rows, 0, 1), uniform(rows, 1, 2), uniform(rows, 0, 1)}, blend);
  report_backward("lerp_grad_broadcast", {uniform(rows, 0, 1), uniform(rows, 1, 2), uniform(1024, 0, 1)}, blend);

  using namespace evidential;
  const Network network(kCUDA);
  optim::Adam adam(network.parameters());
  const Tensor images = uniform({kBatch, kPixels}, 0, 1);
  const Tensor labels = randint(kClasses, {kBatch}, kCUDA);
  report("demo_step", [&] { train_step(network, adam, images, labels); });
  const auto step =
      capture([&](const Tensors& batch) { return Tensors{train_step(network, adam, batch[0], batch[1])}; });
  report("demo_step_captured", [&] { step({images, labels}); });
}

}  // namespace

int main(int argc, char** argv) try {
  const int bits = argc == 3 ? std::atoi(argv[1]) : 0;
  repeats = argc == 3 ? std::atoi(argv[2]) : 0;
  if (bits < 10 || bits > 32 || repeats < 1)
    throw Error("usage: gpu_bench LOG2_ELEMENTS REPEATS, with 10 to 32 for the first");
  run(bits);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
