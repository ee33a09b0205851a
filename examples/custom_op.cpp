// Defines an op whose gradient has a bug, lets gradcheck find it inside a small model, and then mends it.
#include <spool/spool.h>

#include <iostream>

using namespace spool;

namespace {

/// swish(x) = x sigmoid(x), with `slope` as its derivative.
auto swish_with(Tensor (*slope)(const Tensor& x)) {
  return define_op(
      "swish", [](const Tensors& in) { return in[0] * sigmoid(in[0]); },
      [slope](const Tensors& in, const Tensor& /*output*/, const Tensor& g) { return Tensors{g * slope(in[0])}; });
}

Tensor wrong_slope(const Tensor& x) { return sigmoid(x) * (1 + x * sigmoid(x)); }  // a minus sign is missing
Tensor right_slope(const Tensor& x) { return sigmoid(x) * (1 + x * sigmoid(-x)); }

GradcheckReport check_model(const std::function<Tensor(const Tensors&)>& swish) {
  const auto loss = [&](const Tensors& in) {
    const Tensor hidden = swish({linear(in[0], in[1])});
    return cross_entropy_loss(linear(hidden, in[2]), in[3]);
  };
  return gradcheck(loss, {randn({5, 3}), randn({4, 3}), randn({2, 4}), randint(2, {5})}, {.order = 2});
}

}  // namespace

int main() try {
  const GradcheckReport before = check_model(swish_with(wrong_slope));
  std::cout << "With the bug:\n" << before << "\n\n";
  const GradcheckReport after = check_model(swish_with(right_slope));
  std::cout << "Mended:\n" << after << '\n';
  return before.culprit() == "swish" && after.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "custom_op: " << error.what() << '\n';
  return 1;
}
