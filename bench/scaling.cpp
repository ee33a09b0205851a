// Samples a second under mpirun, with the same batch on each rank, and what a step spends on the network.
// Usage: mpirun -n N scaling [WIDTH [BATCH]]
#include <spool/distributed/distributed.h>
#include <spool/spool.h>

#include <chrono>
#include <iostream>

using namespace spool;

namespace {

/// The least of several mean times, in seconds, on the slowest rank.
double seconds_of(const distributed::World& world, int calls, const std::function<void()>& work) {
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < 6; ++round) {
    world.barrier();
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) work();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best =
        std::min(best, world.all_reduce(full({}, time.count(), kFloat64), distributed::ReduceOp::Max).item<double>());
  }
  return best / calls;
}

}  // namespace

int main(int argc, char** argv) try {
  const distributed::World world;
  const int64_t width = argc > 1 ? std::stoll(argv[1]) : 1024;
  const int64_t batch = argc > 2 ? std::stoll(argv[2]) : 2048;
  const nn::Sequential model(nn::Linear(784, width), nn::GELU(), nn::Linear(width, width), nn::GELU(),
                             nn::Linear(width, width), nn::GELU(), nn::Linear(width, 10));
  optim::Adam adam(model.parameters());
  const distributed::DataParallel parallel(world, model);
  const Tensor images = randn({batch, 784});
  const Tensor labels = randint(10, {batch});
  const auto step = [&](bool averages) {
    adam.zero_grad();
    const Tensor loss = cross_entropy_loss(model(images), labels);
    averages ? parallel.backward(loss, batch) : loss.backward();
    adam.step();
  };
  const double together = seconds_of(world, 4, [&] { step(true); });
  const double apart = seconds_of(world, 4, [&] { step(false); });
  const Tensor gradients = zeros_like(parameters_to_vector(model.parameters()));
  const double sum = seconds_of(world, 4, [&] { world.all_reduce(gradients); });
  const double barrier = seconds_of(world, 200, [&] { world.barrier(); });

  world.log() << world.size() << " ranks of " << get_num_threads()
              << " threads: " << static_cast<double>(batch * world.size()) / together << " samples a second\n"
              << "a step takes " << 1e3 * together << " ms, and " << 1e3 * apart << " ms if nothing is sent\n"
              << "summing its " << static_cast<double>(gradients.numel()) * 4e-6 << " MB of gradients alone takes "
              << 1e3 * sum << " ms, and a barrier " << 1e6 * barrier << " us\n";
} catch (const std::exception& error) {
  std::cerr << "scaling: " << error.what() << '\n';
  return 1;
}
