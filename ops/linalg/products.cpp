// Products and series of them, composed of other ops.
#include <spool/core/check.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

/// exp(A) - I, to float64's precision for a norm up to 1/2. Taylor's terms go in pairs, by Horner's rule in A^2.
Tensor matrix_expm1(const Tensor& a) {
  const Tensor squared = matmul(a, a);
  Tensor total;
  for (int k = 13; k > 0; k -= 2) {
    const Tensor higher = total.defined() ? squared + matmul(squared, total) : squared;
    total = (a + higher / (k + 1)) / k;
  }
  return total;
}

/// `count` squarings of I + `rest`, for each matrix. A one on the diagonal is held apart until its element has fallen
/// to a half. Else a large element elsewhere, which asks for many squarings, would cost the small ones their digits.
Tensor squared_over(Tensor rest, const Tensor& count, int64_t most) {
  Tensor held = ones_like(diagonal(rest, 0, -2, -1));
  for (int64_t done = 0; done < most; ++done) {
    const Tensor released = where(diagonal(rest, 0, -2, -1) < -0.5, held, 0) * (count > done);
    held = held - released;
    rest = rest + diag_embed(released);
    rest = where(unsqueeze(count > done, -1), matmul(rest, rest) + rest * (unsqueeze(held, -1) + unsqueeze(held, -2)),
                 rest);
  }
  return rest + diag_embed(held);
}

}  // namespace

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

// By scaling and squaring: exp(A) is exp(A / 2^s), squared s times.
Tensor linalg_matrix_exp(const Tensor& a) {
  constexpr const char* kName = "matrix_exp";
  constexpr int64_t kSquaringsInGraph = 65;
  const OpScope scope(kName);
  if (!a.is_floating_point()) fail(kName, "dtype ", a.dtype(), " is not supported");
  if (a.dim() < 2 || a.size(-1) != a.size(-2)) fail(kName, "shape ", a.sizes(), " is not of square matrices");
  if (a.numel() == 0) return clone(a);
  const Tensor wide = to(a, kFloat64);
  const Tensor norms = amax(sum(abs(wide.detach()), -2), -1, true);
  const Tensor needed = clamp_min(ceil(log2(norms)) + 1, 0);
  // A matrix that is not finite is scaled by NaN, and so all of its result is NaN.
  const Tensor count = where(isfinite(norms), needed, std::numeric_limits<double>::quiet_NaN());
  const Tensor finite_count = nan_to_num(count);
  const int64_t most = tracing.sees_ops ? kSquaringsInGraph : max(finite_count).item<int64_t>();
  check_values(kName, finite_count <= most, {norms}, [](const Tensors& in) {
    fail(kName, "a norm of ", max(nan_to_num(in[0], 0, 0)).item<double>(), " is past a graph's limit of 2^64");
  });
  return to(squared_over(matrix_expm1(wide * unsqueeze(exp2(-count), -1)), count, most), a.dtype());
}

}  // namespace spool
