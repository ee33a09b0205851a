#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim, double eps) {
  constexpr const char* kName = "cosine_similarity";
  const OpScope scope(kName);
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  if (!is_floating(dtype)) fail(kName, "dtype ", dtype, " is not supported");
  if (!(eps >= 0)) fail(kName, "eps is ", eps, ", and not 0 or more");
  const Shape shape = broadcast_shapes(kName, a.sizes(), b.sizes());
  const int64_t axis = wrap_axis(kName, dim, shape);
  // Each is broadcast along that axis alone, so that no length is found twice.
  const auto direction = [&](const Tensor& x) {
    Shape own = x.sizes();
    while (own.rank() < shape.rank()) own.insert(0, 1);
    if (!own.empty()) own[axis] = shape[axis];
    const Tensor wide = expand(to(x, compute_dtype(dtype)), own);
    return wide / clamp_min(norm(wide, 2, axis, true), eps);
  };
  return to(sum(direction(a) * direction(b), axis), dtype);
}

}  // namespace spool
