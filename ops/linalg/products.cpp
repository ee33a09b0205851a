// Products, composed of other ops.
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

Tensor kron(const Tensor& a, const Tensor& b) {
  const OpScope scope("kron");
  const int64_t rank = std::max(a.dim(), b.dim());
  // Each axis is a's, then b's. Those of size 1 are left out, which keeps the rank in bounds.
  std::vector<int64_t> of_a;
  std::vector<int64_t> of_b;
  Shape shape;
  for (int64_t dim = -rank; dim < 0; ++dim) {
    const int64_t outer = dim < -a.dim() ? 1 : a.size(dim);
    const int64_t inner = dim < -b.dim() ? 1 : b.size(dim);
    for (const auto& [first, second] : {std::pair<int64_t, int64_t>{outer, 1}, {1, inner}}) {
      if (first == second) continue;
      of_a.push_back(first);
      of_b.push_back(second);
    }
    shape.push_back(checked_numel("kron", {outer, inner}));
  }
  const Dtype dtype = result_dtype(std::array<Input, 2>{a, b});
  return reshape(reshape(to(a, dtype), of_a) * reshape(to(b, dtype), of_b), shape);
}

Tensor linalg_cross(const Tensor& a, const Tensor& b, int64_t dim) {
  const OpScope scope("linalg_cross");
  if (a.dim() == 0 || a.dim() != b.dim() || a.size(dim) != 3 || b.size(dim) != 3)
    fail("linalg_cross", "shapes ", a.sizes(), " and ", b.sizes(), " are not of one rank with 3 along axis ", dim);
  const Tensors u = unbind(widened(a), dim);
  const Tensors v = unbind(widened(b), dim);
  const Tensor product = stack({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]}, dim);
  return to(product, promote_types(a.dtype(), b.dtype()));
}

}  // namespace spool
