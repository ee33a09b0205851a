// Scans that are composed of other ops, and the differences that undo a sum.
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

using Combine = Tensor (*)(const Tensor& earlier, const Tensor& later);

/// The scan of the pairs gives every second result, and those give the rest: O(n) work in O(log n) ops.
/// Ladner and Fischer, "Parallel prefix computation", 1980.
Tensor scan_by_pairs(const Tensor& x, int64_t axis, Combine combine) {
  if (x.dim() == 0 || x.size(axis) < 2 || x.numel() == 0) return clone(x);
  const int64_t pairs = x.size(axis) / 2;
  const Tensor odd = scan_by_pairs(combine(slice(x, axis, 0, 2 * pairs, 2), slice(x, axis, 1, {}, 2)), axis, combine);
  const Tensor rest = slice(x, axis, 2, {}, 2);
  const Tensor even = combine(narrow(odd, axis, 0, rest.size(axis)), rest);
  const Tensor woven = flatten(stack({narrow(odd, axis, 0, rest.size(axis)), even}, axis + 1), axis, axis + 1);
  return cat({narrow(x, axis, 0, 1), woven, slice(odd, axis, rest.size(axis))}, axis);
}

/// Where the greatest or least element so far lies: the last of equal ones, and NaN beats all.
constexpr Op kRunningLeader{
    .name = "running_leader",
    .kind = Kind::kAlongAxis,
    .forward =
        [](const Call& call) {
          const Tensor& x = call.input(0);
          const int64_t axis = call.as<Leading>().axis;
          if (x.is_complex()) fail(call.op.name, "dtype ", x.dtype(), " is not supported");
          if (x.dim() == 0 || x.numel() == 0) return zeros_like(x, kInt64);
          if (has_kernel(KernelId::kRunningLeader, x)) {
            const Tensor dense = contiguous(to(x, compute_dtype(x.dtype())));
            Tensor leaders = empty_like(x, kInt64);
            launch(call.op.name, KernelId::kRunningLeader, dense.dtype(), {view_of(leaders)}, {view_of(dense)},
                   call.attributes);
            return leaders;
          }
          const Combine extreme = call.as<Leading>().is_greatest ? Combine{maximum} : Combine{minimum};
          const Tensor leads = (x == scan_by_pairs(x, axis, extreme)) | isnan(x);
          const Tensor places = spread(arange(x.size(axis), x.device()), ~(AxisMask{1} << axis), x.sizes());
          return scan_by_pairs(where(leads, places, 0), axis, maximum);
        },
};

std::tuple<Tensor, Tensor> running_extreme(const char* op, const Tensor& x, int64_t dim, bool is_greatest) {
  const OpScope scope(op);
  const int64_t axis = wrap_axis(op, dim, x.sizes());
  const Tensor leaders = call_op(kRunningLeader, {x}, Leading{{axis}, is_greatest});
  return {x.dim() == 0 ? clone(x) : gather(x, axis, leaders), leaders};
}

}  // namespace

OpList detail::running_ops() { return {&kRunningLeader}; }

Tensor logcumsumexp(const Tensor& x, int64_t dim) {
  return in_floats("logcumsumexp", x, [&](Arg wide) {
    return scan_by_pairs(wide, wrap_axis("logcumsumexp", dim, x.sizes()), [](Arg a, Arg b) { return logaddexp(a, b); });
  });
}

std::tuple<Tensor, Tensor> cummax(const Tensor& x, int64_t dim) { return running_extreme("cummax", x, dim, true); }
std::tuple<Tensor, Tensor> cummin(const Tensor& x, int64_t dim) { return running_extreme("cummin", x, dim, false); }

Tensor diff(const Tensor& x, int64_t n, int64_t dim, const Tensor& prepend, const Tensor& append) {
  const OpScope scope("diff");
  if (x.dim() == 0 || n < 0) fail("diff", "shape ", x.sizes(), " has no differences of order ", n);
  if (n == 0) return clone(x);
  Tensors parts{prepend, x, append};
  std::erase_if(parts, [](const Tensor& part) { return !part.defined(); });
  const Tensor joined = parts.size() == 1 ? x : cat(parts, dim);
  if (n >= joined.size(dim) || joined.numel() == 0) return clone(slice(joined, dim, n));
  Tensor result = widened(joined);
  for (int64_t order = 0; order < n; ++order) {
    const Tensor later = slice(result, dim, 1);
    const Tensor earlier = slice(result, dim, 0, -1);
    result = result.dtype() == kBool ? later != earlier : later - earlier;
  }
  return narrowed(result, joined);
}

}  // namespace spool
