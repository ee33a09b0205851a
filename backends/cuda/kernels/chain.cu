// A chain of elementwise formulas in one kernel, with no compiler at run time. Every thread takes the same branch of
// the switch, and the values between links never reach the GPU's main memory.
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/layout.h>
#include <spool/backends/cuda/kernels/operand.h>
#include <spool/backends/math/arithmetic_formulas.h>
#include <spool/backends/math/elementary_formulas.h>

#include <utility>

namespace spool::detail::gpu {
namespace {

using namespace math;

static_assert(KernelChain::kMostOperands <= kMaxOperands);
constexpr int kOperands = KernelChain::kMostOperands;

struct Copy : Formula<KernelId::kCopy, 1, kReals> {
  template <class L>
  SPOOL_INLINE L operator()(L x) const {
    return x;
  }
};

/// Those with no attributes and little code. The others take long enough to be worth a kernel each.
using Links = FormulaList<Copy, Add, Sub, Mul, Div, Neg, Abs, Sign, Floor, Minimum, Maximum, Clamp, Relu, ReluGrad,
                          Chain, ChainDiv, ProductOrZero, Where, Lerp, Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Tanh,
                          TanhGrad, Sigmoid, SigmoidGrad, Softplus, SoftplusGrad>;

template <class T>
struct Program {
  int outputs, inputs, length;
  Operand<T> operands[kOperands];
  uint8_t stored[kOperands];
  KernelChain::Link links[KernelChain::kMostLinks];
};

template <class F, class T, size_t... K>
SPOOL_DEVICE T apply(const T* values, const KernelChain::Link& link, std::index_sequence<K...> /*inputs*/) {
  return F{}(values[link.inputs[K]]...);
}

template <class T, class... Formulas>
SPOOL_DEVICE T evaluate(const T* values, const KernelChain::Link& link, FormulaList<Formulas...> /*list*/) {
  T result = 0;
  static_cast<void>(((link.id == Formulas::kId &&
                      (result = apply<Formulas>(values, link, std::make_index_sequence<Formulas::kInputs>{}), true)) ||
                     ...));
  return result;
}

template <class T>
SPOOL_KERNEL chain_kernel(SPOOL_SHARED_ARGUMENT Program<T> program, SPOOL_SHARED_ARGUMENT Layout<kOperands> layout,
                          int64_t count) {
  for (int64_t index = first_item(); index < count; index += item_stride()) {
    const Offsets<kOperands> offsets = layout(index);
    T values[kOperands + KernelChain::kMostLinks];
#pragma unroll
    for (int k = 0; k < kOperands; ++k) {
      const int input = k - program.outputs;
      if (input >= 0 && input < program.inputs) values[input] = program.operands[k].read(offsets.of[k]);
    }
#pragma unroll 1
    for (int k = 0; k < program.length; ++k) values[program.inputs + k] = evaluate(values, program.links[k], Links{});
#pragma unroll
    for (int k = 0; k < kOperands; ++k) {
      if (k < program.outputs) program.operands[k].write(offsets.of[k], values[program.stored[k]]);
    }
  }
}

template <class T>
void run(const KernelChain& chain, const KernelCall& call) {
  const Work work(call);
  const ElementwiseOperands all(call);
  Program<T> program{all.outputs, all.count - all.outputs, static_cast<int>(chain.links.size()), {}, {}, {}};
  for (int k = 0; k < all.count; ++k) program.operands[k] = Operand<T>(all.views[k]);
  std::copy(chain.outputs.begin(), chain.outputs.end(), program.stored);
  std::copy(chain.links.begin(), chain.links.end(), program.links);
  const View& out = call.output();
  launch_threads(work, chain_kernel<T>, out.numel, program, Layout<kOperands>(walk_of(all.views, out.sizes)),
                 out.numel);
}

template <class... Formulas>
bool is_among(KernelId id, FormulaList<Formulas...> /*list*/) {
  return ((id == Formulas::kId) || ...);
}

}  // namespace

bool can_chain(KernelId id, Dtype dtype) { return (dtype == kFloat32 || dtype == kFloat64) && is_among(id, Links{}); }

void run_chain(const KernelChain& chain, const KernelCall& call) {
  chain.dtype == kFloat32 ? run<float>(chain, call) : run<double>(chain, call);
}

}  // namespace spool::detail::gpu
