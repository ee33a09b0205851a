#include <spool/ops/arithmetic.h>
#include <spool/ops/arrange.h>
#include <spool/ops/common/batching.h>
#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/linalg/rows.h>
#include <spool/ops/matmul.h>
#include <spool/ops/views.h>

namespace spool {

using namespace detail;

namespace {

/// The product of two stacks of matrices with one batch shape, either of them transposed.
Tensor product(const Tensor& a, bool transpose_a, const Tensor& b, bool transpose_b, const Tensor& bias = {});
Tensor product_of_rows(const Tensor& a, const Tensor& b, bool transpose_b, const Tensor& bias = {});

struct Transposing {
  std::array<Word<bool>, 2> factors;
};

View oriented(const Call& call, size_t input) {
  View view = call.view(input);
  if (call.as<Transposing>().factors[input]) {
    const int64_t last = view.sizes.rank() - 1;
    std::swap(view.sizes[last - 1], view.sizes[last]);
    std::swap(view.strides[last - 1], view.strides[last]);
    view.refresh();
  }
  return view;
}

/// With one factor that the examples share, they are further rows or columns of a single product.
Tensor product_of_batch(const Batch& batch, const std::function<Tensor(const Tensor&)>& cast) {
  const auto [is_transposed] = batch.call.as<Transposing>();
  const auto factor = [&, flags = is_transposed](size_t i, const Tensor& x) {
    return flags[i] ? mT(cast(x)) : cast(x);
  };
  const Tensor a = factor(0, batch.call.input(0));
  const Tensor b = factor(1, batch.call.input(1));
  if (a.size(-1) == 1) return factor(0, batch.whole(0)) * b;  // an outer product, as in one example's gradient
  if (b.dim() == 2 && batch.has(0)) return matmul(a, b);
  constexpr int64_t kFewColumns = 16;  // with more, each example's own product is quick, and leaves its result dense
  if (a.dim() == 2 && batch.has(1) && b.size(-1) < kFewColumns) return mT(matmul(mT(b), mT(a)));
  if (batch.has(0) != batch.has(1)) return matmul(a, b);
  return product(cast(batch.whole(0)), is_transposed[0], cast(batch.whole(1)), is_transposed[1]);
}

/// Of (a, b) or (a, b, bias). With a bias, both are matrices and `a` is not transposed.
constexpr Op kMatmul{
    .name = "matmul",
    .kind = Kind::kOwnRule,
    .forward =
        [](const Call& call) {
          const View a = oriented(call, 0);
          const View b = oriented(call, 1);
          Shape shape = a.sizes;
          shape[shape.rank() - 1] = b.sizes.back();
          Tensor result = allocate_tensor("matmul", shape, a.dtype, a.device);
          const View* output = view_of(result);
          const std::array inputs{&a, &b, view_of(*call.inputs.back())};
          launch(KernelId::kMatmul, a.dtype, {"matmul", {&output, 1}, {inputs.data(), call.inputs.size()}, {}});
          return result;
        },
    .saves = Saves::kOtherFactor,
    .gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensor& a = e.input(0);
      const Tensor& b = e.input(1);
      const bool ta = e.as<Transposing>().factors[0];
      const bool tb = e.as<Transposing>().factors[1];
      return {if_needed(e, 0, [&] { return ta ? product(b, tb, g, true) : product(g, false, b, !tb); }),
              if_needed(e, 1, [&] { return tb ? product(g, true, a, ta) : product(a, !ta, g, false); }), g};
    },
    .batch =
        [](const Batch& batch) {
          if (batch.call.inputs.size() == 2) return Tensors{product_of_batch(batch, std::identity())};
          const Call& call = batch.call;
          if (!batch.has(1) && !batch.has(2)) {
            const bool is_b_transposed = call.as<Transposing>().factors[1];
            return Tensors{product_of_rows(call.input(0), call.input(1), is_b_transposed, call.input(2))};
          }
          const Tensor result = product_of_batch(batch, widened);  // so that 16-bit floats are rounded once
          return Tensors{result + batch.aligned(2, result.dim() - 1)};
        },
};

Tensor product(const Tensor& a, bool transpose_a, const Tensor& b, bool transpose_b, const Tensor& bias) {
  if (a.is_complex()) {
    const auto times = [&](const Tensor& p, const Tensor& q) { return product(p, transpose_a, q, transpose_b); };
    const Tensor result =
        complex(times(real(a), real(b)) - times(imag(a), imag(b)), times(real(a), imag(b)) + times(imag(a), real(b)));
    return bias.defined() ? result + bias : result;
  }
  const Transposing attributes{{transpose_a, transpose_b}};
  return bias.defined() ? call_op(kMatmul, {a, b, bias}, attributes) : call_op(kMatmul, {a, b}, attributes);
}

/// With one matrix on the right, all the other axes of `a` are rows of a single product.
Tensor product_of_rows(const Tensor& a, const Tensor& b, bool transpose_b, const Tensor& bias) {
  if (a.dim() == 2) return product(a, false, b, transpose_b, bias);
  Shape shape = a.sizes();
  shape[shape.rank() - 1] = b.size(transpose_b ? 0 : 1);
  return reshape(product(a.dim() == 1 ? unsqueeze(a, 0) : flatten(a, 0, -2), false, b, transpose_b, bias), shape);
}

void check_same_dtype(const char* op, const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) fail(op, "dtypes ", a.dtype(), " and ", b.dtype(), " differ; convert one with to()");
  if (a.dtype() == kBool) fail(op, "dtype bool is not supported");
}

