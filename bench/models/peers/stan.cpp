// The models in Stan Math, with its own functions for the regression and the hidden Markov model.
#include "scalar.h"

#include <stan/math.hpp>

namespace {

using namespace models;
using stan::math::var;
using Column = Eigen::Matrix<var, Eigen::Dynamic, 1>;
using Table = Eigen::Matrix<var, Eigen::Dynamic, Eigen::Dynamic>;

template <class Value>
void run_gradient(const char* name, const Doubles& start, const Value& value) {
  run(name, start.size(), [&](Doubles& slopes) {
    const Vector<var> p(start.begin(), start.end());
    var total = value(p);
    total.grad();
    for (size_t i = 0; i < p.size(); ++i) slopes[i] = p[i].adj();
    const double result = total.val();
    stan::math::recover_memory();
    return result;
  });
}

template <class Model>
void run_gradient(const char* name, const Model& model) {
  run_gradient(name, model.start, [&](const Vector<var>& p) { return value_of(model, p); });
}

void run_counts(const Counts& model) {
  const Eigen::MatrixXd x = Eigen::MatrixXd::Map(model.x.data(), Counts::kColumns, Counts::kRows).transpose();
  const std::vector<int> y(model.y.begin(), model.y.end());
  run_gradient("counts", model.start, [&](const Vector<var>& p) {
    const Column coefficients = Column::Map(p.data(), Counts::kColumns);
    return stan::math::neg_binomial_2_log_glm_lpmf<true>(y, x, 0.0, coefficients, exp(p.back()));
  });
}

void run_markov(const Markov& model) {
  constexpr int kStates = Markov::kStates;
  run_gradient("markov", model.start, [&](const Vector<var>& p) {
    Table moves(kStates, kStates);
    Table log_densities(kStates, Markov::kSteps);
    for (int i = 0; i < kStates; ++i) {
      moves.row(i) = stan::math::softmax(Column(Column::Map(&p[i * kStates], kStates))).transpose();
      const var& log_deviation = p[kStates * (kStates + 1) + i];
      const var weight = -0.5 * exp(-2 * log_deviation);
      for (int step = 0; step < Markov::kSteps; ++step)
        log_densities(i, step) = weight * square(model.seen[step] - p[kStates * kStates + i]) - log_deviation;
    }
    return stan::math::hmm_marginal(log_densities, moves, Eigen::VectorXd::Constant(kStates, 1.0 / kStates).eval());
  });
}

void run_bundle(const Bundle& model) {
  constexpr int kInputs = Bundle::kInputs;
  run("bundle", 2 * model.start.size(), [&](Doubles& slopes) {
    double total = 0;
    for (int n = 0; n < Bundle::kSightings; ++n) {
      const Vector<var> p(&model.start[n * kInputs], &model.start[n * kInputs] + kInputs);
      Vector<var> errors = errors_of(p, &model.seen[2 * n]);
      for (int k = 0; k < 2; ++k) {
        if (k > 0) stan::math::set_zero_all_adjoints();
        errors[k].grad();
        total += errors[k].val();
        for (int i = 0; i < kInputs; ++i) slopes[(2 * n + k) * kInputs + i] = p[i].adj();
      }
      stan::math::recover_memory();
    }
    return total;
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) wanted = argv[1];
  run_gradient("schools", Schools());
  run_counts(Counts());
  run_gradient("mixture", Mixture());
  run_gradient("predators", Predators());
  run_markov(Markov());
  run_gradient("kalman", Kalman());
  run_bundle(Bundle());
}
