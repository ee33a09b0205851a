// The models in CppAD, each on a tape that is recorded and optimised once. It has no lgamma.
#include "scalar.h"

#include <cppad/cppad.hpp>

namespace {

using namespace models;
using Number = CppAD::AD<double>;

template <class Function>
CppAD::ADFun<double> tape_of(const Doubles& start, const Function& function) {
  Vector<Number> p(start.begin(), start.end());
  CppAD::Independent(p);
  CppAD::ADFun<double> tape(p, function(p));
  tape.optimize();
  return tape;
}

template <class Model>
void run_gradient(const char* name, const Model& model) {
  if (!std::regex_search(name, wanted)) return;
  auto tape = tape_of(model.start, [&](const Vector<Number>& p) { return Vector<Number>{value_of(model, p)}; });
  const Doubles seed{1};
  run(name, model.start.size(), [&](Doubles& slopes) {
    const double value = tape.Forward(0, model.start)[0];
    slopes = tape.Reverse(1, seed);
    return value;
  });
}

/// One tape serves all the sightings. Its last two inputs are what was seen.
void run_bundle(const Bundle& model) {
  constexpr int kInputs = Bundle::kInputs;
  Doubles inputs(model.start.begin(), model.start.begin() + kInputs + 2);
  auto tape = tape_of(inputs, [](const Vector<Number>& p) { return errors_of(p, &p[kInputs]); });
  const std::array<Doubles, 2> seeds{Doubles{1, 0}, Doubles{0, 1}};
  run("bundle", 2 * model.start.size(), [&](Doubles& slopes) {
    double total = 0;
    for (int n = 0; n < Bundle::kSightings; ++n) {
      std::copy_n(&model.seen[2 * n], 2, std::copy_n(&model.start[n * kInputs], kInputs, inputs.begin()));
      for (const double error : tape.Forward(0, inputs)) total += error;
      for (int k = 0; k < 2; ++k)
        std::copy_n(tape.Reverse(1, seeds[k]).begin(), kInputs, &slopes[(2 * n + k) * kInputs]);
    }
    return total;
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) wanted = argv[1];
  CppAD::thread_alloc::hold_memory(true);
  run_gradient("schools", Schools());
  run_gradient("mixture", Mixture());
  run_gradient("predators", Predators());
  run_gradient("markov", Markov());
  run_gradient("kalman", Kalman());
  run_bundle(Bundle());
}
