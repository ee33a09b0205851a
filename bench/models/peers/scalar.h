// The models number by number, for the peers that overload a scalar type.
#pragma once

#include "../common.h"

#include <array>

namespace models {

template <class T>
using Vector = std::vector<T>;

template <class T>
T value_of(const Schools& model, const Vector<T>& p) {
  const T tau = exp(p[1]);
  T squares = 0;
  for (int i = 0; i < 8; ++i) {
    const T z = (model.effects[i] - p[0] - tau * p[2 + i]) / model.errors[i];
    squares += z * z + p[2 + i] * p[2 + i];
  }
  return p[1] - log1p(tau * tau / 25) - p[0] * p[0] / 50 - 0.5 * squares;
}

template <class T>
T value_of(const Mixture& model, const Vector<T>& p) {
  constexpr int kParts = Mixture::kParts;
  constexpr int kSize = Mixture::kSize;
  Vector<T> factors(p.begin() + kParts * (1 + kSize), p.end());
  Vector<T> heights(p.begin(), p.begin() + kParts);
  T weights = 0;
  for (int k = 0; k < kParts; ++k) {
    weights += exp(p[k]);
    for (int i = 0; i < kSize; ++i) {
      T& on_diagonal = factors[(k * kSize + i) * kSize + i];
      heights[k] += on_diagonal;
      on_diagonal = exp(on_diagonal);
    }
  }
  T total = -Mixture::kPoints * log(weights);
  for (int n = 0; n < Mixture::kPoints; ++n) {
    T density = 0;
    for (int k = 0; k < kParts; ++k) {
      std::array<T, kSize> offsets;
      T squares = 0;
      for (int i = 0; i < kSize; ++i) {
        offsets[i] = model.x[n * kSize + i] - p[kParts + k * kSize + i];
        T z = factors[(k * kSize + i) * kSize] * offsets[0];
        for (int j = 1; j <= i; ++j) z += factors[(k * kSize + i) * kSize + j] * offsets[j];
        squares += z * z;
      }
      density += exp(heights[k] - 0.5 * squares);
    }
    total += log(density);
  }
  return total;
}

template <class T>
T value_of(const Predators& model, const Vector<T>& p) {
  using Pair = std::array<T, 2>;
  constexpr double kStep = Predators::kStep;
  const auto rates = [&](const Pair& y) { return Pair{y[0] * (p[0] + p[2] * y[1]), y[1] * (p[1] + p[3] * y[0])}; };
  Pair y{p[4], p[5]};
  const auto ahead = [&](double time, const Pair& k) { return rates({y[0] + time * k[0], y[1] + time * k[1]}); };
  T total = 0;
  for (int step = 0; step < Predators::kSteps; ++step) {
    const Pair k1 = rates(y);
    const Pair k2 = ahead(kStep / 2, k1);
    const Pair k3 = ahead(kStep / 2, k2);
    const Pair k4 = ahead(kStep, k3);
    for (int i = 0; i < 2; ++i) {
      y[i] += kStep / 6 * (k1[i] + k4[i] + 2 * (k2[i] + k3[i]));
      const T error = y[i] - model.seen[2 * step + i];
      total += error * error;
    }
  }
  return total;
}

/// A row-major [M, K] times [K, N], or with `Turned`, times the transpose of [N, K].
template <class T, int M, int K, int N, bool Turned = false, class A, class B>
std::array<T, M * N> times(const A& a, const B& b) {
  std::array<T, M * N> c;
  for (int i = 0; i < M; ++i) {
    for (int j = 0; j < N; ++j) {
      c[i * N + j] = a[i * K] * b[Turned ? j * K : j];
      for (int k = 1; k < K; ++k) c[i * N + j] += a[i * K + k] * b[Turned ? j * K + k : k * N + j];
    }
  }
  return c;
}

template <class T>
T value_of(const Markov& model, const Vector<T>& p) {
  constexpr int kStates = Markov::kStates;
  std::array<T, kStates * kStates> moves;
  std::array<T, kStates> chances;
  std::array<T, kStates> precisions;
  for (int i = 0; i < kStates; ++i) {
    T row = 0;
    for (int j = 0; j < kStates; ++j) row += moves[i * kStates + j] = exp(p[i * kStates + j]);
    for (int j = 0; j < kStates; ++j) moves[i * kStates + j] /= row;
    chances[i] = 1.0 / kStates;
    precisions[i] = exp(-p[kStates * (kStates + 1) + i]);
  }
  T total = 0;
  for (const double seen : model.seen) {
    T sum = 0;
    for (int i = 0; i < kStates; ++i) {
      const T z = (seen - p[kStates * kStates + i]) * precisions[i];
      sum += chances[i] *= exp(-0.5 * z * z) * precisions[i];
    }
    for (T& chance : chances) chance /= sum;
    chances = times<T, 1, kStates, kStates>(chances, moves);
    total += log(sum);
  }
  return total;
}

template <class T>
T value_of(const Kalman& model, const Vector<T>& p) {
  std::array<T, 4> mean;
  std::array<T, 16> covariance;
  std::array<T, 6> variances;
  mean.fill(0);
  for (int i = 0; i < 16; ++i) covariance[i] = i % 5 == 0 ? 1 : 0;
  for (int i = 0; i < 6; ++i) variances[i] = exp(p[16 + i]);
  T total = 0;
  for (int step = 0; step < Kalman::kSteps; ++step) {
    mean = times<T, 4, 4, 1>(p, mean);
    covariance = times<T, 4, 4, 4, true>(times<T, 4, 4, 4>(p, covariance), p);
    for (int i = 0; i < 4; ++i) covariance[5 * i] += variances[i];
    const auto cross = times<T, 4, 4, 2, true>(covariance, model.sensor);
    auto spread = times<T, 2, 4, 2>(model.sensor, cross);
    auto error = times<T, 2, 4, 1>(model.sensor, mean);
    for (int i = 0; i < 2; ++i) {
      spread[3 * i] += variances[4 + i];
      error[i] = model.seen[2 * step + i] - error[i];
    }
    const T det = spread[0] * spread[3] - spread[1] * spread[2];
    const std::array<T, 4> precision{spread[3] / det, -spread[1] / det, -spread[2] / det, spread[0] / det};
    const auto gain = times<T, 4, 2, 2>(cross, precision);
    const auto shift = times<T, 4, 2, 1>(gain, error);
    const auto shrink = times<T, 4, 2, 4, true>(gain, cross);
    for (int i = 0; i < 4; ++i) mean[i] += shift[i];
    for (int i = 0; i < 16; ++i) covariance[i] -= shrink[i];
    total += log(det) + times<T, 1, 2, 1>(error, times<T, 2, 2, 1>(precision, error))[0];
  }
  return total;
}

/// Of one sighting's inputs, and what was seen.
template <class T, class Seen>
Vector<T> errors_of(const Vector<T>& p, const Seen* seen) {
  const T angle = sqrt(p[0] * p[0] + p[1] * p[1] + p[2] * p[2]);
  const std::array<T, 3> axis{p[0] / angle, p[1] / angle, p[2] / angle};
  const std::array<T, 3> point{p[11] - p[3], p[12] - p[4], p[13] - p[5]};
  const T cosine = cos(angle);
  const T sine = sin(angle);
  const T along = times<T, 1, 3, 1>(axis, point)[0] * (1 - cosine);
  std::array<T, 3> turned;
  for (int i = 0; i < 3; ++i) {
    const int j = (i + 1) % 3;
    const int k = (i + 2) % 3;
    turned[i] = axis[i] * along + point[i] * cosine + (axis[j] * point[k] - axis[k] * point[j]) * sine;
  }
  const T x = turned[0] / turned[2];
  const T y = turned[1] / turned[2];
  const T r2 = x * x + y * y;
  const T scale = p[6] * (1 + r2 * (p[9] + r2 * p[10]));
  return {p[14] * (x * scale + p[7] - seen[0]), p[14] * (y * scale + p[8] - seen[1])};
}

/// `call(derivatives)` fills those, and gives the value.
template <class Call>
void run(const char* name, size_t count, const Call& call) {
  if (!std::regex_search(name, wanted)) return;
  Doubles derivatives(count);
  double value = 0;
  report(
      name, [&] { value = call(derivatives); },
      [&] { return checksum(value, derivatives.data(), static_cast<int64_t>(count)); });
}

}  // namespace models
