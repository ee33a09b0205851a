#include "ops/op_record.h"

#include <cmath>

namespace spool::test {
namespace {

constexpr Range kAny{};
constexpr Range kPositive{0.2, 4};
constexpr Range kUnit{-0.9, 0.9};
constexpr Range kCondition{0, 2, kBool};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

template <class T>
T times_or_zero(T a, T b) {
  return a == T{} ? T{} : a * b;
}

}  // namespace

// The op of that name, on the record's inputs. Then the same for an op that has no public function.
#define UNARY(op) #op, [](const Tensors& in) { return op(in[0]); }
#define BINARY(op) #op, [](const Tensors& in) { return op(in[0], in[1]); }
#define REGISTERED(op) #op, [](const Tensors& in) { return call_registered(#op, in); }
#define CALL(name, ...) name, [](const Tensors& in) { return __VA_ARGS__; }
// The reference formula, of x, or of a and b.
#define OF_X(...) each1([](auto x) { return __VA_ARGS__; })
#define OF_AB(...) each2([](auto a, auto b) { return __VA_ARGS__; })

std::vector<OpRecord> elementwise_records() {
  // clang-format off
  return {
      {BINARY(add), numbers(OF_AB(a + b)), same, {kAny, kAny}},
      {BINARY(sub), numbers(OF_AB(a - b)), no_bool, {kAny, kAny}},
      {BINARY(mul), numbers(OF_AB(a * b)), same, {kAny, kAny}},
      {BINARY(div), numbers(OF_AB(a / b)), to_floating, {kAny, kPositive}},
      {CALL("add__alpha", add(in[0], in[1], 3)), numbers(OF_AB(a + 3.0 * b)),
       [](Dtype d) { return std::optional(d == kBool ? kInt64 : d); }, {kAny, kAny}},
      {CALL("sub__scalar", 0.3 - in[0]), numbers(OF_X(0.3 - x)), to_floating, {kAny}},
      {CALL("div__scalar", in[0] / 0.3), numbers(OF_X(x / 0.3)), to_floating, {kAny}},
      {UNARY(neg), numbers(OF_X(-x)), no_bool, {kAny}},
      {UNARY(reciprocal), numbers(OF_X(1.0 / x)), to_floating, {kPositive}},
      {UNARY(square), numbers(OF_X(x * x)), same, {kAny}},
      {UNARY(abs), numbers(OF_X(std::abs(x))), to_real, {kAny}},
      {UNARY(sign), reals(OF_X(x == 0 ? 0 : std::copysign(1, x))), same, {kAny}},
      {UNARY(floor), reals(OF_X(std::floor(x))), same, {kAny}},
      {UNARY(ceil), reals(OF_X(std::ceil(x))), same, {kAny}},
      {UNARY(round), reals(OF_X(std::nearbyint(x))), same, {kAny}},
      {BINARY(minimum), reals(OF_AB(std::min(a, b))), same, {kAny, kAny}},
      {BINARY(maximum), reals(OF_AB(std::max(a, b))), same, {kAny, kAny}},
      {CALL("clamp", clamp(in[0], -0.5, 1.25)), reals(OF_X(std::clamp(x, -0.5, 1.25))), to_floating, {kAny}},

      {BINARY(eq), numbers(OF_AB(a == b)), to_bool, {kAny, kAny}},
      {BINARY(ne), numbers(OF_AB(a != b)), to_bool, {kAny, kAny}},
      {BINARY(lt), reals(OF_AB(a < b)), to_bool, {kAny, kAny}},
      {BINARY(le), reals(OF_AB(a <= b)), to_bool, {kAny, kAny}},
      {BINARY(gt), reals(OF_AB(a > b)), to_bool, {kAny, kAny}},
      {BINARY(ge), reals(OF_AB(a >= b)), to_bool, {kAny, kAny}},
      {CALL("isfinite", isfinite(log(in[0]))), numbers(OF_X(std::isfinite(std::abs(std::log(x))))), to_bool, {kAny}},
      {CALL("isnan", isnan(log(in[0]))), numbers(OF_X(std::isnan(std::abs(std::log(x))))), to_bool, {kAny}},
      {CALL("isinf", isinf(log(in[0]))), numbers(OF_X(x == 0.0)), to_bool, {kAny}},
      {UNARY(logical_not), numbers(OF_X(x == 0.0)), to_bool, {kAny}},
      {BINARY(logical_and), numbers(OF_AB(a != 0.0 && b != 0.0)), to_bool, {kAny, kAny}},
      {BINARY(logical_or), numbers(OF_AB(a != 0.0 || b != 0.0)), to_bool, {kAny, kAny}},
      {CALL("where", where(in[2], in[0], in[1])), numbers(each3([](auto a, auto b, auto c) { return c != 0.0 ? a : b; })),
       same, {kAny, kAny, kCondition}},

      {UNARY(sqrt), numbers(OF_X(std::sqrt(x))), to_floating, {kPositive}},
      {UNARY(rsqrt), numbers(OF_X(1.0 / std::sqrt(x))), to_floating, {kPositive}},
      {UNARY(exp), numbers(OF_X(std::exp(x))), to_floating, {kAny}},
      {UNARY(expm1), reals(OF_X(std::expm1(x))), to_floating, {kAny}},
      {UNARY(log), numbers(OF_X(std::log(x))), to_floating, {kPositive}},
      {UNARY(log1p), reals(OF_X(std::log1p(x))), to_floating, {{-0.8, 4}}},
      {UNARY(log2), numbers(OF_X(std::log(x) / std::log(2.0))), to_floating, {kPositive}},
      {UNARY(sin), numbers(OF_X(std::sin(x))), to_floating, {{-7, 7}}},
      {UNARY(cos), numbers(OF_X(std::cos(x))), to_floating, {{-7, 7}}},
      {UNARY(tan), numbers(OF_X(std::tan(x))), to_floating, {{-1.3, 1.3}}},
      {UNARY(asin), numbers(OF_X(std::asin(x))), to_floating, {kUnit}},
      {UNARY(acos), numbers(OF_X(std::acos(x))), to_floating, {kUnit}},
      {UNARY(atan), numbers(OF_X(std::atan(x))), to_floating, {kAny}},
      {UNARY(sinh), numbers(OF_X(std::sinh(x))), to_floating, {kAny}},
      {UNARY(cosh), numbers(OF_X(std::cosh(x))), to_floating, {kAny}},
      {BINARY(atan2), reals(OF_AB(std::atan2(a, b))), to_floating, {kPositive, kAny}},
      {BINARY(hypot), reals(OF_AB(std::hypot(a, b))), to_floating, {kPositive, kAny}},
      {BINARY(pow), numbers(OF_AB(std::pow(a, b))), same, {kPositive, {0, 3}}},
      {CALL("pow__scalar", pow(in[0], 1.7)), numbers(OF_X(std::pow(x, 1.7))), to_floating, {kPositive}},
      {CALL("pow__cube", pow(in[0], 3.0)), numbers(OF_X(x * x * x)), to_floating, {kAny}},
      {CALL("pow__base", pow(1.7, in[0])), numbers(OF_X(std::pow(1.7, x))), to_floating, {kAny}},

      {UNARY(relu), reals(OF_X(std::max(x, 0.0))), same, {kAny}},
      {UNARY(tanh), numbers(OF_X(std::tanh(x))), to_floating, {kAny}},
      {UNARY(sigmoid), reals(OF_X(logistic(x))), to_floating, {kAny}},
      {UNARY(softplus), reals(OF_X(std::log1p(std::exp(x)))), to_floating, {kAny}},
      {CALL("softplus__options", softplus(in[0], 2, 3)), reals(OF_X(x > 1.5 ? x : std::log1p(std::exp(2 * x)) / 2)),
       to_floating, {kAny}},
      {REGISTERED(relu_grad), reals(OF_AB(a > 0 ? b : 0)), to_floating, {kAny, kAny}},
      {REGISTERED(tanh_grad), numbers(OF_AB(b / conjugate(std::cosh(a) * std::cosh(a)))), to_floating, {kAny, kAny}},
      {REGISTERED(sigmoid_grad), reals(OF_AB(b * logistic(a) * logistic(-a))), to_floating, {kAny, kAny}},
      {REGISTERED(softplus_grad), reals(OF_AB(b * logistic(a))), to_floating, {kAny, kAny}},
      {REGISTERED(log_softmax_grad), reals(each3([](double y, double g, double total) { return g - std::exp(y) * total; })),
       no_integers, {{-3, 0}, kAny, kAny}},
      {REGISTERED(chain), numbers(OF_AB(a * conjugate(b))), to_floating, {kAny, kAny}},
      {REGISTERED(chain_div), numbers(OF_AB(times_or_zero(a, 1.0 / conjugate(b)))), to_floating, {kAny, kPositive}},
      {REGISTERED(product_or_zero), numbers(OF_AB(a * conjugate(b))), to_floating, {kAny, kAny}},

      {UNARY(lgamma), reals(OF_X(std::lgamma(x))), to_floating, {{0.2, 9}}},
      {UNARY(digamma), reals(OF_X(slow_polygamma(0, x))), to_floating, {{0.2, 9}}},
      {CALL("polygamma", polygamma(3, in[0])), reals(OF_X(slow_polygamma(3, x))), to_floating, {{0.5, 9}}},
      {CALL("polygamma__trigamma", polygamma(1, in[0])), reals(OF_X(slow_polygamma(1, x))), to_floating, {kPositive}},
      {REGISTERED(lgamma_grad), reals(OF_AB(times_or_zero(b, slow_polygamma(0, a)))), to_floating, {kPositive, kAny}},
      {BINARY(digamma_grad), reals(OF_AB(times_or_zero(b, slow_polygamma(1, a)))), to_floating, {kPositive, kAny}},
      {CALL("polygamma_grad", polygamma_grad(1, in[0], in[1])), reals(OF_AB(times_or_zero(b, slow_polygamma(2, a)))),
       to_floating, {{0.5, 9}, kAny}},

      {CALL("lerp", lerp(in[0], in[1], in[2])), numbers(each3([](auto a, auto b, auto w) { return a + w * (b - a); })),
       no_integers, {kAny, kAny, {-0.5, 1.5}}},
      {CALL("lerp__scalar", lerp(in[0], in[1], 0.3)), numbers(OF_AB(a + 0.3 * (b - a))), to_floating, {kAny, kAny}},

      {UNARY(conj), numbers(OF_X(conjugate(x))), same, {kAny}},
      {CALL("complex_part", real(in[0])), numbers(OF_X(std::real(x))), to_real, {kAny}},
      {CALL("complex_part__imag", imag(in[0])), numbers(OF_X(std::imag(x))),
       [](Dtype d) { return detail::is_complex(d) ? to_real(d) : std::nullopt; }, {kAny}},
      {CALL("complex", imag(complex(in[0], in[1]) * complex(in[1], in[1]))), reals(OF_AB(a * b + b * b)),
       [](Dtype d) { return d == kFloat32 || d == kFloat64 ? same(d) : std::nullopt; }, {kAny, kAny}},
      {CALL("copy", clone(in[0])), numbers(OF_X(x)), same, {kAny}},
      {CALL("transfer", call_registered("transfer", in, {static_cast<int64_t>(in[0].dtype()), 0, -1}).to(in[0].device())),
       numbers(OF_X(x)), same, {kAny}},
      {CALL("copy__cast", to(in[0], kFloat64)), numbers(OF_X(std::real(x))),
       [](Dtype) { return std::optional(kFloat64); }, {kAny}},
  };
  // clang-format on
}

}  // namespace spool::test