Tensor matmul_of_ranks(const char* op, const Tensor& a, int a_rank, const Tensor& b, int b_rank) {
  const OpScope scope(op);
  if (a.dim() != a_rank || b.dim() != b_rank) {
    fail(op, "shapes ", a.sizes(), " and ", b.sizes(), " do not have ", a_rank, " and ", b_rank, " axes; use matmul");
  }
  return matmul(a, b);
}

}  // namespace

OpList detail::matmul_ops() { return {&kMatmul}; }

Tensor detail::with_batch_as_rows(const Tensor& x, const Tensor& matrices,
                                  const std::function<Tensor(const Tensor&, const Tensor&)>& f) {
  const int64_t rank = std::max(x.dim(), matrices.dim());
  Shape shape = x.sizes();
  while (shape.rank() < rank) shape.insert(0, 1);
  Shape order;
  Shape folded;
  Shape kept;  // the shape of `matrices`, without those axes
  for (int64_t axis = 0; axis < rank - 2; ++axis) {
    const int64_t size = rank - axis > matrices.dim() ? 1 : matrices.size(axis - rank);
    (size == 1 ? folded : order).push_back(axis);
    if (size != 1) kept.push_back(size);
  }
  const int64_t first = order.rank();
  for (const int64_t axis : folded) order.push_back(axis);
  for (const int64_t axis : {rank - 2, rank - 1}) {
    order.push_back(axis);
    kept.push_back(matrices.size(axis - rank));
  }
  const Tensor turned = permute(view(x, shape), order);
  const Tensor result = f(flatten(turned, first, -2), view(matrices, kept));
  Shape back = order;
  for (int64_t axis = 0; axis < rank; ++axis) {
    back[order[axis]] = axis;
    shape[axis] = axis < first ? result.size(axis) : axis < rank - 1 ? turned.size(axis) : result.size(-1);
  }
  return permute(reshape(result, shape), back);
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  const OpScope scope("matmul");
  check_same_dtype("matmul", a, b);
  if (a.dim() == 0 || b.dim() == 0 || a.size(-1) != b.size(b.dim() == 1 ? 0 : -2)) {
    fail("matmul", "shapes ", a.sizes(), " and ", b.sizes(), " do not multiply");
  }
  if (b.dim() == 1) return squeeze(product_of_rows(a, unsqueeze(b, 1), false), -1);
  if (b.dim() == 2) return product_of_rows(a, b, false);
  if (a.dim() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);

  const auto batch_of = [](const Tensor& x) { return Shape(std::vector(x.sizes().begin(), x.sizes().end() - 2)); };
  const Shape batch = broadcast_shapes("matmul", batch_of(a), batch_of(b));
  // To repeat a factor costs nothing until its gradient, which has the whole batch. To fold the batch costs copies.
  const auto count = static_cast<double>(checked_numel("matmul", batch));
  const auto repeated = [&](int64_t m, int64_t n) { return count * static_cast<double>(m) * static_cast<double>(n); };
  const double most = 2 * (static_cast<double>(a.numel() + b.numel()) + repeated(a.size(-2), b.size(-1)));
  if (repeated(b.size(-2), b.size(-1)) > most) return contiguous(with_batch_as_rows(a, b, matmul));
  if (repeated(a.size(-2), a.size(-1)) > most) return contiguous(mT(with_batch_as_rows(mT(b), mT(a), matmul)));
  const auto batched = [&](const Tensor& x) {
    Shape shape = batch;
    shape.push_back(x.size(-2));
    shape.push_back(x.size(-1));
    return shape == x.sizes() ? x : expand(x, shape);
  };
  return product(batched(a), false, batched(b), false);
}

