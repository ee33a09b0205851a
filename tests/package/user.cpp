// Touches every family of kernels, so that an instruction from the wrong set would show on an old CPU.
#include <spool/spool.h>

#include <cmath>
#include <iostream>

using namespace spool;

int main(int /*argc*/, char** argv) try {
  for (const Dtype dtype : {kFloat32, kFloat64}) {
    const nn::Linear layer(40, 30, dtype);
    optim::Adam adam(layer.parameters(), 0.01);
    const Tensor x = index_select(randn({50, 40}, dtype), 0, randperm(50));
    const auto loss = [&] {
      const Tensor alpha = softplus(layer(x)) + 1;
      return mean(lgamma(alpha) + polygamma(2, alpha).square() + cumprod(softmax(alpha, 1), 1)) +
             mean(lerp(diagonal(alpha), amax(alpha, 0), 0.5));
    };
    const auto before = loss().item<double>();
    for (int step = 0; step < 3; ++step) {
      adam.zero_grad();
      loss().backward();
      adam.step();
    }
    if (!(loss().item<double>() < before)) throw Error("the loss did not fall");
  }
  // The zip library is sealed inside Spool.
  const std::string path = std::string(argv[0]) + ".npz";
  io::save_npz_compressed(path, {{"x", ones({3})}});
  if (io::load_npz(path).at("x").numel() != 3) throw Error("the npz file changed");
  std::cout << "trained with the " << cpu_instruction_set() << " kernels\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
