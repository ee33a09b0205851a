// First values for parameters, as in LibTorch. Each writes in place, off the tape, and returns its argument.
#pragma once

#include <spool/ops/random.h>

namespace spool {

enum class FanMode : uint8_t { FanIn, FanOut };
enum class Nonlinearity : uint8_t { Linear, Sigmoid, Tanh, ReLU, LeakyReLU };

/// `kLinear` is both a nonlinearity and a mode of interpolation.
struct LinearConstant {
  constexpr operator Nonlinearity() const { return Nonlinearity::Linear; }
};

inline constexpr FanMode kFanIn = FanMode::FanIn;
inline constexpr FanMode kFanOut = FanMode::FanOut;
inline constexpr LinearConstant kLinear;
inline constexpr Nonlinearity kSigmoid = Nonlinearity::Sigmoid;
inline constexpr Nonlinearity kTanh = Nonlinearity::Tanh;
inline constexpr Nonlinearity kReLU = Nonlinearity::ReLU;
inline constexpr Nonlinearity kLeakyReLU = Nonlinearity::LeakyReLU;

namespace nn::init {

double calculate_gain(Nonlinearity nonlinearity, double negative_slope = 0.01);

Tensor constant_(const Tensor& x, const Scalar& value);
inline Tensor zeros_(const Tensor& x) { return constant_(x, 0); }
inline Tensor ones_(const Tensor& x) { return constant_(x, 1); }
Tensor uniform_(const Tensor& x, double low = 0, double high = 1, const std::optional<Generator>& generator = {});
Tensor normal_(const Tensor& x, double mean = 0, double deviation = 1, const std::optional<Generator>& generator = {});

// For a weight of [out, in, ...].
Tensor xavier_uniform_(const Tensor& x, double gain = 1, const std::optional<Generator>& generator = {});
Tensor xavier_normal_(const Tensor& x, double gain = 1, const std::optional<Generator>& generator = {});
Tensor kaiming_uniform_(const Tensor& x, double negative_slope = 0, FanMode mode = kFanIn,
                        Nonlinearity nonlinearity = kLeakyReLU, const std::optional<Generator>& generator = {});
Tensor kaiming_normal_(const Tensor& x, double negative_slope = 0, FanMode mode = kFanIn,
                       Nonlinearity nonlinearity = kLeakyReLU, const std::optional<Generator>& generator = {});
/// Its rows are orthonormal, or its columns if it has fewer of those. The axes after the first count as one.
Tensor orthogonal_(const Tensor& x, double gain = 1, const std::optional<Generator>& generator = {});

}  // namespace nn::init
}  // namespace spool
