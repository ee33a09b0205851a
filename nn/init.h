// First values for parameters, as in LibTorch. Each writes in place, off the tape, and returns its argument.
#pragma once

#include <spool/core/tensor.h>

namespace spool {

enum class FanMode : uint8_t { FanIn, FanOut };
enum class Nonlinearity : uint8_t { Linear, Sigmoid, Tanh, ReLU, LeakyReLU };

inline constexpr FanMode kFanIn = FanMode::FanIn;
inline constexpr FanMode kFanOut = FanMode::FanOut;
inline constexpr Nonlinearity kLinear = Nonlinearity::Linear;
inline constexpr Nonlinearity kSigmoid = Nonlinearity::Sigmoid;
inline constexpr Nonlinearity kTanh = Nonlinearity::Tanh;
inline constexpr Nonlinearity kReLU = Nonlinearity::ReLU;
inline constexpr Nonlinearity kLeakyReLU = Nonlinearity::LeakyReLU;

namespace nn::init {

double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01);

Tensor constant_(const Tensor& x, const Scalar& value);
inline Tensor zeros_(const Tensor& x) { return constant_(x, 0); }
inline Tensor ones_(const Tensor& x) { return constant_(x, 1); }
Tensor uniform_(const Tensor& x, double low = 0, double high = 1);
Tensor normal_(const Tensor& x, double mean = 0, double deviation = 1);

// For a weight of [out, in, ...].
Tensor xavier_uniform_(const Tensor& x, double gain = 1);
Tensor xavier_normal_(const Tensor& x, double gain = 1);
Tensor kaiming_uniform_(const Tensor& x, double negative_slope = 0, FanMode mode = kFanIn,
                        Nonlinearity nonlinearity = kLeakyReLU);
Tensor kaiming_normal_(const Tensor& x, double negative_slope = 0, FanMode mode = kFanIn,
                       Nonlinearity nonlinearity = kLeakyReLU);

}  // namespace nn::init
}  // namespace spool