Tensor mm(const Tensor& a, const Tensor& b) { return matmul_of_ranks("mm", a, 2, b, 2); }
Tensor dot(const Tensor& a, const Tensor& b) { return matmul_of_ranks("dot", a, 1, b, 1); }
Tensor mv(const Tensor& a, const Tensor& b) { return matmul_of_ranks("mv", a, 2, b, 1); }
Tensor bmm(const Tensor& a, const Tensor& b) { return matmul_of_ranks("bmm", a, 3, b, 3); }

Tensor outer(const Tensor& a, const Tensor& b) {
  const OpScope scope("outer");
  if (a.dim() != 1 || b.dim() != 1) fail("outer", "shapes ", a.sizes(), " and ", b.sizes(), " are not both vectors");
  return unsqueeze(a, 1) * b;
}

Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  const OpScope scope("addmm");
  check_same_dtype("addmm", a, b);
  const bool is_layer =
      a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0) && x.sizes() == Shape{b.size(1)} && x.dtype() == a.dtype();
  if (is_layer && beta.to<std::complex<double>>() == 1.0 && alpha.to<std::complex<double>>() == 1.0)
    return product_of_rows(a, b, false, x);
  return rounded_once(x, a, b, [&](const Tensor& term, const Tensor& left, const Tensor& right) {
    const Tensor product = mm(left, right);
    const Tensor start = expand(term, product.sizes());
    return beta.to<std::complex<double>>() == 0.0 ? product * alpha : add(start * beta, product, alpha);
  });
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const OpScope scope("linear");
  check_same_dtype("linear", x, weight);
  if (x.dim() == 0 || weight.dim() == 0 || weight.dim() > 2 || x.size(-1) != weight.size(-1)) {
    fail("linear", "an input of shape ", x.sizes(), " does not fit a weight of shape ", weight.sizes());
  }
  if (bias.defined()) check_same_dtype("linear", x, bias);
  if (weight.dim() == 2 && (!bias.defined() || bias.sizes() == Shape{weight.size(0)}))
    return product_of_rows(x, weight, true, bias);

  if (!bias.defined()) return matmul(x, t(weight));
  const Tensor result = matmul(widened(x), t(widened(weight)));  // so that 16-bit floats are rounded once
  if (broadcast_shapes("linear", result.sizes(), bias.sizes()) != result.sizes()) {
    fail("linear", "a bias of shape ", bias.sizes(), " does not fit a result of shape ", result.sizes());
  }
  return to(result + bias, x.dtype());
}

}  // namespace spool
