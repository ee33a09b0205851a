// Ten times the size should cost about ten times the time and memory.
#include <spool/spool.h>

#include "apart.h"

using namespace spool;

namespace {

void cumprod_twice(int64_t n) {
  const Tensor x = (remainder(arange(n), 1000) != 999).to(kFloat64).requires_grad_();
  sum(square(autograd::grad({sum(cumprod(x, 0))}, {x}, {}, true, true)[0])).backward();
}

void selects(int64_t n) {
  const Tensor x = ones({n}).requires_grad_();
  Tensor total = zeros({});
  for (int64_t k = 0; k < n; ++k) total += x[k];
  total.backward();
}

void chain(int64_t n) {
  Tensor y = ones({}).requires_grad_();
  const Tensor x = y;
  for (int64_t k = 0; k < n; k += 2) y = y * 0.999 + x;
  y.backward();
}

}  // namespace

int main() try {
  for (const int64_t n : {100000, 1000000}) {
    const std::string size = std::to_string(n);
    measure_apart("second derivative of cumprod with zeros, " + size + "0", [&] { cumprod_twice(10 * n); });
    measure_apart("selects of one tensor, " + size, [&] { selects(n); });
    measure_apart("ops in a chain, " + size, [&] { chain(n); });
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
