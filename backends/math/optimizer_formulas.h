// One pass over a parameter and its state for each update, following PyTorch's definitions.
#pragma once

#include <spool/backends/math/formula.h>

namespace spool::detail::math {

/// State that decays while its gradient is zero would end among the denormals, which are slow on most CPUs.
template <class L>
SPOOL_INLINE L flush_denormal(L x) {
  return select(abs(x) < Format<L>::kLeastNormal, L{}, x);
}

/// Kingma and Ba, 2015. `step_size` and `root_scale` hold the two bias corrections.
/// `kept` is the share of the parameter that a decoupled decay leaves (Loshchilov and Hutter, 2019).
/// With no mean it is RMSprop. If `beta2` is 1 too, the squares are summed, and it is Adagrad.
struct Adam : Formula<KernelId::kAdam, 7, kReals, kModerate, 3> {
  template <class T>
  struct Prepared {
    T mean_rate, beta2, square_rate, eps, weight_decay;

    template <class L>
    SPOOL_INLINE Several<L, 3> operator()(L parameter, L mean, L square, L g, L step_size, L root_scale, L kept) const {
      if (weight_decay != 0) g = fma(parameter, splat<L>(weight_decay), g);
      mean = flush_denormal(mean_rate == 1 ? g : fma(g - mean, splat<L>(mean_rate), mean));
      square = flush_denormal(fma(g * square_rate, g, square * beta2));
      return {{parameter * kept - step_size * (mean / fma(sqrt(square), root_scale, splat<L>(eps))), mean, square}};
    }
  };

  template <class Self, class T>
  static Prepared<T> prepare(const Attributes& attributes) {
    const auto [beta1, beta2, eps, weight_decay] = attributes.as<AdamSettings>();
    return {T(1 - beta1), T(beta2), T(beta2 == 1 ? 1 : 1 - beta2), T(eps), T(weight_decay)};
  }
};

struct Sgd : Formula<KernelId::kSgd, 4, kReals, kCheap, 2> {
  template <class T>
  struct Prepared {
    T momentum, kept, weight_decay;
    bool nesterov;

    template <class L>
    SPOOL_INLINE Several<L, 2> operator()(L parameter, L velocity, L g, L lr) const {
      if (weight_decay != 0) g = fma(parameter, splat<L>(weight_decay), g);
      if (momentum != 0) {
        velocity = flush_denormal(fma(velocity, splat<L>(momentum), g * kept));
        g = nesterov ? fma(velocity, splat<L>(momentum), g) : velocity;
      }
      return {{fma(-lr, g, parameter), velocity}};
    }
  };

  template <class Self, class T>
  static Prepared<T> prepare(const Attributes& attributes) {
    const auto [momentum, dampening, weight_decay, nesterov] = attributes.as<SgdSettings>();
    return {T(momentum), T(1 - dampening), T(weight_decay), nesterov};
  }
};

using OptimizerFormulas = FormulaList<Adam, Sgd>;

}  // namespace spool::detail::math
