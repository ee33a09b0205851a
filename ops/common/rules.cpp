#include <spool/ops/common/rules.h>

#include <optional>

namespace spool::detail {
namespace {

std::optional<Dtype> overrule(std::optional<Dtype> strong, std::optional<Dtype> weak) {
  if (!strong || !weak) return strong ? strong : weak;
  if (category(*weak) <= category(*strong)) return strong;
  return promote_types(*strong, is_floating(*strong) ? kComplex64 : *weak);
}

/// The usual case, at a glance: real tensors of one dtype, each with the first one's shape or a single number.
bool are_alike(const Call& call) {
  const View& first = call.view(0);
  if (!is_floating(first.dtype) || call.input(0).impl().is_number) return false;
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    const View& other = call.view(i);
    if (other.dtype != first.dtype || !(other.sizes.empty() || other.sizes == first.sizes)) return false;
  }
  return true;
}

}  // namespace

Dtype default_of_kind(Dtype dtype) {
  if (is_integral(dtype)) return dtype;
  return promote_types(get_default_dtype(), is_complex(dtype) ? kComplex64 : kFloat32);
}

Dtype result_dtype(Inputs inputs) {
  const Dtype first = inputs[0]->dtype();
  const auto agrees = [&](const Input& input) { return input->dtype() == first; };
  if (!inputs[0]->impl().is_number && std::all_of(inputs.begin() + 1, inputs.end(), agrees)) return first;

  // A gradient function may work on scalars alone, which must then keep the precision that they are stored in.
  const bool only_numbers = std::all_of(inputs.begin(), inputs.end(), [](Input x) { return x->impl().is_number; });
  std::optional<Dtype> arrays;
  std::optional<Dtype> points;
  std::optional<Dtype> numbers;
  for (const Input& input : inputs) {
    const bool is_number = input->impl().is_number && !only_numbers;
    const Dtype dtype = is_number ? default_of_kind(input->dtype()) : input->dtype();
    std::optional<Dtype>& tier = is_number ? numbers : (input->dim() == 0 ? points : arrays);
    tier = promote_types(tier.value_or(dtype), dtype);
  }
  if (arrays == kFloat32 && points == kFloat64) arrays = kFloat64;
  return overrule(arrays, overrule(points, numbers)).value_or(first);
}

Shape broadcast_shape(const Call& call) {
  Shape shape = call.view(0).sizes;
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    const Shape& other = call.view(i).sizes;
    if (!other.empty() && other != shape) shape = broadcast_shapes(call.op.name, shape, other);
  }
  return shape;
}

Result elementwise(const Call& call) {
  if (are_alike(call)) return {call.view(0).sizes, call.view(0).dtype};
  return {broadcast_shape(call), result_dtype(call.inputs)};
}

Result floating_elementwise(const Call& call) {
  if (are_alike(call)) return {call.view(0).sizes, call.view(0).dtype};
  const Dtype dtype = result_dtype(call.inputs);
  return {broadcast_shape(call), is_integral(dtype) ? get_default_dtype() : dtype};
}

Result predicate(const Call& call) { return {broadcast_shape(call), kBool, result_dtype(call.inputs)}; }

void check_fits(const char* op, const Scalar& value, Dtype dtype) {
  if (!visit_dtype(dtype, [&]<class T>(T) { return value.fits<T>(); })) fail(op, value, " does not fit dtype ", dtype);
}

Limits limits_of(Dtype dtype) {
  if (dtype == kFloat16) return {0x1p-14, 1 - 0x1p-11, 65504};
  if (dtype == kBFloat16) return {0x1p-126, 1 - 0x1p-8, 0x1.fep127};
  if (dtype == kFloat32) return {0x1p-126, 1 - 0x1p-24, std::numeric_limits<float>::max()};
  return {0x1p-1022, 1 - 0x1p-53, std::numeric_limits<double>::max()};
}

Tensor number(const char* op, const Scalar& value, const Tensor& other) {
  return number(op, value, other.impl(op).view.dtype);
}

Tensor number(const char* op, const Scalar& value, Dtype other) {
  // Stored as the kernel will compute, where that is known, so that it needs no conversion there.
  return make_number(op, value,
                     is_floating(other) && !is_complex(value.dtype()) ? compute_dtype(other) : value.dtype());
}

Tensor beside(const char* op, const TensorOrScalar& x, const TensorOrScalar& other) {
  if (!x.is_number()) return x.tensor();
  if (other.is_number())
    fail(op, "needs a tensor, but was given only the numbers ", x.number(), " and ", other.number());
  return number(op, x.number(), other.tensor());
}

std::pair<Tensors, Dtype> as_doubles(const char* op, std::initializer_list<TensorOrScalar> arguments) {
  std::vector<Input> tensors;
  for (const TensorOrScalar& x : arguments) {
    const Dtype dtype = x.is_number() ? x.number().dtype() : tensors.emplace_back(x.tensor())->impl(op).view.dtype;
    if (is_complex(dtype)) fail(op, "dtype ", dtype, " is not supported");
  }
  if (tensors.empty()) fail(op, "needs a tensor, but was given only numbers");
  Tensors wide;
  for (const TensorOrScalar& x : arguments)
    wide.push_back(x.is_number() ? tensors[0]->new_full({}, x.number(), kFloat64) : x.tensor().to(kFloat64));
  const Dtype promoted = result_dtype(tensors);
  return {wide, is_integral(promoted) ? get_default_dtype() : promoted};
}

}  // namespace spool::detail
