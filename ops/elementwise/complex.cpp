#include <spool/ops/common/batching.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/views.h>

namespace spool {

using namespace detail;

namespace {

constexpr Op kConj{
    .name = "conj",
    .kind = Kind::kElementwise,
    .result = elementwise,
    .kernel = KernelId::kConj,
    .gradient = [](const Context&, const Tensor& g) -> Gradients { return {chain_conj(g)}; },
};

constexpr Op kViewAsReal{
    .name = "view_as_real",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          View layout = call.view(0);
          if (!is_complex(layout.dtype)) fail(call.op.name, "dtype ", layout.dtype, " is not complex");
          layout.dtype = real_dtype(layout.dtype);
          for (int64_t axis = 0; axis < layout.sizes.rank(); ++axis) layout.strides[axis] *= 2;
          layout.sizes.push_back(2);
          layout.strides.push_back(1);
          return make_view(call.input(0), layout);
        },
    .gradient = [](const Context&, const Tensor& g) -> Gradients { return {view_as_complex(contiguous(g))}; },
    .is_view = true,
};

constexpr Op kViewAsComplex{
    .name = "view_as_complex",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const View& x = call.view(0);
          if (x.dtype != kFloat32 && x.dtype != kFloat64)
            fail(call.op.name, "dtype ", x.dtype, " is not float32 or float64");
          if (x.sizes.empty() || x.sizes.back() != 2) fail(call.op.name, "shape ", x.sizes, " does not end in 2");
          View layout = x;
          layout.dtype = promote_types(x.dtype, kComplex64);
          layout.sizes.erase(x.sizes.rank() - 1);
          layout.strides.erase(x.sizes.rank() - 1);
          bool in_pairs = x.strides.back() == 1;
          for (int64_t axis = 0; axis < layout.sizes.rank(); ++axis) {
            in_pairs = in_pairs && (x.sizes[axis] == 1 || x.strides[axis] % 2 == 0);
            layout.strides[axis] /= 2;
          }
          if (!in_pairs && x.numel > 0)
            fail(call.op.name, "strides ", x.strides, " do not keep pairs together; use contiguous()");
          return make_view(call.input(0), layout);
        },
    .gradient = [](const Context&, const Tensor& g) -> Gradients { return {view_as_real(g)}; },
    .batch =
        [](const Batch& batch) {
          const Tensor& x = batch.call.input(0);
          const auto is_even = [](int64_t stride) { return stride % 2 == 0; };
          return batch.again(
              {x.stride(-1) == 1 && std::all_of(x.strides().begin(), x.strides().end() - 1, is_even) ? x : clone(x)});
        },
    .is_view = true,
};

struct Part {
  Word<bool> is_imaginary;
};

/// It adds no axis, so it works at any rank.
constexpr Op kComplexPart{
    .name = "complex_part",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          View layout = call.view(0);
          layout.dtype = real_dtype(layout.dtype);
          for (int64_t axis = 0; axis < layout.sizes.rank(); ++axis) layout.strides[axis] *= 2;
          if (layout.numel > 0 && call.as<Part>().is_imaginary) layout.advance(1);
          return make_view(call.input(0), layout);
        },
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      return {e.as<Part>().is_imaginary ? complex(number("complex", final_zero(g), g), g) : g};
    },
    .is_view = true,
};

constexpr Op kComplex{
    .name = "complex",
    .kind = Kind::kElementwise,
    .forward =
        [](const Call& call) {
          const Dtype dtype = call.view(0).dtype;
          if ((dtype != kFloat32 && dtype != kFloat64) || call.view(1).dtype != dtype) {
            fail("complex", "the parts are ", dtype, " and ", call.view(1).dtype, ", not both float32 or both float64");
          }
          Tensor result =
              allocate_tensor("complex", broadcast_shape(call), promote_types(dtype, kComplex64), call.device());
          copy_elements("complex", *view_of(real(result)), call.view(0));
          copy_elements("complex", *view_of(imag(result)), call.view(1));
          return result;
        },
    .gradient = [](const Context&, const Tensor& g) -> Gradients {
      return {real(g), imag(g)};
    },
};

}  // namespace

OpList detail::complex_ops() { return {&kConj, &kViewAsReal, &kViewAsComplex, &kComplexPart, &kComplex}; }

Tensor conj(const Tensor& x) { return is_complex(x.impl("conj").view.dtype) ? call_op(kConj, {x}) : x; }
Tensor real(const Tensor& x) { return is_complex(x.impl("real").view.dtype) ? call_op(kComplexPart, {x}) : x; }

Tensor imag(const Tensor& x) {
  if (!is_complex(x.impl("imag").view.dtype)) fail("imag", "dtype ", x.dtype(), " is not complex");
  return call_op(kComplexPart, {x}, Part{true});
}

Tensor view_as_real(const Tensor& x) { return call_op(kViewAsReal, {x}); }
Tensor view_as_complex(const Tensor& x) { return call_op(kViewAsComplex, {x}); }
Tensor complex(const Tensor& real, const Tensor& imag) { return call_op(kComplex, {real, imag}); }

}  // namespace spool
