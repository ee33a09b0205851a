#include <spool/core/observer.h>
#include <spool/core/op.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/compare.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/in_place.h>
#include <spool/ops/reduce.h>
#include <spool/ops/views.h>

#include <cmath>

namespace spool {

using namespace detail;

namespace {

Tensor allocate(const Call& call) {
  const auto [dtype, device] = call.as<Placement>();
  return allocate_tensor(call.op.name, *call.shape, dtype, device);
}

constexpr Op kEmpty{.name = "empty", .kind = Kind::kSource, .forward = allocate};

/// Of a number.
constexpr Op kFull{
    .name = "full",
    .kind = Kind::kSource,
    .forward =
        [](const Call& call) {
          Tensor result = allocate(call);
          copy_elements(call.op.name, *view_of(result), call.view(0));
          return result;
        },
};

struct Range : Placement {
  Word<Dtype> computed;
  Counting counting;
};

constexpr Op kArange{
    .name = "arange",
    .kind = Kind::kSource,
    .forward =
        [](const Call& call) {
          Tensor result = allocate(call);
          launch(call.op.name, KernelId::kArange, call.as<Range>().computed, {view_of(result)}, {},
                 call.as<Range>().counting);
          return result;
        },
};

Placement placement_of(const TensorOptions& options) { return {options.dtype(), resolved(options.device())}; }

Tensor filled(const char* op, IntArrayRef sizes, const Scalar& value, const TensorOptions& options) {
  const OpScope scope(op);
  const Dtype dtype = options.dtype();
  check_fits(op, value, dtype);
  return finish(call_op(kFull, {number(op, value, dtype)}, placement_of(options), checked_shape(op, sizes)), options);
}

TensorOptions like(const char* op, const Tensor& x, const TensorOptions& options) {
  x.impl(op);
  return options.or_else(x.options());
}

/// A copy of numbers that a user wrote down.
Tensor from_values(const Tensor& values, const TensorOptions& options) {
  const OpScope scope("tensor");
  const TensorOptions target = options.or_else(values.dtype()).or_else(Device(kCPU)).requires_grad(false);
  if (is_integral(target.dtype()) && target.dtype() != values.dtype() && values.numel() > 0) {
    const auto unseen = Observer::mute();
    for (const Tensor& end : {min(real(values)), max(real(values))}) check_fits("tensor", end.item(), target.dtype());
  }
  const Tensor result = to(values, target);
  return finish(result.is_same(values) ? clone(values) : result, options);
}

int64_t range_length(const Scalar& start, const Scalar& end, const Scalar& step, bool integers) {
  // 64 bits of fraction hold every int64, and their difference closely enough for any length that fits in memory.
  const auto wide = [](const Scalar& value) { return value.to<long double>(); };
  const double steps = integers ? static_cast<double>(std::ceil((wide(end) - wide(start)) / wide(step)))
                                : std::ceil((end.to<double>() - start.to<double>()) / step.to<double>());
  const bool backwards = (wide(end) - wide(start)) * wide(step) < 0;
  if (backwards || !(steps < 0x1p58) || !std::isfinite(steps) || !std::isfinite(step.to<double>())) {
    fail("arange", "steps of ", step, " do not lead from ", start, " to ", end);
  }
  return static_cast<int64_t>(steps);
}

}  // namespace

namespace detail {

Literal::Literal(std::initializer_list<Literal> rows) {
  const OpScope scope("tensor");
  if (rows.size() > 0) shape = rows.begin()->shape;
  for (const Literal& row : rows) {
    if (row.shape != shape) fail("tensor", "rows of shapes ", shape, " and ", row.shape, " do not make a tensor");
    values.insert(values.end(), row.values.begin(), row.values.end());
  }
  shape.insert(0, static_cast<int64_t>(rows.size()));
}

Tensor tensor_from_array(const void* data, size_t count, Dtype stored, const TensorOptions& options) {
  return from_values(from_blob(const_cast<void*>(data), static_cast<int64_t>(count), stored), options);
}

Tensor finish(Tensor tensor, const TensorOptions& options) {
  if (options.requires_grad()) tensor.requires_grad_();
  return tensor;
}

}  // namespace detail

Tensor empty(IntArrayRef sizes, const TensorOptions& options) {
  const OpScope scope("empty");
  return finish(call_op(kEmpty, {}, placement_of(options), checked_shape("empty", sizes)), options);
}
Tensor zeros(IntArrayRef sizes, const TensorOptions& options) { return filled("zeros", sizes, 0, options); }
Tensor ones(IntArrayRef sizes, const TensorOptions& options) { return filled("ones", sizes, 1, options); }

Tensor full(IntArrayRef sizes, const Scalar& value, const TensorOptions& options) {
  return filled("full", sizes, value, options.or_else(default_of_kind(value.dtype())));
}

Tensor empty_like(const Tensor& x, const TensorOptions& options) {
  const TensorOptions complete = like("empty_like", x, options);
  return empty(x.sizes(), complete);
}

Tensor full_like(const Tensor& x, const Scalar& value, const TensorOptions& options) {
  const TensorOptions complete = like("full_like", x, options);
  return filled("full_like", x.sizes(), value, complete);
}

Tensor zeros_like(const Tensor& x, const TensorOptions& options) {
  return full_like(x, 0, like("zeros_like", x, options));
}
Tensor ones_like(const Tensor& x, const TensorOptions& options) {
  return full_like(x, 1, like("ones_like", x, options));
}

Tensor arange(const Scalar& end, const TensorOptions& options) { return arange(0, end, 1, options); }
Tensor arange(const Scalar& start, const Scalar& end, const TensorOptions& options) {
  return arange(start, end, 1, options);
}

Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, const TensorOptions& options) {
  const Dtype widest = std::max({start.dtype(), end.dtype(), step.dtype(), kInt64});
  if (is_complex(widest)) fail("arange", "complex numbers have no order");
  const OpScope scope("arange");
  const Range range{placement_of(options.or_else(default_of_kind(widest))),
                    widest,
                    {start.to<int64_t>(), step.to<int64_t>(), start.to<double>(), step.to<double>()}};
  return finish(call_op(kArange, {}, range, {range_length(start, end, step, widest == kInt64)}), options);
}

Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options) {
  const OpScope scope("linspace");
  if (steps < 0) fail("linspace", "the number of steps ", steps, " is negative");
  const TensorOptions exact = TensorOptions(kFloat64).device(options.device());
  const Tensor index = arange(steps, exact);
  const auto intervals = static_cast<double>(std::max<int64_t>(steps - 1, 1));
  const double step = (end / 2 - start / 2) / intervals * 2;  // the whole span may overflow
  // Each half is measured from its own end, so that both ends are exact.
  const Tensor values = where(index < intervals / 2, start + index * step, end - (intervals - index) * step);
  return finish(to(values, options.dtype()), options);
}

