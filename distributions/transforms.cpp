#include <spool/distributions/family.h>
#include <spool/distributions/transforms.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

#include <cmath>
#include <numbers>

namespace spool::detail {

/// The formulas of a transform. What they share is in `call`: dtypes, shapes and the ends of an interval.
struct Bijection {
  struct Setting {
    const char* name;
    Dtype stored;  // that the argument came in
    IntervalEnd low, high;

    void check(const Tensor& values, const Tensor& holds, const char* requirement, const char* label = "y") const {
      require(name, label, values, holds, requirement);
    }
  };
  using Formula = Tensor (*)(const Setting& s, const Tensor& x);

  const char* name;
  int64_t event_axes = 0;
  int64_t last_diagonal = 0;  // of the triangle that a packed x fills
  Formula forward;
  Formula inverse;
  Formula log_det;

  Tensor call(Formula Bijection::*formula, const distributions::Transform& transform, const Tensor& argument) const;
};

namespace bijections {
namespace {

using Setting = const Bijection::Setting&;

Tensor diagonal_of(const Tensor& x) { return diagonal(x, 0, -2, -1); }

/// n, n - 1, ..., 1, for the n elements along the last axis.
Tensor countdown(const Tensor& x) { return arange(x.size(-1), 0, -1, x.options()); }

/// The lower triangular matrices, up to that diagonal, whose rows `x` holds one after another.
Tensor unpacked(const char* name, const Tensor& x, int64_t last_diagonal) {
  const int64_t count = x.size(-1);
  const auto rows = static_cast<int64_t>(std::sqrt(2 * static_cast<double>(count)));
  const int64_t side = rows - last_diagonal;
  if (rows * (rows + 1) / 2 != count || side == 0) {
    fail(name, "the last axis of shape ", x.sizes(), " does not have D (D ", last_diagonal == 0 ? "+" : "-",
         " 1) / 2 elements for any D from 1 up");
  }
  std::vector<int64_t> places(side * side, count);
  for (int64_t i = 0, next = 0; i < side; ++i) {
    for (int64_t j = 0; j <= i + last_diagonal; ++j) places[i * side + j] = next++;
  }
  return unflatten(index_select(constant_pad_nd(x, {0, 1}), -1, tensor(places, x.device())), -1, {side, side});
}

Tensor packed(const Tensor& x, int64_t last_diagonal) {
  const int64_t side = x.size(-1);
  const Tensor places = tril_indices(side, side, last_diagonal, x.device());
  return index_select(flatten(x, -2), -1, places[0] * side + places[1]);
}

void check_positive(Setting s, const Tensor& y) { s.check(y, (y > 0) & isfinite(y), "positive and finite"); }

Tensor log_sigmoid_slope(const Tensor& x) { return log_sigmoid(x) + log_sigmoid(-x); }

template <class Finite, class Infinite>
Tensor by_end(const IntervalEnd& end, const Finite& if_finite, const Infinite& if_infinite) {
  if (end.number) return std::isfinite(*end.number) ? if_finite() : if_infinite();
  return where(isfinite(end.values), if_finite(), if_infinite());
}

/// `both(low, high)` where the two ends are finite, `one(end, the way inwards from it)` where one is, and else
/// `neither`.
template <class Both, class One>
Tensor by_ends(Setting s, const Both& both, const One& one, const Tensor& neither) {
  const auto with_low = [&] {
    return by_end(
        s.high, [&] { return both(s.low.values, s.high.values); }, [&] { return one(s.low.values, 1); });
  };
  const auto without_low = [&] {
    return by_end(
        s.high, [&] { return one(s.high.values, -1); }, [&] { return clone(neither); });
  };
  return by_end(s.low, with_low, without_low);
}

Tensor interval_forward(Setting s, const Tensor& x) {
  const auto both = [&](const Tensor& low, const Tensor& high) {
    // From the nearer end, so that the gap to it keeps its digits.
    const Tensor is_low = x < 0;
    const Tensor gap = (high - low) * sigmoid(where(is_low, x, -x));
    return where(is_low, low + gap, high - gap);
  };
  return by_ends(
      s, both, [&](const Tensor& end, int way) { return end + way * exp(x); }, x);
}

Tensor interval_inverse(Setting s, const Tensor& y) {
  s.check(y, (y > s.low.values) & (y < s.high.values), "above low and below high");
  return by_ends(
      s, [&](const Tensor& low, const Tensor& high) { return log(y - low) - log(high - y); },
      [&](const Tensor& end, int way) { return log(way * (y - end)); }, y);
}

Tensor interval_log_det(Setting s, const Tensor& x) {
  return by_ends(
      s, [&](const Tensor& low, const Tensor& high) { return log(high - low) + log_sigmoid_slope(x); },
      [&](const Tensor& /*end*/, int /*way*/) { return clone(x); }, zeros_like(x));
}

void check_ends(Setting s) {
  const Tensor& low = s.low.values;
  const Tensor& high = s.high.values;
  s.check(high, high > low, "above low", "high");
  const Tensor width = high - low;
  s.check(width, isfinite(width) | isinf(low) | isinf(high), "finite between finite ends", "high - low");
}

Tensor factor_forward(Setting /*s*/, const Tensor& x) { return tril(x, -1) + diag_embed(exp(diagonal_of(x))); }
Tensor with_log_diagonal(const Tensor& y) { return tril(y, -1) + diag_embed(log(diagonal_of(y))); }

void check_factor(Setting s, const Tensor& y) {
  s.check(y, isfinite(y) & (triu(y, 1) == 0), "finite and lower triangular");
  s.check(diagonal_of(y), diagonal_of(y) > 0, "positive", "the diagonal of y");
}

Tensor log_cosh(const Tensor& x) { return logaddexp(x, -x) - std::numbers::ln2; }

Tensor correlation_inverse(Setting s, const Tensor& y) {
  check_factor(s, y);
  // The length of what lies to the right of each element. A sum of squares would underflow.
  const Tensor below = tril(y, -1);
  Tensors rests(y.size(-1));
  Tensor length = diagonal_of(y);
  for (int64_t j = y.size(-1) - 1; j >= 0; --j) {
    rests[j] = length;
    length = hypot(length, select(below, -1, j));
  }
  s.check(length, abs(length - 1) <= slack_of_one(s.stored), "1", "the length of a row of y");
  return asinh(below / stack(rests, -1));
}

constexpr Bijection kExp{
    .name = "ExpTransform",
    .forward = [](Setting, const Tensor& x) { return exp(x); },
    .inverse =
        [](Setting s, const Tensor& y) {
          check_positive(s, y);
          return log(y);
        },
    .log_det = [](Setting, const Tensor& x) { return clone(x); },
};

constexpr Bijection kSoftplus{
    .name = "SoftplusTransform",
    .forward = [](Setting, const Tensor& x) { return softplus(x); },
    .inverse =
        [](Setting s, const Tensor& y) {
          check_positive(s, y);
          return y + log1mexp(-y);
        },
    .log_det = [](Setting, const Tensor& x) { return log_sigmoid(x); },
};

constexpr Bijection kSigmoid{
    .name = "SigmoidTransform",
    .forward = [](Setting, const Tensor& x) { return sigmoid(x); },
    .inverse =
        [](Setting s, const Tensor& y) {
          s.check(y, (y > 0) & (y < 1), "in (0, 1)");
          return logit(y);
        },
    .log_det = [](Setting, const Tensor& x) { return log_sigmoid_slope(x); },
};

constexpr Bijection kInterval{
    .name = "IntervalTransform",
    .forward = interval_forward,
    .inverse = interval_inverse,
    .log_det = interval_log_det,
};

constexpr Bijection kOrdered{
    .name = "OrderedTransform",
    .event_axes = 1,
    .forward =
        [](Setting, const Tensor& x) {
          return cumsum(cat({slice(x, -1, 0, 1), exp(slice(x, -1, 1))}, -1), -1);
        },
    .inverse =
        [](Setting s, const Tensor& y) {
          const Tensor steps = slice(y, -1, 1) - slice(y, -1, 0, -1);
          s.check(y, isfinite(y), "finite");
          s.check(steps, steps > 0, "positive", "each step of y");
          return cat({slice(y, -1, 0, 1), log(steps)}, -1);
        },
    .log_det = [](Setting, const Tensor& x) { return sum(slice(x, -1, 1), -1); },
};

// Each element breaks a share off what is left of a stick. That is a product of the other shares, and not 1 less a sum,
// so it keeps its digits. Both Jacobians below are triangular, and a factor counts once for each element that it
// scales.
constexpr Bijection kStickBreaking{
    .name = "StickBreakingTransform",
    .event_axes = 1,
    .forward =
        [](Setting, const Tensor& x) {
          const Tensor logits = x - log(countdown(x));
          return constant_pad_nd(sigmoid(logits), {0, 1}, 1) *
                 constant_pad_nd(cumprod(sigmoid(-logits), -1), {1, 0}, 1);
        },
    .inverse =
        [](Setting s, const Tensor& y) {
          check_positive(s, y);
          const Tensor total = sum(y, -1);
          s.check(total, abs(total - 1) <= slack_of_one(s.stored), "1", "the sum of y");
          const Tensor rests = cumsum(slice(y, -1, 1), -1, {.reverse = true});
          return log(slice(y, -1, 0, -1)) - log(rests) + log(countdown(rests));
        },
    .log_det =
        [](Setting, const Tensor& x) {
          const Tensor counts = countdown(x);
          const Tensor logits = x - log(counts);
          return sum(log_sigmoid(logits) + counts * log_sigmoid(-logits), -1);
        },
};

// The same along each row, for squares: tanh(x)^2 is the share, and 1 / cosh(x)^2 is what it leaves.
constexpr Bijection kCorrCholesky{
    .name = "CorrCholeskyTransform",
    .event_axes = 2,
    .last_diagonal = -1,
    .forward =
        [](Setting, const Tensor& x) {
          return (tanh(x) + eye(x.size(-1), x.options())) * exp(-cumsum(log_cosh(x), -1, {.exclusive = true}));
        },
    .inverse = correlation_inverse,
    .log_det =
        [](Setting, const Tensor& x) {
          const Tensor counts = countdown(x);
          return sum(tril(unsqueeze(counts, 1) - counts - 1, -1) * log_cosh(x), {-2, -1});
        },
};

constexpr Bijection kLowerCholesky{
    .name = "LowerCholeskyTransform",
    .event_axes = 2,
    .forward = factor_forward,
    .inverse =
        [](Setting s, const Tensor& y) {
          check_factor(s, y);
          return with_log_diagonal(y);
        },
    .log_det = [](Setting, const Tensor& x) { return sum(diagonal_of(x), -1); },
};

constexpr Bijection kPositiveDefinite{
    .name = "PositiveDefiniteTransform",
    .event_axes = 2,
    .forward =
        [](Setting s, const Tensor& x) {
          const Tensor factor = factor_forward(s, x);
          return matmul(factor, mT(factor));
        },
    .inverse =
        [](Setting s, const Tensor& y) {
          s.check(y, is_symmetric(y), "finite and symmetric");
          return with_log_diagonal(linalg_cholesky(0.5 * y + 0.5 * mT(y)));
        },
    // From L to L L', the determinant is 2^D times the product of L[i][i]^(D - i).
    .log_det = [](Setting,
                  const Tensor& x) { return sum((countdown(x) + 1) * diagonal_of(x) + std::numbers::ln2, -1); },
};

void check_argument(const char* name, const Tensor& x, int64_t event_axes, bool may_be_empty) {
  if (x.dim() < event_axes || (event_axes > 0 && x.size(-1) == 0 && !may_be_empty) ||
      (event_axes == 2 && x.size(-1) != x.size(-2))) {
    fail(name, "shape ", x.sizes(), " does not end in ", event_axes == 1 ? "a vector" : "a square matrix",
         may_be_empty ? "" : " with elements");
  }
}

}  // namespace
}  // namespace bijections

Tensor Bijection::call(Formula Bijection::*formula, const distributions::Transform& transform,
                       const Tensor& argument) const {
  const OpScope scope(name);
  Setting s{name, argument.impl(name).view.dtype, transform.ends_[0], transform.ends_[1]};
  std::vector<Input> tensors{argument};
  for (const IntervalEnd& end : transform.ends_) {
    if (end.values.defined() && !end.number) tensors.emplace_back(end.values);
  }
  Dtype dtype = result_dtype(tensors);
  if (is_complex(dtype)) fail(name, "dtype ", dtype, " is not supported");
  if (!is_floating(dtype)) dtype = get_default_dtype();
  // Rounding builds up along an axis, and could take a result off its constraint.
  const Dtype working = event_axes > 0 ? kFloat64 : compute_dtype(dtype);
  if (s.low.values.defined()) {
    for (IntervalEnd* end : {&s.low, &s.high}) {
      if (end->number && std::isfinite(*end->number) && std::abs(*end->number) > limits_of(dtype).most)
        fail(name, "the end ", *end->number, " is beyond the range of ", dtype);
      end->values = to(to(end->values, dtype), working);  // rounded as the values that meet it are
    }
    if (tensors.size() > 1 || dtype != kFloat64) bijections::check_ends(s);
  }

  const bool is_inverse = formula == &Bijection::inverse;
  const bool unpacks = transform.is_packed_ && !is_inverse;
  bijections::check_argument(name, argument, unpacks ? 1 : event_axes, !is_inverse && (unpacks || event_axes == 1));
  const Tensor x = to(argument, working);
  const Tensor result = (this->*formula)(s, unpacks ? bijections::unpacked(name, x, last_diagonal) : x);
  return to(transform.is_packed_ && is_inverse ? bijections::packed(result, last_diagonal) : result, dtype);
}

}  // namespace spool::detail

