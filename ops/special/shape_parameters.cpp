// These ops take float64 alone, so that their gradient functions work in it too. A derivative by a shape is the same
// op with a higher order among its attributes; see KernelId.
#include <spool/core/grad_mode.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

#include <numbers>

namespace spool {

using namespace detail;

namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

extern const Op kZeta, kLogRising, kIgamma, kBetainc;

/// To the precision of `dtype`.
Tail attributes_for(Dtype dtype, bool is_upper = false) {
  return {{0, 0}, is_upper, dtype == kFloat64 ? 0x1p-53 : 0x1p-31};
}

int64_t order_of(const Context& e) { return e.as<Tail>().orders[0] + e.as<Tail>().orders[1]; }

void check_order(const Context& e) {
  if (order_of(e) == 2) fail(e.op().name, "a third derivative is not supported after two by a shape");
}

/// The attributes for one more derivative by that shape.
Tail raised(const Context& e, size_t shape) {
  check_order(e);
  auto tail = e.as<Tail>();
  ++tail.orders[shape];
  return tail;
}

Tensor signed_by_tail(const Context& e, const Tensor& x) { return e.as<Tail>().is_upper ? -x : x; }

constexpr Op kZeta{
    .name = "zeta",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kZeta,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor& s = e.input(0);
      const Tensor& q = e.input(1);
      const auto by_q = [&] {  // -s zeta(s + 1, q), and its derivatives by s
        auto lower = e.as<Tail>();
        Tensor slope = product_or_zero(call_op(kZeta, {s + 1, q}, lower), where(s >= 1, s, kNan));
        if (const int64_t order = lower.orders[0]--; order > 0)
          slope = slope + order * call_op(kZeta, {s + 1, q}, lower);
        return steep_chain(g, -slope);
      };
      return {e.needs(0) ? steep_chain(g, call_op(kZeta, {s, q}, raised(e, 0))) : Tensor(), if_needed(e, 1, by_q)};
    },
};

/// polygamma(order - 1, x + n) - polygamma(order - 1, x), where order 0 is lgamma.
Tensor rising_derivative(int64_t order, const Tensor& x, const Tensor& n) {
  return order <= 2 ? call_op(kLogRising, {x, n}, Tail{{order, 0}, false, 0})
                    : polygamma(order - 1, x + n) - polygamma(order - 1, x);
}

constexpr Op kLogRising{
    .name = "log_rising_factorial",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kLogRising,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {
          e.needs(0) ? steep_chain(g, rising_derivative(e.as<Tail>().orders[0] + 1, e.input(0), e.input(1))) : Tensor(),
          e.needs(1) ? steep_chain(g, polygamma(e.as<Tail>().orders[0], e.input(0) + e.input(1))) : Tensor()};
    },
};

// The slopes of the log densities by their shapes.
Tensor gamma_score(const Tensor& a, const Tensor& x) { return log(x) - digamma(a); }
Tensor beta_score(size_t shape, const Tensor& a, const Tensor& b, const Tensor& x) {
  return shape == 0 ? log(x) + rising_derivative(1, a, b) : log1p(-x) + rising_derivative(1, b, a);
}

constexpr Op kGammaLogDensity{
    .name = "gamma_log_density",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kGammaLogDensity,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {e.needs(0) ? steep_chain(g, gamma_score(e.input(0), e.input(1))) : Tensor(),
              e.needs(1) ? steep_chain(g, chain_div(e.input(0) - 1, e.input(1)) - 1) : Tensor()};
    },
};

constexpr Op kBetaLogDensity{
    .name = "beta_log_density",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kBetaLogDensity,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor& a = e.input(0);
      const Tensor& b = e.input(1);
      const Tensor& x = e.input(2);
      const auto by_shape = [&](size_t shape) {
        return e.needs(shape) ? steep_chain(g, beta_score(shape, a, b, x)) : Tensor();
      };
      return {by_shape(0), by_shape(1),
              e.needs(2) ? steep_chain(g, chain_div(a - 1, x) - chain_div(b - 1, 1 - x)) : Tensor()};
    },
};

// At an end of its support a density may be zero and still have a slope, which its logarithm hides. So where it will
// be differentiated again, it is a power there.

Tensor gamma_density(const Context& e, const Tensor& a, const Tensor& x) {
  Tensor density = exp(call_op(kGammaLogDensity, {a, x}, Tail{{}, false, e.as<Tail>().tolerance}));
  if (!GradMode::is_enabled()) return density;
  const Tensor is_end = (x == 0) & (a > 0);
  return where(is_end, product_or_zero(pow(x, a - 1), exp(-x - lgamma(a))), where(isinf(a), density.detach(), density));
}