Tensor eye(int64_t n, const TensorOptions& options) { return eye(n, n, options); }

Tensor eye(int64_t rows, int64_t columns, const TensorOptions& options) {
  const OpScope scope("eye");
  const Shape shape = checked_shape("eye", {rows, columns});
  return finish(diagonal_grad(shape, ones(std::min(rows, columns), options.requires_grad(false))), options);
}

Tensor from_blob(void* data, IntArrayRef sizes, const TensorOptions& options) {
  return from_blob(data, sizes, std::function<void(void*)>(), options);
}

Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, const TensorOptions& options) {
  return from_blob(data, sizes, strides, {}, options);
}

Tensor from_blob(void* data, IntArrayRef sizes, std::function<void(void*)> deleter, const TensorOptions& options) {
  return from_blob(data, sizes, dense_strides(checked_shape("from_blob", sizes)), std::move(deleter), options);
}

Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, std::function<void(void*)> deleter,
                 const TensorOptions& options) {
  View view;
  view.data = static_cast<std::byte*>(data);
  view.dtype = options.or_else(kFloat32).dtype();  // a default elsewhere does not change what the memory holds
  view.sizes = checked_shape("from_blob", sizes);
  bool fits = strides.size() == sizes.size();
  for (size_t axis = 0; fits && axis < sizes.size(); ++axis) {
    fits = strides[axis] >= 0 && strides[axis] <= (int64_t{1} << 58) / std::max<int64_t>(sizes[axis], 1);
  }
  if (!fits) fail("from_blob", "strides ", strides, " do not fit shape ", sizes);
  view.strides = Shape(strides);
  view.refresh();
  if (data == nullptr && view.numel > 0) fail("from_blob", "the pointer for shape ", sizes, " is null");
  view.device = resolved(options.device());
  if (view.numel > 0 && !view.device.is_cpu() && !backend(view.device).owns(view.device, data)) {
    fail("from_blob", "the pointer ", data, " is not to memory of ", view.device, "; borrow it first, then call to()");
  }
  if (reinterpret_cast<uintptr_t>(data) % element_size(real_dtype(view.dtype)) != 0) {
    fail("from_blob", "the pointer ", data, " is not aligned for ", view.dtype);
  }
  // Checked first, since after an error the memory is still the caller's.
  if (options.requires_grad() && is_integral(view.dtype))
    fail("from_blob", "a tensor of dtype ", view.dtype, " cannot have a gradient");
  if (deleter && !view.device.is_cpu()) {
    deleter = [device = view.device, release = std::move(deleter)](void* memory) {
      backend(device).drain(device);  // kernels may still be using it
      release(memory);
    };
  }
  return finish(make_tensor(view, Storage::wrap(data, std::move(deleter))), options);
}

Tensor tensor(const Literal& values, const TensorOptions& options) {
  const OpScope scope("tensor");
  Dtype widest = values.values.empty() ? kFloat64 : kBool;
  for (const Scalar& value : values.values) widest = std::max(widest, value.dtype());
  const Tensor exact = allocate_tensor("tensor", values.shape, widest, kCPU);
  visit_dtype(widest, [&]<class T>(T) {
    std::transform(values.values.begin(), values.values.end(), reinterpret_cast<T*>(view_of(exact)->data),
                   [](const Scalar& value) { return value.to<T>(); });
  });
  return from_values(exact, options.or_else(default_of_kind(widest)));
}

}  // namespace spool
