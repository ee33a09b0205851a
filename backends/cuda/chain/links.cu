// The formulas that may be links of a chain. nvcc turns this file into PTX alone, which the library holds as text, and
// source.cpp pastes into each chain's kernel. So NVRTC needs no headers, and rounds just as the other kernels do.
#include <spool/backends/math/activation_formulas.h>
#include <spool/backends/math/arithmetic_formulas.h>
#include <spool/backends/math/chain_formulas.h>
#include <spool/backends/math/elementary_formulas.h>
#include <spool/backends/math/gamma_formulas.h>
#include <spool/backends/math/special_formulas.h>

#include <utility>
#include <vector>

namespace spool::detail::gpu {

using namespace math;

struct CopyLink : Formula<KernelId::kCopy, 1, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return x;
  }
};

/// Each has one result, no attributes, and short code that calls no function and reads no table.
using Links =
    FormulaList<CopyLink, Add, Sub, Mul, Div, Neg, Abs, Sign, Floor, Ceil, Round, Minimum, Maximum, Clamp, Relu,
                ReluGrad, MarkedReluGrad, Chain, ChainDiv, SteepChain, SteepChainDiv, ChainNeg, ChainConstant,
                ChainQuotient, ChainGradients, ProductOrZero, Where, Lerp, Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Log2,
                Tanh, TanhGrad, Sigmoid, SigmoidGrad, Softplus, SoftplusGrad, Erf, Erfc, Ndtr, Gelu, GeluGrad, Pow,
                Lgamma, Digamma, LgammaGrad, SteepLgammaGrad, Xlogy, Logaddexp, Logit, Atan, Sinh, Cosh, LeakyRelu,
                LeakyReluGrad, Silu, SiluGrad, Margin, Hardsigmoid, HardsigmoidGrad, Huber, Trunc, Exp2, Log10,
                Hardswish, HardswishGrad, LogitLoss, LogitLossGrad>;

// The PTX that a link is pasted into declares the registers `in0` to `in2`, and `out`.

template <class T, int K>
__device__ T link_input() {
  T value;
  if constexpr (kIsSingle<T>) {
    asm volatile("mov.f32 %0, in%1;" : "=f"(value) : "n"(K));
  } else {
    asm volatile("mov.f64 %0, in%1;" : "=d"(value) : "n"(K));
  }
  return value;
}

__device__ inline void set_link_output(float value) { asm volatile("mov.f32 out, %0;" ::"f"(value)); }
__device__ inline void set_link_output(double value) { asm volatile("mov.f64 out, %0;" ::"d"(value)); }

/// source.cpp finds it by its mangled name, which begins with the first two of these.
template <int Id, class T, class F, int... K>
__global__ void chain_link(std::integer_sequence<int, K...> /*inputs*/) {
  set_link_output(F{}(link_input<T, K>()...));
}

template <class T, class F, int... K>
const void* link_of(std::integer_sequence<int, K...> /*inputs*/) {
  return reinterpret_cast<const void*>(chain_link<static_cast<int>(F::kId), T, F, K...>);
}

/// Nothing calls this, but nvcc compiles the kernels that it names.
template <class T, class... Formulas>
std::vector<const void*> links_of(FormulaList<Formulas...> /*list*/) {
  return {link_of<T, Formulas>(std::make_integer_sequence<int, Formulas::kInputs>{})...};
}
template std::vector<const void*> links_of<float>(Links);
template std::vector<const void*> links_of<double>(Links);

}  // namespace spool::detail::gpu