Tensor beta_density(const Context& e, const Tensor& a, const Tensor& b, const Tensor& x) {
  Tensor density = exp(call_op(kBetaLogDensity, {a, b, x}, Tail{{}, false, e.as<Tail>().tolerance}));
  if (!GradMode::is_enabled()) return density;
  const Tensor is_end = ((x == 0) | (x == 1)) & (a > 0) & (b > 0);
  return where(is_end, product_or_zero(pow(x, a - 1) * pow(1 - x, b - 1), exp(-lbeta(a, b))), density);
}

constexpr Op kIgamma{
    .name = "igamma",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kIgamma,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor& a = e.input(0);
      const Tensor& x = e.input(1);
      const auto by_x = [&] {
        check_order(e);
        const Tensor density = gamma_density(e, a, x);
        return steep_chain(g, signed_by_tail(e, order_of(e) == 0 ? density : chain(density, gamma_score(a, x))));
      };
      return {e.needs(0) ? steep_chain(g, call_op(kIgamma, {a, x}, raised(e, 0))) : Tensor(), if_needed(e, 1, by_x)};
    },
};

constexpr Op kBetainc{
    .name = "betainc",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kBetainc,
    .saves = Saves::kInputs,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor& a = e.input(0);
      const Tensor& b = e.input(1);
      const Tensor& x = e.input(2);
      const auto by_shape = [&](size_t shape) {
        return e.needs(shape) ? steep_chain(g, call_op(kBetainc, {a, b, x}, raised(e, shape))) : Tensor();
      };
      const auto by_x = [&] {
        check_order(e);
        const Tensor density = beta_density(e, a, b, x);
        return steep_chain(
            g, signed_by_tail(
                   e, order_of(e) == 0 ? density : chain(density, beta_score(e.as<Tail>().orders[1], a, b, x))));
      };
      return {by_shape(0), by_shape(1), if_needed(e, 2, by_x)};
    },
};

// An inverse moves so as to keep its tail where it is.

/// 1 / density, in a form whose own slope stays in range where x is tiny.
Tensor inverse_gamma_density(const Context& e, const Tensor& a, const Tensor& x) {
  return where(x == 0, 1 / gamma_density(e, a, x), exp(-gamma_log_density(a, x)));
}

constexpr Op kIgammaInverse{
    .name = "igammainv",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kIgammaInverse,
    .saves = Saves::kInputsAndOutput,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor x = e.output();
      const Tensor by_p = signed_by_tail(e, inverse_gamma_density(e, e.input(0), x));
      return {e.needs(0) ? steep_chain(g, -chain(call_op(kIgamma, {e.input(0), x}, raised(e, 0)), by_p)) : Tensor(),
              e.needs(1) ? steep_chain(g, by_p) : Tensor()};
    },
};

constexpr Op kBetaincInverse{
    .name = "betaincinv",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kBetaincInverse,
    .saves = Saves::kInputsAndOutput,
    .is_steep = true,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor x = e.output();
      const Tensor density = signed_by_tail(e, beta_density(e, e.input(0), e.input(1), x));
      const auto by_shape = [&](size_t shape) {
        return e.needs(shape)
                   ? steep_chain(g,
                                 -chain_div(call_op(kBetainc, {e.input(0), e.input(1), x}, raised(e, shape)), density))
                   : Tensor();
      };
      return {by_shape(0), by_shape(1), e.needs(2) ? steep_chain_div(g, density) : Tensor()};
    },
};

Tensor call_in_double(const char* name, const Op& op, std::initializer_list<TensorOrScalar> inputs,
                      bool is_upper = false) {
  return in_double(name, inputs, [&](const Tensors& wide, Dtype dtype) {
    return call_op({op, std::vector<Input>(wide.begin(), wide.end()), attributes_for(dtype, is_upper)});
  });
}

}  // namespace

