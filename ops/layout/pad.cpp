#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

enum class Margin : uint8_t { kConstant, kReflect, kReplicate, kCircular };

/// So many elements, to go before or after `x` along that axis.
Tensor margin_of(const char* op, const Tensor& x, int64_t axis, int64_t count, bool is_after, Margin kind,
                 const Scalar& value) {
  const int64_t length = x.size(axis);
  Shape shape = x.sizes();
  shape[axis] = count;
  if (kind == Margin::kConstant) return expand(full({}, value, x.options()), shape);
  if (length == 0 || (kind == Margin::kReflect && count >= length) || (kind == Margin::kCircular && count > length))
    fail(op, "an axis of ", length, " is too short for a margin of ", count);
  if (kind == Margin::kReplicate) return expand(narrow(x, axis, is_after ? length - 1 : 0, 1), shape);
  if (kind == Margin::kReflect) return flip(narrow(x, axis, is_after ? length - 1 - count : 1, count), axis);
  return narrow(x, axis, is_after ? 0 : length - count, count);
}

Tensor with_margins(const char* op, const Tensor& x, IntArrayRef amounts, Margin kind, const Scalar& value = 0) {
  const OpScope scope(op);
  const auto count = static_cast<int64_t>(amounts.size());
  if (count % 2 != 0 || count > 2 * x.dim())
    fail(op, "the amounts ", amounts, " are not pairs for axes of shape ", x.sizes());
  Tensor result = x;
  for (int64_t k = 0; k < count; k += 2) {
    const int64_t axis = x.dim() - 1 - k / 2;
    const int64_t length = x.size(axis);
    const int64_t before = amounts[k];
    const int64_t after = amounts[k + 1];
    if (before < -length || after < -length - std::min<int64_t>(before, 0))
      fail(op, "the amounts ", amounts, " cut off more than there is of shape ", x.sizes());
    Tensors parts{slice(result, axis, -std::min<int64_t>(before, 0), length + std::min<int64_t>(after, 0))};
    // As in LibTorch, only a circle closes round what is left after a cut.
    const Tensor source = kind == Margin::kCircular ? parts[0] : result;
    if (before > 0) parts.insert(parts.begin(), margin_of(op, source, axis, before, false, kind, value));
    if (after > 0) parts.push_back(margin_of(op, source, axis, after, true, kind, value));
    result = cat(parts, axis);
  }
  return count == 0 ? clone(x) : result;
}

Tensor padded_images(const char* op, const Tensor& x, IntArrayRef amounts, int64_t axes, Margin kind) {
  const OpScope scope(op);
  if (x.dim() != axes + 1 && x.dim() != axes + 2)
    fail(op, "shape ", x.sizes(), " has neither ", axes + 1, " axes nor ", axes + 2);
  if (std::ssize(amounts) != 2 * axes) fail(op, "the amounts ", amounts, " are not ", 2 * axes, " numbers");
  return with_margins(op, x, amounts, kind);
}

}  // namespace

Tensor pad(const Tensor& x, IntArrayRef amounts, std::string_view mode, std::optional<double> value) {
  constexpr std::array<std::string_view, 4> kModes{"constant", "reflect", "replicate", "circular"};
  const auto* found = std::find(kModes.begin(), kModes.end(), mode);
  if (found == kModes.end())
    fail("pad", "the mode '", mode, "' is not 'constant', 'reflect', 'replicate' or 'circular'");
  if (mode != "constant" && value.value_or(0) != 0) fail("pad", "the mode '", mode, "' takes no value");
  return with_margins("pad", x, amounts, static_cast<Margin>(found - kModes.begin()), value.value_or(0));
}

Tensor constant_pad_nd(const Tensor& x, IntArrayRef amounts, const Scalar& value) {
  return with_margins("constant_pad_nd", x, amounts, Margin::kConstant, value);
}

Tensor reflection_pad1d(const Tensor& x, IntArrayRef amounts) {
  return padded_images("reflection_pad1d", x, amounts, 1, Margin::kReflect);
}

Tensor reflection_pad2d(const Tensor& x, IntArrayRef amounts) {
  return padded_images("reflection_pad2d", x, amounts, 2, Margin::kReflect);
}

Tensor replication_pad1d(const Tensor& x, IntArrayRef amounts) {
  return padded_images("replication_pad1d", x, amounts, 1, Margin::kReplicate);
}

Tensor replication_pad2d(const Tensor& x, IntArrayRef amounts) {
  return padded_images("replication_pad2d", x, amounts, 2, Margin::kReplicate);
}

}  // namespace spool
