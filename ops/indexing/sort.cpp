#include <spool/core/check.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

int64_t length_of(const char* op, const Tensor& x, int64_t dim) {
  const int64_t axis = wrap_axis(op, dim, x.sizes());
  return x.dim() == 0 ? 1 : x.size(axis);
}

/// Along the last axis, as far as the shape that it is told.
constexpr Op kArgsort{
    .name = "argsort",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const Tensor& x = call.input(0);
          Tensor positions = empty(*call.shape, x.options().dtype(kInt64));
          if (positions.numel() == 0) return positions;
          const Tensor rows = reshape(contiguous(x), {-1, x.size(-1)});
          launch(call.op.name, KernelId::kArgsort, x.dtype(), {view_of(view(positions, {-1, call.shape->back()}))},
                 {view_of(rows)}, call.attributes);
          return positions;
        },
};

Tensor first_in_order(const char* op, const Tensor& x, int64_t dim, int64_t count, bool descending) {
  if (x.is_complex()) fail(op, "dtype ", x.dtype(), " is not supported");
  if (x.dim() == 0) return zeros({}, x.options().dtype(kInt64));
  const Tensor turned = transpose(x.detach(), dim, -1);
  Shape shape = turned.sizes();
  shape[shape.rank() - 1] = count;
  return contiguous(transpose(call_op(kArgsort, {turned}, Sorting{descending}, shape), dim, -1));
}

}  // namespace

Tensor argsort(const Tensor& x, int64_t dim, bool descending) {
  const OpScope scope("argsort");
  return first_in_order("argsort", x, dim, length_of("argsort", x, dim), descending);
}

std::tuple<Tensor, Tensor> sort(const Tensor& x, int64_t dim, bool descending) {
  const OpScope scope("sort");
  const Tensor positions = argsort(x, dim, descending);
  return {gather(x, dim, positions), positions};
}

std::tuple<Tensor, Tensor> topk(const Tensor& x, int64_t k, int64_t dim, bool largest, bool /*sorted*/) {
  const OpScope scope("topk");
  if (k < 0 || k > length_of("topk", x, dim))
    fail("topk", "k is ", k, ", which is out of range for axis ", dim, " of shape ", x.sizes());
  const Tensor positions = first_in_order("topk", x, dim, k, largest);
  return {gather(x, dim, positions), positions};
}

std::tuple<Tensor, Tensor> median(const Tensor& x, int64_t dim, bool keepdim) {
  const OpScope scope("median");
  if (length_of("median", x, dim) == 0) fail("median", "axis ", dim, " of shape ", x.sizes(), " is empty");
  Tensor position = argsort(x, dim);
  if (x.dim() > 0) {
    const Tensor last = narrow(position, dim, -1, 1);
    position = where(isnan(gather(x.detach(), dim, last)), last, narrow(position, dim, (x.size(dim) - 1) / 2, 1));
  }
  const Tensor value = gather(x, dim, position);
  if (keepdim) return {value, position};
  return {squeeze(value, dim), squeeze(position, dim)};
}

Tensor median(const Tensor& x) {
  const OpScope scope("median");
  return std::get<0>(median(flatten(x), 0));
}

// The positions run a race, each for an exponential time whose rate is its weight.
Tensor multinomial(const Tensor& weights, int64_t num_samples, bool replacement) {
  constexpr const char* kName = "multinomial";
  const OpScope scope(kName);
  if (weights.dim() == 0 || !weights.is_floating_point() || num_samples < 1) {
    fail(kName, num_samples, " samples cannot be drawn from ", weights.dtype(), " ", weights.sizes());
  }
  const Tensor rates = to(weights.detach(), kFloat64);
  check_values(kName, isfinite(rates) & (rates >= 0), {rates},
               [](const Tensors& in) { fail(kName, "a weight is ", flatten(in[0])[argmin(in[1])].item<double>()); });
  const int64_t needed = replacement ? 1 : num_samples;
  check_values(kName, sum(rates > 0, -1) >= needed, {},
               [needed](const Tensors&) { fail(kName, "a row has fewer than ", needed, " weights above 0"); });
  const auto speeds = [&](const Tensor& logs) { return logs - log(-log(clamp(rand_like(logs), 0x1p-60))); };
  if (!replacement) return std::get<1>(topk(speeds(log(rates)), num_samples));
  Shape shape = rates.sizes();
  shape[shape.rank() - 1] = num_samples;
  Tensor draws = empty(shape, rates.options().dtype(kInt64));
  shape.push_back(rates.size(-1));
  const int64_t at_once = std::max<int64_t>((1 << 22) / std::max<int64_t>(rates.numel(), 1), 1);
  for (int64_t done = 0; done < num_samples && draws.numel() > 0; done += at_once) {
    const int64_t count = shape[shape.rank() - 2] = std::min(at_once, num_samples - done);
    narrow(draws, -1, done, count).copy_(argmax(speeds(expand(unsqueeze(log(rates), -2), shape)), -1));
  }
  return draws;
}

}  // namespace spool
