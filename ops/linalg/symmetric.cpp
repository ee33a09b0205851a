// Symmetric matrices, from a lower triangle or as a mean.
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/linalg/matrices.h>

namespace spool {

using namespace detail;

namespace {

Tensor mirrored_lower(const Tensor& a) { return tril(a) + mT(tril(a, -1)); }
/// The same in one kernel, off the tape. With two inputs it takes their mean.
Tensor run_mirror(const Tensor& a, std::initializer_list<const View*> inputs) {
  Tensor whole = allocate_tensor("linalg", a.sizes(), kFloat64, kCPU);
  launch("linalg", KernelId::kMirrorLower, kFloat64, {view_of(whole)}, inputs);
  return whole;
}

}  // namespace

Tensor detail::mirrored_gradient(const Tensor& a) {
  return takes_fused_gradient() ? assumed_symmetric(a) : mirrored_lower(a);
}

Tensor detail::symmetric_part(const Tensor& a) {
  if (takes_fused_gradient() && has_checked_kernels(a) && a.dtype() == kFloat64)
    return run_mirror(a, {view_of(a), view_of(mT(a))});
  const Tensor half = 0.5 * a;
  return half + mT(half);
}

// Its gradient is not that of its forward function, so the op is not in the registry, and gradcheck does not call it
// again.
Tensor detail::assumed_symmetric(const Tensor& a) {
  struct Mirror : RuntimeOp {
    Mirror() {
      name = "assumed_symmetric";
      kind = Kind::kStacked;
      forward_many = [](const Call& call) {
        if (!has_checked_kernels(call.input(0))) return Outputs{{mirrored_lower(call.input(0))}};
        return Outputs{{run_mirror(call.input(0), {&call.view(0)})}};
      };
      gradient = pass_through;
      is_repeatable = false;
    }
  };
  static const auto* const op = new std::shared_ptr(std::make_shared<const Mirror>());
  return call_many({**op, std::array<Input, 1>{a}, {}})[0];
}

}  // namespace spool
