#include <spool/core/check.h>
#include <spool/core/observer.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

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

/// In float64, since float32 would round a small chance to a multiple of 2^-24.
Tensor draw_below(const TensorOrScalar& p, const Tensor& like) {
  return to(rand(like.sizes(), like.options().dtype(kFloat64)).lt(p), like.dtype());
}

void check_deviation(const char* op, double deviation) {
  if (!(deviation >= 0)) fail(op, "the standard deviation ", deviation, " is not zero or more");
}

void check_chance(const char* op, double p) {
  if (!(p >= 0 && p <= 1)) fail(op, "the chance ", p, " is not in [0, 1]");
}

/// Of the inputs of a check of values that has failed: the values, and whether each holds.
double first_refused(const Tensors& in) { return flatten(in[0])[argmin(in[1])].item<double>(); }

/// `work()`, with that generator as the thread's.
template <class Work>
decltype(auto) drawing_from(const std::optional<Generator>& generator, const Work& work) {
  const GeneratorGuard guard(generator);
  return work();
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
  return copy_(draw_reals(KernelId::kUniform, sizes(), options(), low, high));
}

const Tensor& Tensor::normal_(double mean, double deviation) const {
  check_deviation("normal_", deviation);
  const OpScope scope("normal_");
  return copy_(draw_normal(sizes(), options(), mean, deviation));
}

