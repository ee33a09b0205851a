// The problems of both programs in this folder, and how compare.py talks to them.
//
// The loss is the sum, over the output times and the states, of (state / its size - 1)^2. Its gradient is wanted by
// the parameters and by the start. Each problem starts at time 0.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace odes {

using Doubles = std::vector<double>;

inline Doubles spaced(int count, double step) {
  Doubles times(count);
  for (int i = 0; i < count; ++i) times[i] = (i + 1) * step;
  return times;
}

/// Two cycles of hares and lynxes, near the estimates of examples/ode_fit.cpp.
struct LotkaVolterra {
  Doubles parameters{0.55, 0.028, 0.8, 0.024}, start{33, 6}, sizes{30, 20}, times = spaced(20, 1);

  template <class T, class Y, class P>
  static std::array<T, 2> rates(const Y& y, const P& p) {
    return {y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])};
  }
};

/// Robertson's three reactions, which are stiff throughout.
struct Robertson {
  Doubles parameters{0.04, 1e4, 3e7}, start{1, 0, 0}, sizes{1, 3e-5, 1}, times{0.1, 1, 10, 100, 1e3, 1e4, 1e5};

  template <class T, class Y, class P>
  static std::array<T, 3> rates(const Y& y, const P& p) {
    const T gain = p[1] * y[1] * y[2] - p[0] * y[0];
    const T loss = p[2] * y[1] * y[1];
    return {gain, -gain - loss, loss};
  }
};

/// Van der Pol's oscillator, which is stiff between its two jumps.
struct VanDerPol {
  Doubles parameters{100}, start{2, 0}, sizes{2, 1}, times = spaced(8, 25);

  template <class T, class Y, class P>
  static std::array<T, 2> rates(const Y& y, const P& p) {
    return {y[1], p[0] * (1 - y[0] * y[0]) * y[1] - y[0]};
  }
};

/// HIRES, a plant's response to light, with a parameter for each distinct rate. It is mildly stiff.
struct Hires {
  Doubles parameters{1.71, 0.43, 8.32, 0.69, 0.035, 280, 0.0007}, start{1, 0, 0, 0, 0, 0, 0, 0.0057};
  Doubles sizes{0.1, 0.02, 0.002, 0.05, 0.1, 0.5, 0.005, 0.005}, times = spaced(16, 20);

  template <class T, class Y, class P>
  static std::array<T, 8> rates(const Y& y, const P& p) {
    const T bound = p[5] * y[5] * y[7];
    const T freed = (p[1] + 2 * p[3]) * y[6];
    return {p[1] * y[1] + p[2] * y[2] + p[6] - p[0] * y[0],
            p[0] * y[0] - (p[1] + p[2]) * y[1],
            p[1] * y[3] + p[4] * y[4] - (p[0] + p[2]) * y[2],
            p[2] * y[1] + p[0] * y[2] - (p[1] + p[3]) * y[3],
            p[1] * (y[5] + y[6]) - (p[0] + p[4]) * y[4],
            p[3] * (y[3] + y[6]) + p[0] * y[4] - p[1] * y[5] - bound,
            bound - freed,
            freed - bound};
  }
};

struct Request {
  std::string problem, method;
  double rtol = 0, atol = 0, seconds = 0;
};

/// Solves the problem, and gives the gradient by the parameters and then by the start.
using Gradient = std::function<Doubles()>;

template <class Prepare>
Gradient prepared(const Request& request, const Prepare& prepare) {
  if (request.problem == "lotka_volterra") return prepare(LotkaVolterra(), request);
  if (request.problem == "robertson") return prepare(Robertson(), request);
  if (request.problem == "van_der_pol") return prepare(VanDerPol(), request);
  if (request.problem == "hires") return prepare(Hires(), request);
  throw std::invalid_argument("there is no problem " + request.problem);
}

/// The least time of a call, in microseconds, among those made in `seconds`. One is always made.
inline double least_time(const Gradient& gradient, double seconds) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  double best = INFINITY;
  do {
    const auto start = Clock::now();
    gradient();
    best = std::min(best, std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  } while (Clock::now() < end);
  return best;
}

/// Answers each line "problem method rtol atol seconds" with "microseconds gradient...", or with "failed: why".
/// `prepare(problem, request)` gives a Gradient, and is not timed.
template <class Prepare>
void serve(const Prepare& prepare) {
  for (Request request;
       std::cin >> request.problem >> request.method >> request.rtol >> request.atol >> request.seconds;) {
    try {
      const Gradient gradient = prepared(request, prepare);
      const Doubles slopes = gradient();
      std::printf("%g", least_time(gradient, request.seconds));
      for (const double slope : slopes) std::printf(" %.17g", slope);
    } catch (const std::exception& error) {
      const std::string why = error.what();
      std::printf("failed: %s", why.substr(0, why.find('\n')).c_str());
    }
    std::printf("\n");
    std::fflush(stdout);
  }
}

}  // namespace odes
