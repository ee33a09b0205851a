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

/// The elements on that diagonal and on one side of it, and zeros for the rest.
Tensor triangle_of(const char* op, const Tensor& x, int64_t diagonal, bool is_upper) {
  const OpScope scope(op);
  if (x.dim() < 2) fail(op, "shape ", x.sizes(), " has fewer than two axes");
  const int64_t rows = x.size(-2);
  const int64_t columns = x.size(-1);
  // Floats compare quickest, and hold every position below 2^24.
  const TensorOptions counting = TensorOptions(rows + columns < 1 << 24 ? kFloat32 : kInt64).device(x.device());
  const int64_t first = std::clamp(diagonal, -rows, columns);
  const Tensor across = arange(columns, counting);
  const Tensor edges = unsqueeze(arange(first, first + rows, counting), 1);
  return where(is_upper ? across >= edges : across <= edges, x, zeros({}, x.options()));
}

Tensor triangle_indices(const char* op, int64_t rows, int64_t columns, int64_t offset, bool is_upper,
                        const TensorOptions& options) {
  const OpScope scope(op);
  if (std::min(rows, columns) < 0 || std::max(rows, columns) > (1 << 30))
    fail(op, "the sizes ", rows, " and ", columns, " are not from 0 to 2^30");
  // Row i has so many columns, plus i, on the lower side of the cut, as far as the matrix reaches.
  const int64_t cut = std::clamp(offset, -rows, columns) + (is_upper ? 0 : 1);
  const auto triangle = [](int64_t side) { return side > 0 ? side * (side - 1) / 2 : 0; };
  const auto past = [&](int64_t column) { return triangle(cut + rows - column) - triangle(cut - column); };
  const int64_t lower = past(0) - past(columns);
  const TensorOptions counting = TensorOptions(kInt64).device(options.device());
  const Tensor turns = arange(is_upper ? rows * columns - lower : lower, counting);
  const Tensor cuts = clamp(arange(turns.numel() == 0 ? 0 : rows, counting) + cut, 0, columns);
  const Tensor ends = cumsum(is_upper ? columns - cuts : cuts, 0);
  const Tensor row = searchsorted(ends, turns, false, true);
  const Tensor column = turns + gather(is_upper ? columns - ends : cuts - ends, 0, row);
  return to(stack({row, column}), options);
}

Tensor rolled(const Tensor& x, int64_t shift, int64_t dim) {
  const int64_t length = x.size(dim);
  const int64_t tail = length == 0 ? 0 : (shift % length + length) % length;
  return cat({slice(x, dim, length - tail), slice(x, dim, 0, length - tail)}, dim);
}

/// A copy of `x`, whose last three axes are split into `parts`, put in that order, and joined as `joined`.
Tensor shuffled(const Tensor& x, Shape parts, IntArrayRef order, IntArrayRef joined) {
  std::vector<int64_t> shape(x.sizes().begin(), x.sizes().end() - 3);
  parts.insert(0, checked_numel("pixel_shuffle", Shape(shape)));
  shape.insert(shape.end(), joined.begin(), joined.end());
  return view(clone(permute(reshape(x, parts), order)), shape);
}

}  // namespace

Tensor unflatten(const Tensor& x, int64_t dim, IntArrayRef sizes) {
  const OpScope scope("unflatten");
  if (x.dim() == 0 || sizes.empty())
    fail("unflatten", "axis ", dim, " of shape ", x.sizes(), " cannot be split into ", sizes);
  const int64_t axis = wrap_axis("unflatten", dim, x.sizes());
  // The sizes must fit that axis, even where another is empty.
  std::vector<int64_t> parts = sizes.vec();
  const auto open = std::find(parts.begin(), parts.end(), -1);
  if (open != parts.end()) *open = 1;
  const int64_t known = checked_numel("unflatten", checked_shape("unflatten", parts));
  if (open == parts.end() ? known != x.size(axis) : known == 0 || x.size(axis) % known != 0)
    fail("unflatten", "axis ", dim, " of shape ", x.sizes(), " cannot be split into ", sizes);
  if (open != parts.end()) *open = x.size(axis) / known;
  parts.insert(parts.begin(), x.sizes().begin(), x.sizes().begin() + axis);
  parts.insert(parts.end(), x.sizes().begin() + axis + 1, x.sizes().end());
  return view(x, parts);
}

