#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

/// The most parts that an axis is cut into. A view of no elements can have an axis of any length.
constexpr int64_t kMostParts = 1 << 26;

Tensors in_parts(const char* op, const Tensor& x, int64_t dim, int64_t count, int64_t size) {
  if (count > kMostParts) fail(op, count, " parts are past the limit of ", kMostParts);
  Tensors parts;
  for (int64_t k = 0; k < count; ++k) parts.push_back(narrow(x, dim, k * size, std::min(size, x.size(dim) - k * size)));
  return parts;
}

/// For each element of the last two axes, how far it is above the main diagonal.
Tensor heights(const char* op, const Tensor& x) {
  if (x.dim() < 2) fail(op, "shape ", x.sizes(), " has fewer than two axes");
  return arange(x.size(-1), x.device()) - unsqueeze(arange(x.size(-2), x.device()), 1);
}

Tensor kept_where(const Tensor& mask, const Tensor& x) { return where(mask, x, zeros({}, x.options())); }

}  // namespace

Tensors split(const Tensor& x, int64_t size, int64_t dim) {
  const OpScope scope("split");
  const int64_t length = x.size(dim);
  if (size < 0 || (size == 0 && length > 0))
    fail("split", "an axis of ", length, " cannot be cut into parts of ", size);
  return in_parts("split", x, dim, length == 0 ? 1 : (length - 1) / size + 1, size);
}

Tensors split_with_sizes(const Tensor& x, IntArrayRef sizes, int64_t dim) {
  const OpScope scope("split");
  Tensors parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.push_back(narrow(x, dim, start, size));
    start += size;
  }
  if (start != x.size(dim)) fail("split", "the sizes ", sizes, " do not add up to ", x.size(dim));
  return parts;
}

Tensors chunk(const Tensor& x, int64_t chunks, int64_t dim) {
  const OpScope scope("chunk");
  if (chunks <= 0) fail("chunk", "the number of parts ", chunks, " is not positive");
  return x.size(dim) == 0 ? in_parts("chunk", x, dim, chunks, 0) : split(x, (x.size(dim) - 1) / chunks + 1, dim);
}

Tensors unbind(const Tensor& x, int64_t dim) {
  const OpScope scope("unbind");
  if (x.size(dim) > kMostParts) fail("unbind", x.size(dim), " parts are past the limit of ", kMostParts);
  Tensors parts;
  for (int64_t k = 0; k < x.size(dim); ++k) parts.push_back(select(x, dim, k));
  return parts;
}

Tensor mT(const Tensor& x) {  // NOLINT(readability-identifier-naming)
  const OpScope scope("mT");
  return transpose(x, -2, -1);
}

Tensor repeat(const Tensor& x, IntArrayRef repeats) {
  const OpScope scope("repeat");
  const Shape counts = checked_shape("repeat", repeats);
  if (counts.rank() < x.dim()) fail("repeat", "the counts ", repeats, " are fewer than the axes of shape ", x.sizes());
  Shape shape = x.sizes();
  while (shape.rank() < counts.rank()) shape.insert(0, 1);
  Tensor result = x;
  for (int64_t axis = shape.rank() - 1; axis >= 0; --axis) {
    if (counts[axis] == 1) continue;
    const int64_t outer = checked_numel("repeat", Shape(std::vector(shape.begin(), shape.begin() + axis)));
    const int64_t inner = checked_numel("repeat", Shape(std::vector(shape.begin() + axis, shape.end())));
    result = expand(reshape(result, {outer, 1, inner}), {outer, counts[axis], inner});
    shape[axis] = checked_numel("repeat", {shape[axis], counts[axis]});
  }
  return reshape(clone(result), shape);
}

Tensor constant_pad_nd(const Tensor& x, IntArrayRef pad, const Scalar& value) {
  const OpScope scope("constant_pad_nd");
  const auto count = static_cast<int64_t>(pad.size());
  if (count % 2 != 0 || count > 2 * x.dim())
    fail("constant_pad_nd", "the amounts ", pad, " are not pairs for axes of shape ", x.sizes());
  Tensor result = x;
  for (int64_t k = 0; k < count; k += 2) {
    const int64_t axis = x.dim() - 1 - k / 2;
    const int64_t length = x.size(axis);
    if (pad[k] < -length || pad[k + 1] < -length - std::min<int64_t>(pad[k], 0)) {
      fail("constant_pad_nd", "the amounts ", pad, " cut off more than there is of shape ", x.sizes());
    }
    const auto margin = [&](int64_t amount) {
      Shape shape = result.sizes();
      shape[axis] = std::max<int64_t>(amount, 0);
      return expand(full({}, value, x.options()), shape);
    };
    const Tensor kept = slice(result, axis, -std::min<int64_t>(pad[k], 0), length + std::min<int64_t>(pad[k + 1], 0));
    result = cat({margin(pad[k]), kept, margin(pad[k + 1])}, axis);
  }
  return count == 0 ? clone(x) : result;
}

Tensor tril(const Tensor& x, int64_t diagonal) {
  const OpScope scope("tril");
  return kept_where(heights("tril", x) <= diagonal, x);
}

Tensor triu(const Tensor& x, int64_t diagonal) {
  const OpScope scope("triu");
  return kept_where(heights("triu", x) >= diagonal, x);
}

Tensor diag_embed(const Tensor& x, int64_t offset, int64_t dim1, int64_t dim2) {
  const OpScope scope("diag_embed");
  if (x.dim() == 0) fail("diag_embed", "a 0-d tensor has no axis to put on a diagonal");
  if (offset < -INT32_MAX || offset > INT32_MAX)
    fail("diag_embed", "the offset ", offset, " makes the result too large");
  Shape shape = x.sizes();
  shape.push_back(0);
  const auto [first, second] =
      std::minmax({wrap_axis("diag_embed", dim1, shape), wrap_axis("diag_embed", dim2, shape)});
  if (first == second) fail("diag_embed", "dim1 and dim2 are both axis ", first);
  shape = Shape(std::vector(x.sizes().begin(), x.sizes().end() - 1));
  for (const int64_t axis : {first, second}) shape.insert(axis, x.size(-1) + std::abs(offset));
  return diagonal_grad(shape, x, offset, dim1, dim2);
}

Tensor diag(const Tensor& x, int64_t diagonal) {
  const OpScope scope("diag");
  if (x.dim() != 1 && x.dim() != 2) fail("diag", "shape ", x.sizes(), " is neither a vector's nor a matrix's");
  return x.dim() == 1 ? diag_embed(x, diagonal) : clone(spool::diagonal(x, diagonal));
}

Tensor trace(const Tensor& x) {
  const OpScope scope("trace");
  if (x.dim() != 2) fail("trace", "shape ", x.sizes(), " is not a matrix's");
  return sum(diagonal(x));
}

}  // namespace spool