namespace detail {

OpList shape_ops() {
  return {&kZeta,          &kLogRising,      &kIgamma,          &kBetainc,
          &kIgammaInverse, &kBetaincInverse, &kGammaLogDensity, &kBetaLogDensity};
}

Tensor gamma_log_density(const Tensor& a, const Tensor& x) { return call_op(kGammaLogDensity, {a, x}); }
Tensor beta_log_density(const Tensor& a, const Tensor& b, const Tensor& x) {
  return call_op(kBetaLogDensity, {a, b, x});
}

Tensor beta_tail_inverse(const Tensor& a, const Tensor& b, const Tensor& p, bool is_upper) {
  return call_op(kBetaincInverse, {a, b, p}, attributes_for(kFloat64, is_upper));
}

Tensor log_gamma_quantile_grad(const Tensor& a, const Tensor& log_x, const Tensor& g, Dtype dtype) {
  static constexpr Op kFused = elementwise_op("gamma_draw_grad", KernelId::kLogGammaDrawGrad, elementwise);
  if (!GradMode::is_enabled()) return call_op(kFused, {a, log_x, g}, attributes_for(dtype));
  // The same in ops, which can be differentiated again.
  // Below this, igamma is x^a / Gamma(a + 1), so the slope is a straight line in log x, and goes on where x underflows.
  const Tensor log_held = clamp(log_x, -45);
  const Tensor x = exp(log_held);
  Tail by_shape = attributes_for(dtype);
  by_shape.orders[0] = 1;
  return chain(g,
               (log_held - log_x) / a - call_op(kIgamma, {a, x}, by_shape) / exp(gamma_log_density(a, x) + log_held));
}

}  // namespace detail

Tensor zeta(const TensorOrScalar& s, const TensorOrScalar& q) { return call_in_double("zeta", kZeta, {s, q}); }

Tensor log_rising_factorial(const TensorOrScalar& x, const TensorOrScalar& n) {
  return call_in_double(kLogRising.name, kLogRising, {x, n});
}

Tensor lbeta(const TensorOrScalar& a, const TensorOrScalar& b) {
  return in_double("lbeta", {a, b}, [](const Tensors& in, Dtype) {
    const Tensor is_ordered = abs(in[0]) <= abs(in[1]);
    const Tensor least = where(is_ordered, in[0], in[1]);
    return where(least == kInfinity, -kInfinity,
                 lgamma(least) - log_rising_factorial(where(is_ordered, in[1], in[0]), least));
  });
}

Tensor mvlgamma(const Tensor& x, int64_t p) {
  const OpScope scope("mvlgamma");
  if (p < 1 || p > 65536) fail("mvlgamma", "the dimension ", p, " is not from 1 to 65536");
  const Tensor wide = widened(x.is_floating_point() || x.is_complex() ? x : to(x, get_default_dtype()));
  const auto half_span = static_cast<double>(p - 1) / 2;
  const Tensor inside =
      wide * where(wide >= half_span, ones({}, wide.dtype()), kNan);  // so that the gradient is NaN too
  Tensor total = lgamma(inside) + half_span * static_cast<double>(p) / 2 * std::log(std::numbers::pi);
  for (int64_t j = 1; j < p; ++j) total = total + lgamma(inside - static_cast<double>(j) / 2);
  return x.is_floating_point() ? to(total, x.dtype()) : total;
}

Tensor igamma(const TensorOrScalar& a, const TensorOrScalar& x) { return call_in_double("igamma", kIgamma, {a, x}); }
Tensor igammac(const TensorOrScalar& a, const TensorOrScalar& x) {
  return call_in_double("igammac", kIgamma, {a, x}, true);
}
Tensor igammainv(const TensorOrScalar& a, const TensorOrScalar& p) {
  return call_in_double("igammainv", kIgammaInverse, {a, p});
}
Tensor igammacinv(const TensorOrScalar& a, const TensorOrScalar& p) {
  return call_in_double("igammacinv", kIgammaInverse, {a, p}, true);
}

Tensor betainc(const TensorOrScalar& a, const TensorOrScalar& b, const TensorOrScalar& x) {
  return call_in_double("betainc", kBetainc, {a, b, x});
}
Tensor betaincc(const TensorOrScalar& a, const TensorOrScalar& b, const TensorOrScalar& x) {
  return call_in_double("betaincc", kBetainc, {a, b, x}, true);
}
Tensor betaincinv(const TensorOrScalar& a, const TensorOrScalar& b, const TensorOrScalar& p) {
  return in_double("betaincinv", {a, b, p}, [](const Tensors& in, Dtype dtype) {
    // Near 1 it solves for 1 - x, whose digits the gradient needs.
    const Tensor is_high = (in[2] > 0.5) & (in[2] > betainc(in[0].detach(), in[1].detach(), 0.5));
    const Tensor x = call_op(
        kBetaincInverse, {where(is_high, in[1], in[0]), where(is_high, in[0], in[1]), where(is_high, 1 - in[2], in[2])},
        attributes_for(dtype));
    return where(is_high, 1 - x, x);
  });
}

}  // namespace spool
