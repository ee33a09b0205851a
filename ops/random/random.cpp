#include <spool/core/observer.h>
#include <spool/core/op.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/in_place.h>
#include <spool/ops/random.h>
#include <spool/ops/random/draws.h>
#include <spool/ops/views.h>

#include <cmath>
#include <numbers>

namespace spool {

using namespace detail;

namespace {

/// The two parts of a complex number are drawn independently.
Tensor draw_reals(KernelId kernel, const Shape& shape, const TensorOptions& options, double first, double second) {
  const Drawing drawing{{}, first, second, 0};
  if (!is_complex(options.dtype())) return draw(kernel, shape, options, drawing);
  const Shape pairs{checked_numel("draw", shape), 2};
  return view(view_as_complex(draw(kernel, pairs, options.dtype(real_dtype(options.dtype())), drawing)), shape);
}

Tensor draw_normal(const Shape& shape, const TensorOptions& options, double mean, double deviation) {
  return draw_reals(KernelId::kNormal, shape, options, mean,
                    is_complex(options.dtype()) ? deviation / std::numbers::sqrt2 : deviation);
}

/// Whether every integer from `low` to `high` is a value of `dtype`.
bool holds_integers(Dtype dtype, int64_t low, int64_t high) {
  return visit_dtype(dtype, [&]<class T>(T) {
    const auto exact = [](int64_t value) { return convert<int64_t>(convert<T>(value)) == value; };
    return exact(low) && exact(high) && (low == high || (exact(low + 1) && exact(high - 1)));
  });
}

Tensor finish_integers(const char* op, const Tensor& values, int64_t low, int64_t high, const TensorOptions& options) {
  const Dtype dtype = options.or_else(kInt64).dtype();
  if (low < high && !holds_integers(dtype, low, high - 1))
    fail(op, "the integers from ", low, " to ", high - 1, " do not fit dtype ", dtype);
  return finish(to(values, dtype), options);
}

}  // namespace

void manual_seed(uint64_t seed) {
  tell_side_effect("manual_seed");
  set_generator_state({seed, 0});
}

Tensor get_rng_state() {
  tell_side_effect("get_rng_state");
  const auto [seed, counter] = generator_state();
  return tensor({static_cast<int64_t>(seed), static_cast<int64_t>(counter)});
}

void set_rng_state(const Tensor& state) {
  const OpScope scope("set_rng_state");
  if (state.dtype() != kInt64 || state.sizes() != Shape{2}) {
    fail("set_rng_state", "the state is ", state.dtype(), " ", state.sizes(), ", not int64 [2]");
  }
  tell_side_effect("set_rng_state");
  set_generator_state(
      {static_cast<uint64_t>(state[0].item<int64_t>()), static_cast<uint64_t>(state[1].item<int64_t>())});
}

const Tensor& Tensor::uniform_(double low, double high) const {
  const Dtype real = real_dtype(impl("uniform_").view.dtype);
  const auto is_finite_in = [](Dtype dtype, double value) {
    return visit_dtype(dtype, [&]<class T>(T) { return std::isfinite(convert<double>(convert<T>(value))); });
  };
  if (!(low <= high) || !is_finite_in(real, low) || !is_finite_in(real, high) ||
      !is_finite_in(compute_dtype(real), high - low)) {
    fail("uniform_", "[", low, ", ", high, ") is not a finite range in ", real);
  }
  const OpScope scope("uniform_");
  check_writable("uniform_", *this, {});
  return copy_(draw_reals(KernelId::kUniform, sizes(), options(), low, high));
}

const Tensor& Tensor::normal_(double mean, double deviation) const {
  if (!(deviation >= 0)) fail("normal_", "the standard deviation ", deviation, " is not zero or more");
  const OpScope scope("normal_");
  check_writable("normal_", *this, {});
  return copy_(draw_normal(sizes(), options(), mean, deviation));
}

Tensor rand(IntArrayRef sizes, const TensorOptions& options) {
  const OpScope scope("rand");
  return finish(draw_reals(KernelId::kUniform, checked_shape("rand", sizes), options, 0, 1), options);
}

Tensor randn(IntArrayRef sizes, const TensorOptions& options) {
  const OpScope scope("randn");
  return finish(draw_normal(checked_shape("randn", sizes), options, 0, 1), options);
}

Tensor rand_like(const Tensor& x, const TensorOptions& options) {
  const OpScope scope("rand_like");
  return rand(x.sizes(), options.or_else(x.options()));
}

Tensor randn_like(const Tensor& x, const TensorOptions& options) {
  const OpScope scope("randn_like");
  return randn(x.sizes(), options.or_else(x.options()));
}

Tensor randint(int64_t high, IntArrayRef sizes, const TensorOptions& options) {
  return randint(0, high, sizes, options);
}

Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, const TensorOptions& options) {
  const OpScope scope("randint");
  if (low >= high) fail("randint", "there is no integer from ", low, " up to ", high);
  const Tensor values =
      draw(KernelId::kRandint, checked_shape("randint", sizes), TensorOptions(kInt64).device(options.device()),
           {{}, 0, 0, static_cast<uint64_t>(high) - static_cast<uint64_t>(low)});
  return finish_integers("randint", low == 0 ? values : values + low, low, high, options);
}

Tensor randperm(int64_t n, const TensorOptions& options) {
  const OpScope scope("randperm");
  const Tensor order =
      draw(KernelId::kRandperm, checked_shape("randperm", n), TensorOptions(kInt64).device(options.device()));
  return finish_integers("randperm", order, 0, n, options);
}

}  // namespace spool