namespace spool::distributions {

using detail::Bijection;
namespace bijections = detail::bijections;

Transform::Transform(const Bijection& bijection, const TensorOrScalar& low, const TensorOrScalar& high)
    : bijection_(&bijection) {
  const detail::OpScope scope(name());
  const auto end_of = [&](const TensorOrScalar& end) -> detail::IntervalEnd {
    const Tensor values = end.is_number() ? full({}, end.number(), kFloat64) : end.tensor();
    if (detail::is_complex(values.impl(name()).view.dtype))
      detail::fail(name(), "dtype ", values.dtype(), " is not supported");
    return {values, end.is_number() ? std::optional(end.number().to<double>()) : std::nullopt};
  };
  ends_ = {end_of(low), end_of(high)};
  bijections::check_ends({name(), kFloat64, ends_[0], ends_[1]});
}

const char* Transform::name() const { return bijection_->name; }
Tensor Transform::operator()(const Tensor& x) const { return bijection_->call(&Bijection::forward, *this, x); }
Tensor Transform::inv(const Tensor& y) const { return bijection_->call(&Bijection::inverse, *this, y); }
Tensor Transform::log_abs_det_jacobian(const Tensor& x) const {
  return bijection_->call(&Bijection::log_det, *this, x);
}

ExpTransform::ExpTransform() : Transform(bijections::kExp) {}
SoftplusTransform::SoftplusTransform() : Transform(bijections::kSoftplus) {}
SigmoidTransform::SigmoidTransform() : Transform(bijections::kSigmoid) {}
IntervalTransform::IntervalTransform(const TensorOrScalar& low, const TensorOrScalar& high)
    : Transform(bijections::kInterval, low, high) {}
OrderedTransform::OrderedTransform() : Transform(bijections::kOrdered) {}
StickBreakingTransform::StickBreakingTransform() : Transform(bijections::kStickBreaking) {}
LowerCholeskyTransform::LowerCholeskyTransform(bool is_packed) : Transform(bijections::kLowerCholesky, is_packed) {}
PositiveDefiniteTransform::PositiveDefiniteTransform(bool is_packed)
    : Transform(bijections::kPositiveDefinite, is_packed) {}
CorrCholeskyTransform::CorrCholeskyTransform() : Transform(bijections::kCorrCholesky, true) {}

}  // namespace spool::distributions
