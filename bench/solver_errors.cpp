// The errors of the solvers, with default options, on problems whose answers are known. It prints the table of
// docs/solvers.md.
#include <spool/spool.h>

#include <cstdio>

using namespace spool;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor real(double value) { return full({}, value, kFloat64); }

/// The relative errors of the value and of two derivatives, at `at`.
void print_row(const char* name, double at, const UnaryFunction& solved, const UnaryFunction& exact) {
  const Tensor a = real(at).requires_grad_();
  Tensors both{solved(a), exact(a)};
  std::printf("| %s |", name);
  for (int order = 0; order <= 2; ++order) {
    std::printf(" %.0e |", abs(both[0] / both[1] - 1).item<double>());
    for (Tensor& y : both) y = order < 2 ? autograd::grad({y}, {a}, {}, true, true)[0] : y;
  }
  std::printf("\n");
}

Tensor at_end(const Rates& rates, const Tensor& start, double end) {
  return odeint(rates, start, tensor({0.0, end}, kFloat64))[1];
}

}  // namespace

int main() {
  using X = const Tensor&;
  const Tensor weights = linspace(1, 100, 10'000, kFloat64);
  std::printf("| problem | value | first derivative | second |\n|---|--:|--:|--:|\n");
  print_row(
      "`find_root`: x³ = a w, for 10,000 values of w", 2,
      [&](X a) { return sum(find_root([&](X x) { return x * x * x - a * weights; }, ones_like(weights))); },
      [&](X a) { return sum(pow(a * weights, 1.0 / 3)); });
  const auto valley = [](X a) {
    return minimize([&](X x) { return 100 * square(x[1] - square(x[0])) + square(a - x[0]); },
                    tensor({-1.2, 1.0}, kFloat64))[1];
  };
  print_row("`minimize`: Rosenbrock's valley", 1.7, valley, [](X a) { return a * a; });
  print_row(
      "`minimize`: the sum of exp(x) − a w x, for 10,000 values of w", 2,
      [&](X a) { return sum(minimize([&](X x) { return sum(exp(x) - a * weights * x); }, zeros_like(weights))); },
      [&](X a) { return sum(log(a * weights)); });
  for (const auto& [name, end] :
       {std::pair("`odeint`: an oscillator, for 2 periods", 7.0), {"the same, for 1,000", 3143.0}}) {
    const auto swing = [end = end](X w) {
      return at_end([&](X, X y) { return stack({y[1], -w * w * y[0]}); }, tensor({1.0, 0.0}, kFloat64), end)[0];
    };
    print_row(name, 2, swing, [end = end](X w) { return cos(w * end); });
  }
  print_row(
      "`odeint`: decay to e⁻⁴⁰", 4, [](X k) { return at_end([&](X, X y) { return -k * y; }, real(1), 10); },
      [](X k) { return exp(-10 * k); });
  print_row(
      "`odeint`: stiff, y′ = a cos at − 10⁶ (y − sin at)", 1.3,
      [](X a) { return at_end([&](X t, X y) { return a * cos(a * t) - 1e6 * (y - sin(a * t)); }, real(0), 10); },
      [](X a) { return sin(10 * a); });
  print_row(
      "`integrate`: Γ(0.2), with a pole at 0 and an infinite end", 0.2,
      [](X a) { return integrate([&](X x) { return pow(x, a - 1) * exp(-x); }, 0, kInfinity); },
      [](X a) { return exp(lgamma(a)); });
  print_row(
      "`integrate`: a tail that falls as x^−1.1", 1.1,
      [](X a) { return integrate([&](X x) { return pow(x, -a); }, 1, kInfinity); }, [](X a) { return 1 / (a - 1); });
  print_row(
      "`integrate`: x (1 − x)^−0.5, by the exponent", 0.5,
      [](X a) { return integrate([&](X x) { return x * pow(1 - x, a - 1); }, 0, 1); },
      [](X a) { return 1 / (a * a + a); });
}
