// The transforms to constrained values. Each log-determinant is held to that of the Jacobian itself.
#include <spool/autograd/gtest.h>
#include <spool/distributions/transforms.h>

#include "support/check.h"

#include <cmath>

namespace spool::test {
namespace {

using namespace distributions;

/// The elements of a matrix up to that diagonal, row by row.
Tensor triangle_of(const Tensor& y, int64_t diagonal) {
  const Tensor places = tril_indices(y.size(0), y.size(0), diagonal);
  return y.index({places[0], places[1]});
}

struct Constraint {
  const char* name;
  Transform (*make)();
  Tensor (*free_part)(const Tensor& y) = [](const Tensor& y) { return y; };

  friend std::ostream& operator<<(std::ostream& out, const Constraint& each) { return out << each.name; }
};

/// All of them take six numbers.
std::vector<Constraint> constraints() {
  const auto lower = [](const Tensor& y) { return triangle_of(y, 0); };
  return {
      {"Exp", []() -> Transform { return ExpTransform(); }},
      {"Softplus", []() -> Transform { return SoftplusTransform(); }},
      {"Sigmoid", []() -> Transform { return SigmoidTransform(); }},
      {"Interval", []() -> Transform { return IntervalTransform(-2, 5); }},
      {"Above", []() -> Transform { return IntervalTransform(3, kInf); }},
      {"Below", []() -> Transform { return IntervalTransform(-kInf, 3); }},
      {"Mixed",
       []() -> Transform {
         return IntervalTransform(vec({0, -kInf, 1, -kInf, -3, 2}, kFloat32), vec({1, 2, kInf, kInf, -1, 4}, kFloat32));
       }},
      {"Ordered", []() -> Transform { return OrderedTransform(); }},
      {"Simplex", []() -> Transform { return StickBreakingTransform(); },
       [](const Tensor& y) { return slice(y, 0, 0, -1); }},
      {"Factor", []() -> Transform { return LowerCholeskyTransform::packed(); }, lower},
      {"Covariance", []() -> Transform { return PositiveDefiniteTransform::packed(); }, lower},
      {"Correlation", []() -> Transform { return CorrCholeskyTransform(); },
       [](const Tensor& y) { return triangle_of(y, -1); }},
  };
}

class Constraints : public ::testing::TestWithParam<Constraint> {
 protected:
  const Transform transform = GetParam().make();
  const Tensor x = vec({0.3, -0.5, 1.2, 0, -0.9, 0.7}).cpu();
};

TEST_P(Constraints, HasTheDeterminantOfItsJacobian) {
  const Tensor slopes = jacobian([&](const Tensor& at) { return GetParam().free_part(transform(at)); }, x);
  EXPECT_TRUE(is_near(sum(transform.log_abs_det_jacobian(x, transform(x))), std::get<1>(slogdet(slopes)), 1e-14));
}

TEST_P(Constraints, IsUndoneByItsInverseInABatch) {
  const Tensor batch = reshape(stack({x, -x, 2 * x, x + 1}), {2, 2, 6});
  EXPECT_TRUE(is_near(transform(batch)[0][1], transform(-x), 1e-15));
  EXPECT_TRUE(is_near(transform.log_abs_det_jacobian(batch)[0][1], transform.log_abs_det_jacobian(-x), 1e-15));
  EXPECT_TRUE(is_near(transform.inv(transform(batch)), batch, 1e-13));
  const Tensor narrow = transform.inv(transform(x.to(kFloat32)));
  EXPECT_EQ(narrow.dtype(), kFloat32);
  EXPECT_TRUE(is_near(narrow, x, 1e-5));
  EXPECT_EQ(transform.inv(transform(zeros({0, 6}))).sizes(), (Shape{0, 6}));
}

TEST_P(Constraints, HasTwoDerivativesAlsoInAGraphAndUnderVmap) {
  const auto all = [&](const Tensors& in) -> Tensors {
    const Tensor y = transform(in[0]);
    return {y, transform.log_abs_det_jacobian(in[0]), transform.inv(y)};
  };
  EXPECT_GRADCHECK(all, {x}, {.order = 2, .under_record = true, .under_vmap = true});
}

TEST_P(Constraints, StaysFiniteFarOut) {
  for (const double size : {40.0, -40.0, 700.0, -700.0}) {
    const Tensor far = leaf(size * vec({1, -1, -1, 1, 1, -1}).cpu());
    const Tensor log_det = transform.log_abs_det_jacobian(far);
    EXPECT_TRUE(all(isfinite(log_det)).item<bool>()) << size;
    EXPECT_TRUE(all(isfinite(gradient(log_det, far))).item<bool>()) << size;
    if (std::abs(size) > 40 && std::string(GetParam().name) == "Covariance") continue;  // exp(1400) is out of range
    EXPECT_TRUE(all(isfinite(transform(far))).item<bool>()) << size;
    EXPECT_TRUE(all(isfinite(gradient(transform(far), far))).item<bool>()) << size;
  }
}

INSTANTIATE_TEST_SUITE_P(All, Constraints, ::testing::ValuesIn(constraints()), ::testing::PrintToStringParamName());

TEST(ConstraintValues, FollowTheirDefinitions) {
  const double ln2 = std::log(2);
  EXPECT_TRUE(has_values(OrderedTransform()(vec({-1, 0, ln2})), {-1, 0, 2}, 1e-15));
  EXPECT_TRUE(has_values(StickBreakingTransform()(vec({0, 0, 0})), {0.25, 0.25, 0.25, 0.25}, 1e-15));
  EXPECT_TRUE(has_values(StickBreakingTransform()(vec({ln2, -ln2})), {0.5, 1.0 / 6, 1.0 / 3}, 1e-15));
  EXPECT_TRUE(has_values(IntervalTransform(vec({1, 1, -kInf, -kInf}), vec({4, kInf, 4, kInf}))(vec({ln2})),
                         {3, 3, 2, ln2}, 1e-15));
  // tanh(log 2) is 0.6.
  EXPECT_TRUE(
      has_values(CorrCholeskyTransform()(vec({ln2, -ln2, ln2})), {1, 0, 0, 0.6, 0.8, 0, -0.6, 0.48, 0.64}, 1e-15));

  const Tensor square = reshape(vec({ln2, 9, 3, 0}), {2, 2});
  EXPECT_TRUE(has_values(LowerCholeskyTransform()(square), {2, 0, 3, 1}, 1e-15));
  EXPECT_TRUE(has_values(LowerCholeskyTransform().log_abs_det_jacobian(square), {ln2}));
  EXPECT_TRUE(has_values(PositiveDefiniteTransform()(square), {4, 6, 6, 10}, 1e-15));
  EXPECT_TRUE(is_near(PositiveDefiniteTransform().inv(PositiveDefiniteTransform()(square)), tril(square), 1e-15));
}

TEST(ConstraintValues, TakeNoNumbersWhereNothingIsFree) {
  for (const Transform& transform : std::vector<Transform>{StickBreakingTransform(), CorrCholeskyTransform()}) {
    EXPECT_TRUE(has_values(transform(zeros({0})), {1}));
    EXPECT_EQ(transform.log_abs_det_jacobian(zeros({0})).item<double>(), 0);
    EXPECT_EQ(transform.inv(transform(zeros({0}))).sizes(), Shape{0});
  }
}

TEST(ConstraintValues, KeepTheirDigitsFarOut) {
  for (const double size : {40.0, 700.0}) {
    const double tiny = std::exp(-size);
    const Tensor far = vec({size});
    EXPECT_TRUE(has_values(IntervalTransform(-2, 0)(far), {-2 * tiny}, 1e-15));
    EXPECT_TRUE(has_values(IntervalTransform(-2, 0).log_abs_det_jacobian(far), {std::log(2) - size}, 1e-15));
    EXPECT_TRUE(has_values(StickBreakingTransform()(far), {1, tiny}, 1e-15));
    EXPECT_TRUE(has_values(StickBreakingTransform().log_abs_det_jacobian(far), {-size}, 1e-15));
    EXPECT_TRUE(has_values(CorrCholeskyTransform()(far), {1, 0, 1, 2 * tiny}, 1e-13));
    EXPECT_TRUE(has_values(CorrCholeskyTransform().log_abs_det_jacobian(far), {std::log(4) - 2 * size}, 1e-15));
    for (const Transform& transform : std::vector<Transform>{ExpTransform(), SoftplusTransform(),
                                                             StickBreakingTransform(), CorrCholeskyTransform()}) {
      EXPECT_TRUE(has_values(transform.inv(transform(far)), {size}, 1e-15)) << transform.name();
      EXPECT_TRUE(has_values(transform.inv(transform(-far)), {-size}, 1e-15)) << transform.name();
    }
  }
}

TEST(ConstraintValues, GiveGradientsToTheEndsOfAnInterval) {
  const Tensor is_open_below = vec({0, 1, 0, 1}) == 1;
  const Tensor is_open_above = vec({0, 0, 1, 1}) == 1;
  const auto all = [&](const Tensors& in) -> Tensors {
    const IntervalTransform transform(where(is_open_below, -kInf, in[1]), where(is_open_above, kInf, in[2]));
    return {transform(in[0]), transform.log_abs_det_jacobian(in[0]), transform.inv(in[0]),
            IntervalTransform(in[1], kInf)(in[0]), IntervalTransform(-3, in[2]).log_abs_det_jacobian(in[0])};
  };
  EXPECT_GRADCHECK(all, {vec({0.3, -0.5, 1.2, 0}), vec({-1}), vec({2})},
                   {.order = 2, .under_record = true, .under_vmap = true});
}

TEST(ConstraintValues, ShareNoMemoryWithTheArgument) {
  const Tensor x = vec({1});
  ExpTransform().log_abs_det_jacobian(x).add_(1);
  IntervalTransform(0, kInf).log_abs_det_jacobian(x).add_(1);
  IntervalTransform(-kInf, kInf)(x).add_(1);
  EXPECT_TRUE(has_values(x, {1}));
}

TEST(ConstraintErrors, AnInverseRefusesWhatIsOutsideItsRange) {
  const auto refuses = [](const Transform& transform, const Tensor& y, const char* detail) {
    EXPECT_THROW(transform.inv(y), DomainError) << detail;
    EXPECT_FAILS(transform.inv(y), transform.name(), detail);
  };
  const auto matrix = [](const Values& values) { return reshape(vec(values), {2, 2}); };
  refuses(ExpTransform(), vec({1, 0}), "y must be positive and finite, but is 0 at element 1");
  refuses(SoftplusTransform(), vec({kNan}), "nan");
  refuses(SigmoidTransform(), vec({1}), "in (0, 1)");
  refuses(IntervalTransform(2, kInf), vec({1.5}), "above low and below high, but is 1.5");
  refuses(OrderedTransform(), vec({1, 3, 2}), "each step of y must be positive, but is -1");
  refuses(StickBreakingTransform(), vec({0.5, 0.6}), "the sum of y must be 1, but is 1.1");
  refuses(StickBreakingTransform(), vec({1.5, -0.5}), "positive");
  refuses(LowerCholeskyTransform(), matrix({1, 2, 0, 1}), "lower triangular");
  refuses(LowerCholeskyTransform::packed(), matrix({1, 0, 0, -1}), "the diagonal of y");
  refuses(PositiveDefiniteTransform(), matrix({1, 0.5, 0, 1}), "symmetric");
  refuses(PositiveDefiniteTransform(), matrix({1, 2, 2, 1}), "positive definite");
  refuses(CorrCholeskyTransform(), matrix({1, 0, 3, 4}), "the length of a row of y must be 1, but is 5");
}

TEST(ConstraintErrors, NameTheShapeOrTheEnd) {
  EXPECT_FAILS(CorrCholeskyTransform()(zeros({4})), "CorrCholeskyTransform", "[4] does not have D (D - 1) / 2");
  EXPECT_FAILS(LowerCholeskyTransform::packed()(zeros({2})), "LowerCholeskyTransform", "D (D + 1) / 2");
  EXPECT_FAILS(LowerCholeskyTransform()(zeros({2, 3})), "LowerCholeskyTransform", "a square matrix");
  EXPECT_FAILS(OrderedTransform()(zeros({})), "OrderedTransform", "a vector");
  EXPECT_FAILS(ExpTransform()(zeros({1}, kComplex64)), "ExpTransform", "complex64");
  EXPECT_FAILS(ExpTransform()(Tensor()), "ExpTransform", "undefined");
  EXPECT_FAILS(IntervalTransform(2, 2), "IntervalTransform", "high must be above low, but is 2");
  EXPECT_FAILS(IntervalTransform(-1e308, 1e308), "IntervalTransform", "high - low must be finite");
  EXPECT_FAILS(IntervalTransform(0, 1e300)(zeros({1})), "IntervalTransform", "beyond the range of float32");

  const Tensor high = vec({1});
  const IntervalTransform follows(0, high);
  high.fill_(-1);
  EXPECT_THROW(follows(vec({0})), DomainError);
}

}  // namespace
}  // namespace spool::test
