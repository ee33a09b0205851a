// What the programs in this folder share. Each model maps one vector of float64 parameters to a value and derivatives.
// A program takes a regular expression for their names, and prints "name microseconds checksum" for each.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <regex>
#include <vector>

namespace models {

using Doubles = std::vector<double>;

/// Scattered numbers within `radius` of `centre`, which arrays.py makes too.
inline Doubles scattered(int count, double centre, double radius) {
  Doubles values(count);
  for (int i = 0; i < count; ++i) values[i] = centre + radius * std::sin(0.7 * i * i + count + centre);
  return values;
}

inline Doubles floored(Doubles values) {
  for (double& value : values) value = std::floor(value);
  return values;
}

/// A hierarchical normal model, of a mean, the log of a spread, and eight offsets.
struct Schools {
  Doubles start = scattered(10, 0.2, 1), effects = scattered(8, 9, 12), errors = scattered(8, 12, 3);
};

/// A negative binomial regression, of the coefficients and the log of the dispersion.
struct Counts {
  static constexpr int kRows = 1000, kColumns = 10;
  Doubles start = scattered(kColumns + 1, 0.2, 0.3), x = scattered(kRows * kColumns, 0.5, 1);
  Doubles y = floored(scattered(kRows, 10, 9.9));
};

/// A Gaussian mixture, of the logits, the means, and a square matrix for each part. Below its diagonal that is a factor
/// of the precision, and on it the logarithm of that.
struct Mixture {
  static constexpr int kParts = 25, kSize = 10, kPoints = 1000;
  Doubles start = scattered(kParts * (1 + kSize + kSize * kSize), 0, 0.4), x = scattered(kPoints * kSize, 0, 1.5);
};

/// The squared error of Runge-Kutta steps of the Lotka-Volterra equations, of two rates, two couplings and the start.
struct Predators {
  static constexpr int kSteps = 100;
  static constexpr double kStep = 0.05;
  Doubles start{1.0, -0.8, -0.4, 0.3, 2.0, 1.2}, seen = scattered(2 * kSteps, 2.4, 1);
};

/// A hidden Markov model, of the logits of its moves, and the means and log deviations of what its states emit.
struct Markov {
  static constexpr int kStates = 4, kSteps = 200;
  Doubles start = scattered(kStates * (kStates + 2), 0, 0.7), seen = scattered(kSteps, 0, 2);
};

/// A Kalman filter with four states and two readings, of its moves and the log variances of both noises.
struct Kalman {
  static constexpr int kSteps = 200;
  Doubles start = scattered(22, 0, 0.4), sensor = scattered(8, 0, 1), seen = scattered(2 * kSteps, 0, 2);
};

/// A logistic regression, whose derivatives are its Hessian.
struct Logistic {
  int columns, rows = 2 * columns;
  Doubles start = scattered(columns, 0, 0.2), x = scattered(rows * columns, 0, 1), y = floored(scattered(rows, 1, 0.9));
};

/// Bundle adjustment. Each sighting has a rotation, a camera's place, its focal length, centre and two distortions, a
/// point and a weight. The derivatives are those of its two errors by these 15.
struct Bundle {
  static constexpr int kSightings = 1000, kInputs = 15;
  Doubles start = [] {
    Doubles values = scattered(kSightings * kInputs, 0.4, 0.3);
    for (int i = 0; i < kSightings; ++i) values[i * kInputs + 13] += 5;  // the point lies well before the camera
    return values;
  }();
  Doubles seen = scattered(2 * kSightings, 0.5, 0.5);
};

inline double checksum(double value, const double* derivatives, int64_t count) {
  for (int64_t i = 0; i < count; ++i) value += derivatives[i] * static_cast<double>(1 + i % 7);
  return value;
}

inline std::regex wanted(".");

/// Prints the least mean time of `call` over batches of 2 ms or more, and what `check` gives afterwards.
template <class Call, class Check>
void report(const char* name, const Call& call, const Check& check) {
  using Clock = std::chrono::steady_clock;
  call();
  double best = INFINITY;
  int batches = 0;
  for (const auto end = Clock::now() + std::chrono::milliseconds(300); batches++ < 2 || Clock::now() < end;) {
    const auto start = Clock::now();
    int calls = 0;
    for (int more = 1; Clock::now() - start < std::chrono::milliseconds(2); calls += more, more *= 2) {
      for (int k = 0; k < more; ++k) call();
    }
    best = std::min(best, std::chrono::duration<double, std::micro>(Clock::now() - start).count() / calls);
  }
  std::printf("%s %g %.12g\n", name, best, check());
}

}  // namespace models
