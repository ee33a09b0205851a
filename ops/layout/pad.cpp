#include <spool/ops/common/batching.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/neural/resample.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

enum class Margin : uint8_t { kConstant, kReflect, kReplicate, kCircular };

/// How many elements go before an input, from its last axis back.
struct Indents {
  int32_t before[kMaxRank];

  /// The part of a padded tensor where an input of that shape lies.
  Tensor inside(Tensor padded, const Shape& shape) const {
    for (int64_t axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != padded.size(axis)) padded = narrow(padded, axis, before[shape.rank() - 1 - axis], shape[axis]);
    }
    return padded;
  }
};

/// Of (x, a 0-d constant).
constexpr Op kConstantPad{
    .name = "constant_pad_nd",
    .kind = Kind::kOwnRule,
    .forward =
        [](const Call& call) {
          Tensor padded = empty(*call.shape, call.input(0).options());
          call.as<Indents>().inside(padded.copy_(call.input(1)), call.view(0).sizes).copy_(call.input(0));
          return padded;
        },
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {e.as<Indents>().inside(g, e.input_shape(0)), Tensor()};
    },
    .batch =
        [](const Batch& batch) {
          return batch.again({batch.whole(0), batch.call.input(1)});
        },
};

/// Negative amounts cut.
Tensor with_constant(const char* op, Tensor x, IntArrayRef amounts, const Scalar& value) {
  Shape shape = x.sizes();
  Indents indents{};
  for (int64_t k = 0; k < std::ssize(amounts) / 2; ++k) {
    const int64_t axis = x.dim() - 1 - k;
    const int64_t before = amounts[2 * k];
    const int64_t after = amounts[2 * k + 1];
    if (std::max(before, after) > INT32_MAX) fail(op, "the amounts ", amounts, " are past the limit of 2^31 - 1");
    if (std::min(before, after) < 0)
      x = slice(x, axis, -std::min<int64_t>(before, 0), shape[axis] + std::min<int64_t>(after, 0));
    indents.before[k] = static_cast<int32_t>(std::max<int64_t>(before, 0));
    shape[axis] += before + after;
  }
  return call_op(kConstantPad, {x, full({}, value, x.options())}, indents, shape);
}

/// So many elements, to go before or after `x` along that axis.
Tensor margin_of(const char* op, const Tensor& x, int64_t axis, int64_t count, bool is_after, Margin kind) {
  const int64_t length = x.size(axis);
  Shape shape = x.sizes();
  shape[axis] = count;
  if (length == 0 || (kind == Margin::kReflect && count >= length) || (kind == Margin::kCircular && count > length))
    fail(op, "an axis of ", length, " is too short for a margin of ", count);
  if (kind == Margin::kReplicate) return expand(narrow(x, axis, is_after ? length - 1 : 0, 1), shape);
  if (kind == Margin::kReflect) return flip(narrow(x, axis, is_after ? length - 1 - count : 1, count), axis);
  return narrow(x, axis, is_after ? 0 : length - count, count);
}

/// In one pass, for the usual margins round lines and images. Otherwise it is undefined.
Tensor by_resampling(const Tensor& x, IntArrayRef amounts, Margin kind) {
  const int64_t axes = std::ssize(amounts) / 2;
  if ((kind != Margin::kReflect && kind != Margin::kReplicate) || axes < 1 || axes > 2 || !can_resample(x, axes))
    return {};
  Shape shape = x.sizes();
  Resampling map{};
  for (int64_t k = 0; k < axes; ++k) {
    int64_t& length = shape[x.dim() - 1 - k];
    const auto [least, most] = std::minmax({amounts[2 * k], amounts[2 * k + 1]});
    if (least < 0 || most >= std::min<int64_t>(length, INT32_MAX)) return {};
    length += least + most;
    (k == 0 ? map.across : map.down) = {.rule = kind == Margin::kReflect ? Sampling::kReflect : Sampling::kReplicate,
                                        .padding = static_cast<int32_t>(amounts[2 * k])};
  }
  return resampled(x, axes, shape, map);
}

Tensor with_margins(const char* op, const Tensor& x, IntArrayRef amounts, Margin kind, const Scalar& value = 0) {
  const OpScope scope(op);
  const auto count = static_cast<int64_t>(amounts.size());
  if (count % 2 != 0 || count > 2 * x.dim())
    fail(op, "the amounts ", amounts, " are not pairs for axes of shape ", x.sizes());
  for (int64_t k = 0; k < count; k += 2) {
    const int64_t length = x.size(x.dim() - 1 - k / 2);
    if (amounts[k] < -length || amounts[k + 1] < -length - std::min<int64_t>(amounts[k], 0))
      fail(op, "the amounts ", amounts, " cut off more than there is of shape ", x.sizes());
  }
  if (count == 0) return clone(x);
  if (kind == Margin::kConstant) return with_constant(op, x, amounts, value);
  if (Tensor padded = by_resampling(x, amounts, kind); padded.defined()) return padded;
  Tensor result = x;
  for (int64_t k = 0; k < count; k += 2) {
    const int64_t axis = x.dim() - 1 - k / 2;
    const int64_t length = x.size(axis);
    const int64_t before = amounts[k];
    const int64_t after = amounts[k + 1];
    Tensors parts{slice(result, axis, -std::min<int64_t>(before, 0), length + std::min<int64_t>(after, 0))};
    // As in LibTorch, only a circle closes round what is left after a cut.
    const Tensor source = kind == Margin::kCircular ? parts[0] : result;
    if (before > 0) parts.insert(parts.begin(), margin_of(op, source, axis, before, false, kind));
    if (after > 0) parts.push_back(margin_of(op, source, axis, after, true, kind));
    result = cat(parts, axis);
  }
  return result;
}

Tensor padded_images(const char* op, const Tensor& x, IntArrayRef amounts, int64_t axes, Margin kind) {
  const OpScope scope(op);
  if (x.dim() != axes + 1 && x.dim() != axes + 2)
    fail(op, "shape ", x.sizes(), " has neither ", axes + 1, " axes nor ", axes + 2);
  if (std::ssize(amounts) != 2 * axes) fail(op, "the amounts ", amounts, " are not ", 2 * axes, " numbers");
  return with_margins(op, x, amounts, kind);
}

}  // namespace

OpList detail::pad_ops() { return {&kConstantPad}; }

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
