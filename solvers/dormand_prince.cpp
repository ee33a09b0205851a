// The explicit method: order 5, with an error estimate and a polynomial of order 4. Dormand and Prince, "A family of
// embedded Runge-Kutta formulae", 1980; the polynomial is from Shampine, "Some practical Runge-Kutta formulas", 1986.
#include <spool/solvers/stepper.h>

namespace spool::detail::solvers {

constexpr Tableau<7> kDormandPrince{
    {0, 1.0 / 5, 3.0 / 10, 4.0 / 5, 8.0 / 9, 1, 1},
    {{{},
      {1.0 / 5},
      {3.0 / 40, 9.0 / 40},
      {44.0 / 45, -56.0 / 15, 32.0 / 9},
      {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729},
      {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656},
      {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84}}},
};

namespace {

using Stages = std::array<const double*, 7>;

constexpr std::array<double, 7> kErrorWeights{71.0 / 57600,      0,          -71.0 / 16695, 71.0 / 1920,
                                              -17253.0 / 339200, 22.0 / 525, -1.0 / 40};
constexpr std::array<double, 7> kQuarticWeights{-12715105075.0 / 11282082432,  0,
                                                87487479700.0 / 32700410799,   -10690763975.0 / 1880347072,
                                                701980252875.0 / 199316789632, -1453857185.0 / 822651844,
                                                69997945.0 / 29380423};

/// base + h times the weighted sum of the first stages. A null base is zero.
template <size_t Count>
void combine(const double* base, double h, const std::array<double, 7>& weights, const Stages& k, size_t n,
             double* __restrict result) {
  for (size_t i = 0; i < n; ++i) {
    double total = 0;
    for (size_t j = 0; j < Count; ++j) total += weights[j] * k[j][i];
    result[i] = base != nullptr ? base[i] + h * total : h * total;
  }
}

Stages stages_of(const Vector& first, const std::array<Vector, 6>& middle, const Vector& last) {
  return {first.data(),     middle[0].data(), middle[1].data(), middle[2].data(),
          middle[3].data(), middle[4].data(), last.data()};
}

}  // namespace

void Stepper::attempt_explicit(double h, double reached) {
  const Stages k = stages_of(rates_, work_, next_rates_);
  const auto stage = [&]<size_t Row>(std::integral_constant<size_t, Row>) {
    double* state = (Row < 6 ? work_[5] : next_).data();
    combine<Row>(y.data(), h, kDormandPrince.weights[Row], k, size_, state);
    const double t = time_at(Row < 5 ? elapsed_ + kDormandPrince.nodes[Row] * std::abs(h) : reached);
    system_.rates(t, state, const_cast<double*>(k[Row]));
  };
  [&]<size_t... Rows>(std::index_sequence<Rows...>) { (stage(std::integral_constant<size_t, Rows + 1>()), ...); }
  (std::make_index_sequence<6>());
  combine<7>(nullptr, h, kErrorWeights, k, size_, error_.data());
}

void Stepper::fit_explicit_piece(double h) {
  double* c = piece_.coefficients.data();
  for (size_t i = 0; i < size_; ++i) {
    const double change = next_[i] - y[i];
    c[i] = y[i];
    c[size_ + i] = change;
    c[2 * size_ + i] = h * rates_[i] - change;
    c[3 * size_ + i] = 2 * change - h * (rates_[i] + next_rates_[i]);
  }
  combine<7>(nullptr, h, kQuarticWeights, stages_of(rates_, work_, next_rates_), size_, c + 4 * size_);
}

/// The last two stages are at one time, so the change in their rates over that in their states is near an eigenvalue.
double Stepper::explicit_stiffness() const {
  double rise = 0;
  double run = 0;
  for (size_t i = 0; i < static_cast<size_t>(system_.block * system_.blocks); ++i) {
    const double scale = 1 / weight(i);
    rise = std::max(rise, std::abs(next_rates_[i] - work_[4][i]) * scale);
    run = std::max(run, std::abs(next_[i] - work_[5][i]) * scale);
  }
  return rise / run;
}

}  // namespace spool::detail::solvers
