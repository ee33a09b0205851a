// The scales are from Glorot and Bengio, 2010, and from He, Zhang, Ren and Sun, 2015.
#include <spool/core/error.h>
#include <spool/nn/init.h>
#include <spool/ops/ops.h>

#include <cmath>
#include <numbers>

namespace spool::nn::init {

using namespace detail;

namespace {

double fan(const Tensor& x, FanMode mode) {
  if (x.dim() < 2) fail("init", "shape ", x.sizes(), " has fewer than two axes");
  return x.numel() == 0 ? 1 : static_cast<double>(x.numel()) / static_cast<double>(x.size(mode == kFanIn ? 0 : 1));
}

double xavier_deviation(const Tensor& x, double gain) {
  return gain * std::sqrt(2 / (fan(x, kFanIn) + fan(x, kFanOut)));
}

Tensor uniform_with(const Tensor& x, double deviation, const std::optional<Generator>& generator) {
  return uniform_(x, -std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation, generator);
}

}  // namespace

double calculate_gain(Nonlinearity nonlinearity, double negative_slope) {
  if (nonlinearity == kLeakyReLU) return std::sqrt(2 / (1 + negative_slope * negative_slope));
  if (nonlinearity == kReLU) return std::numbers::sqrt2;
  return nonlinearity == kTanh ? 5.0 / 3 : 1;
}

Tensor constant_(const Tensor& x, const Scalar& value) {
  x.detach().fill_(value);
  return x;
}

Tensor uniform_(const Tensor& x, double low, double high, const std::optional<Generator>& generator) {
  const GeneratorGuard guard(generator);
  x.detach().uniform_(low, high);
  return x;
}

Tensor normal_(const Tensor& x, double mean, double deviation, const std::optional<Generator>& generator) {
  const GeneratorGuard guard(generator);
  x.detach().normal_(mean, deviation);
  return x;
}

Tensor xavier_uniform_(const Tensor& x, double gain, const std::optional<Generator>& generator) {
  const OpScope scope("xavier_uniform_");
  return uniform_with(x, xavier_deviation(x, gain), generator);
}

Tensor xavier_normal_(const Tensor& x, double gain, const std::optional<Generator>& generator) {
  const OpScope scope("xavier_normal_");
  return normal_(x, 0, xavier_deviation(x, gain), generator);
}

Tensor kaiming_uniform_(const Tensor& x, double negative_slope, FanMode mode, Nonlinearity nonlinearity,
                        const std::optional<Generator>& generator) {
  const OpScope scope("kaiming_uniform_");
  return uniform_with(x, calculate_gain(nonlinearity, negative_slope) / std::sqrt(fan(x, mode)), generator);
}

Tensor kaiming_normal_(const Tensor& x, double negative_slope, FanMode mode, Nonlinearity nonlinearity,
                       const std::optional<Generator>& generator) {
  const OpScope scope("kaiming_normal_");
  return normal_(x, 0, calculate_gain(nonlinearity, negative_slope) / std::sqrt(fan(x, mode)), generator);
}

// Saxe, McClelland and Ganguli, 2014. The signs of R's diagonal make the draw uniform: Mezzadri, 2007.
Tensor orthogonal_(const Tensor& x, double gain, const std::optional<Generator>& generator) {
  const OpScope scope("orthogonal_");
  if (x.dim() < 2) fail("init", "shape ", x.sizes(), " has fewer than two axes");
  if (!x.is_floating_point()) fail("init", "dtype ", x.dtype(), " is not supported");
  if (x.numel() == 0) return x;
  const int64_t rows = x.size(0);
  const int64_t columns = x.numel() / rows;
  const GeneratorGuard guard(generator);
  const auto [q, r] = linalg_qr(randn({std::max(rows, columns), std::min(rows, columns)}, kFloat64));
  const Tensor tall = gain * where(diagonal(r) < 0, -q, q);
  x.detach().copy_(reshape(rows < columns ? t(tall) : tall, x.sizes()));
  return x;
}

}  // namespace spool::nn::init