const Tensor& Tensor::bernoulli_(double p) const {
  const OpScope scope("bernoulli_");
  return copy_(spool::bernoulli(*this, p));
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

Tensor bernoulli(const Tensor& p, const std::optional<Generator>& generator) {
  const OpScope scope("bernoulli");
  if (!p.is_floating_point()) fail("bernoulli", "the chances have dtype ", p.dtype(), ", which is not a floating one");
  const Tensor chances = p.detach();
  check_values("bernoulli", (chances >= 0) & (chances <= 1), {chances},
               [](const Tensors& in) { check_chance("bernoulli", first_refused(in)); });
  return drawing_from(generator, [&] { return draw_below(chances, chances); });
}

Tensor bernoulli(const Tensor& x, double p, const std::optional<Generator>& generator) {
  const OpScope scope("bernoulli");
  check_chance("bernoulli", p);
  return drawing_from(generator, [&] { return draw_below(p, x); });
}

Tensor normal(const TensorOrScalar& mean, const TensorOrScalar& deviation, const std::optional<Generator>& generator) {
  const OpScope scope("normal");
  const NoGradGuard no_grad;
  const Tensor centre = beside("normal", mean, deviation);
  const Tensor scale = beside("normal", deviation, mean);
  if (deviation.is_number()) {
    check_deviation("normal", deviation.number().to<double>());
  } else {
    check_values("normal", scale >= 0, {scale},
                 [](const Tensors& in) { check_deviation("normal", first_refused(in)); });
  }
  const GeneratorGuard guard(generator);
  return centre + scale * randn_like(centre + scale);
}

Tensor normal(double mean, double deviation, IntArrayRef sizes, const std::optional<Generator>& generator,
              const TensorOptions& options) {
  const OpScope scope("normal");
  check_deviation("normal", deviation);
  const GeneratorGuard guard(generator);
  return finish(draw_normal(checked_shape("normal", sizes), options, mean, deviation), options);
}

Tensor multinomial(const Tensor& weights, int64_t num_samples, bool replacement) {
  constexpr const char* kName = "multinomial";
  const OpScope scope(kName);
  if (weights.dim() == 0 || !weights.is_floating_point() || num_samples < 1) {
    fail(kName, num_samples, " samples cannot be drawn from ", weights.dtype(), " ", weights.sizes());
  }
  const Tensor rates = to(weights.detach(), kFloat64);
  check_values(kName, isfinite(rates) & (rates >= 0), {rates},
               [](const Tensors& in) { fail(kName, "a weight is ", flatten(in[0])[argmin(in[1])].item<double>()); });
  const int64_t needed = replacement ? 1 : num_samples;
  check_values(kName, sum(rates > 0, -1) >= needed, {},
               [needed](const Tensors&) { fail(kName, "a row has fewer than ", needed, " weights above 0"); });
  // The positions run a race, each for an exponential time whose rate is its weight.
  if (!replacement) return std::get<1>(topk(log(rates) - log(-log(clamp(rand_like(rates), 0x1p-60))), num_samples));
  Shape shape = rates.sizes();
  shape[shape.rank() - 1] = num_samples;
  if (rates.numel() == 0) return empty(shape, rates.options().dtype(kInt64));
  // Each draw is a place along the running totals, where a weight of 0 takes no room. Scaled, they cannot overflow.
  const Tensor totals = cumsum(rates / amax(rates, -1, true), -1);
  const Tensor places = rand(shape, totals.options()) * narrow(totals, -1, -1, 1);
  // A binary search of a range that halves, which needs none of the care of `searchsorted` for NaN or the ends.
  Tensor passed = zeros(shape, totals.options().dtype(kInt64));
  for (int64_t range = totals.size(-1); range > 1; range -= range / 2)
    passed = where(gather(slice(totals, -1, range / 2 - 1), -1, passed) <= places, passed + range / 2, passed);
  return passed;
}

// The forms that take a Generator.

void Generator::set_current_seed(uint64_t seed) const {
  drawing_from(*this, [&] { spool::manual_seed(seed); });
}

uint64_t Generator::current_seed() const { return drawing_from(*this, generator_state).seed; }

Tensor Generator::get_state() const { return drawing_from(*this, get_rng_state); }

void Generator::set_state(const Tensor& state) const {
  const OpScope scope("set_state");
  drawing_from(*this, [&] { set_rng_state(state); });
}

Generator Generator::clone() const {
  Generator copy(0);
  copy.set_state(get_state());
  return copy;
}

void Generator::load_state_dict(const StateDict& state) const {
  if (state.size() != 1 || !state.contains("state")) fail("load_state_dict", "the state is not that of a Generator");
  set_state(state.at("state"));
}

const Tensor& Tensor::uniform_(double low, double high, const Generator& generator) const {
  const GeneratorGuard guard(generator);
  return uniform_(low, high);
}

const Tensor& Tensor::normal_(double mean, double deviation, const Generator& generator) const {
  const GeneratorGuard guard(generator);
  return normal_(mean, deviation);
}

const Tensor& Tensor::bernoulli_(double p, const Generator& generator) const {
  const GeneratorGuard guard(generator);
  return bernoulli_(p);
}

Tensor rand(IntArrayRef sizes, const Generator& generator, const TensorOptions& options) {
  const GeneratorGuard guard(generator);
  return rand(sizes, options);
}

Tensor rand_like(const Tensor& x, const Generator& generator, const TensorOptions& options) {
  const GeneratorGuard guard(generator);
  return rand_like(x, options);
}

Tensor randn(IntArrayRef sizes, const Generator& generator, const TensorOptions& options) {
  const GeneratorGuard guard(generator);
  return randn(sizes, options);
}

Tensor randn_like(const Tensor& x, const Generator& generator, const TensorOptions& options) {
  const GeneratorGuard guard(generator);
  return randn_like(x, options);
}

Tensor randint(int64_t high, IntArrayRef sizes, const Generator& generator, const TensorOptions& options) {
  const GeneratorGuard guard(generator);
  return randint(high, sizes, options);
}

Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, const Generator& generator, const TensorOptions& options) {
  const GeneratorGuard guard(generator);
  return randint(low, high, sizes, options);
}

Tensor randperm(int64_t n, const Generator& generator, const TensorOptions& options) {
  const GeneratorGuard guard(generator);
  return randperm(n, options);
}

Tensor multinomial(const Tensor& weights, int64_t num_samples, bool replacement,
                   const std::optional<Generator>& generator) {
  const GeneratorGuard guard(generator);
  return multinomial(weights, num_samples, replacement);
}

}  // namespace spool