Tensor movedim(const Tensor& x, IntArrayRef source, IntArrayRef destination) {
  const OpScope scope("movedim");
  if (source.size() != destination.size())
    fail("movedim", "the axes ", source, " and the places ", destination, " differ in number");
  const AxisMask moved = axis_mask("movedim", source, x.sizes());
  const AxisMask taken = axis_mask("movedim", destination, x.sizes());
  std::vector<int64_t> order(x.dim());
  for (size_t k = 0; k < source.size() && x.dim() > 0; ++k)
    order[wrap_axis("movedim", destination[k], x.sizes())] = wrap_axis("movedim", source[k], x.sizes());
  for (int64_t place = 0, axis = 0; place < x.dim(); ++place) {
    while (has_axis(moved, axis)) ++axis;
    if (!has_axis(taken, place)) order[place] = axis++;
  }
  return permute(x, order);
}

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

Tensor repeat_interleave(const Tensor& x, int64_t repeats, std::optional<int64_t> dim) {
  const OpScope scope("repeat_interleave");
  if (repeats < 0) fail("repeat_interleave", "the count ", repeats, " is negative");
  if (!dim || x.dim() == 0) return repeat_interleave(flatten(x), repeats, dim.value_or(0));
  const int64_t axis = wrap_axis("repeat_interleave", *dim, x.sizes());
  Shape shape = x.sizes();
  check_rank("repeat_interleave", shape.size() + 1);
  shape.insert(axis + 1, repeats);
  return flatten(clone(expand(unsqueeze(x, axis + 1), shape)), axis, axis + 1);
}

Tensor roll(const Tensor& x, IntArrayRef shifts, IntArrayRef dims) {
  const OpScope scope("roll");
  if (shifts.size() != std::max<size_t>(dims.size(), 1))
    fail("roll", "the shifts ", shifts, " do not match the axes ", dims);
  if (dims.empty()) return view(rolled(flatten(x), shifts[0], 0), x.sizes());
  Tensor result = x;
  for (size_t k = 0; k < dims.size(); ++k) result = rolled(result, shifts[k], dims[k]);
  return result;
}

Tensors meshgrid(const Tensors& vectors, std::string_view indexing) {
  const OpScope scope("meshgrid");
  if (indexing != "ij" && indexing != "xy") fail("meshgrid", "the indexing '", indexing, "' is neither 'ij' nor 'xy'");
  if (vectors.empty()) fail("meshgrid", "the list of tensors is empty");
  check_rank("meshgrid", vectors.size());
  Shape shape;
  for (const Tensor& each : vectors) {
    if (each.dim() > 1) fail("meshgrid", "shape ", each.sizes(), " is not a vector's");
    shape.push_back(each.numel());
  }
  Tensors grids;
  for (int64_t axis = 0; axis < shape.rank(); ++axis) {
    const Tensor grid = spread(flatten(vectors[axis]), ~(AxisMask{1} << axis), shape);
    grids.push_back(indexing == "xy" && shape.rank() > 1 ? transpose(grid, 0, 1) : grid);
  }
  return grids;
}

Tensor pixel_shuffle(const Tensor& x, int64_t factor) {
  const OpScope scope("pixel_shuffle");
  if (x.dim() < 3 || factor < 1 || factor > INT32_MAX || x.size(-3) % (factor * factor) != 0)
    fail("pixel_shuffle", "shape ", x.sizes(), " is not [..., C r r, H, W] for r = ", factor);
  const int64_t channels = x.size(-3) / factor / factor;
  const auto longer = [&](int64_t dim) { return checked_numel("pixel_shuffle", {x.size(dim), factor}); };
  return shuffled(x, {channels, factor, factor, x.size(-2), x.size(-1)}, {0, 1, 4, 2, 5, 3},
                  {channels, longer(-2), longer(-1)});
}

Tensor pixel_unshuffle(const Tensor& x, int64_t factor) {
  const OpScope scope("pixel_unshuffle");
  if (x.dim() < 3 || factor < 1 || x.size(-2) % factor != 0 || x.size(-1) % factor != 0)
    fail("pixel_unshuffle", "shape ", x.sizes(), " is not [..., C, H r, W r] for r = ", factor);
  const int64_t height = x.size(-2) / factor;
  const int64_t width = x.size(-1) / factor;
  return shuffled(x, {x.size(-3), height, factor, width, factor}, {0, 1, 3, 5, 2, 4},
                  {checked_numel("pixel_unshuffle", {x.size(-3), factor, factor}), height, width});
}

Tensor tril(const Tensor& x, int64_t diagonal) { return triangle_of("tril", x, diagonal, false); }
Tensor triu(const Tensor& x, int64_t diagonal) { return triangle_of("triu", x, diagonal, true); }

Tensor tril_indices(int64_t rows, int64_t columns, int64_t offset, const TensorOptions& options) {
  return triangle_indices("tril_indices", rows, columns, offset, false, options);
}

Tensor triu_indices(int64_t rows, int64_t columns, int64_t offset, const TensorOptions& options) {
  return triangle_indices("triu_indices", rows, columns, offset, true, options);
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
