// With A = V diag(x) V' and E = V' dA V, element (i, j) of V' f(A + dA) V is the series of Daleckii and Krein:
//
//   f[x_i] (if i = j) + f[x_i, x_j] E_ij + sum over k of f[x_i, x_k, x_j] E_ik E_kj + ...
//
// V and x are constants there, so ties do no harm, and the series up to order k has the right derivatives up to k.
// Nobody knows beforehand how many will be taken. So each backward pass differentiates a series that is just long
// enough, and leaves an op on the tape that knows how to take the next.
#include <spool/autograd/grad.h>
#include <spool/autograd/graph/tracer.h>
#include <spool/autograd/matrix_function.h>
#include <spool/autograd/tape/sweep.h>
#include <spool/autograd/transforms.h>
#include <spool/autograd/transforms/batched.h>
#include <spool/autograd/transforms/divided_differences.h>
#include <spool/core/grad_mode.h>
#include <spool/ops/common/batching.h>
#include <spool/ops/common/chain_rule.h>
#include <spool/ops/linalg/matrices.h>

#include <cmath>
#include <numeric>

namespace spool {

using namespace detail;

namespace {

constexpr const char* kSymmetricFunction = "linalg_symmetric_function";

/// A function whose derivatives are right up to that order in its first input, and to any order in the others.
using Series = std::function<Tensors(const Tensors& inputs, int order)>;

/// The gradients of the inputs at the positions `wanted`, from all `count` inputs and then a seed for each output.
Series gradient_series(const Series& series, size_t count, const std::vector<size_t>& wanted) {
  return [=](const Tensors& all, int order) {
    const bool creates_graph = GradMode::is_enabled();
    const AutoGradMode recording(true);
    Tensors inputs(all.begin(), all.begin() + count);
    Tensors own;
    for (const size_t i : wanted) inputs[i] = own.emplace_back(with_own_entry(inputs[i]));
    return pull_back(series(inputs, order), {all.begin() + count, all.end()}, own, creates_graph);
  };
}

/// Takes the inputs of a series and then its outputs, and gives those outputs a place on the tape.
class SeriesOp : public RuntimeOp {
 public:
  /// `order` is how many derivatives in the first input have gone into the outputs.
  static Tensors attach(Series series, int order, Tensors inputs, const Tensors& outputs) {
    const auto op = std::make_shared<SeriesOp>(std::move(series), order, inputs.size());
    inputs.insert(inputs.end(), outputs.begin(), outputs.end());
    return call_many(*op, inputs);
  }

  SeriesOp(Series series, int order, size_t count) : series_(std::move(series)), order_(order), count_(count) {
    name = kSymmetricFunction;
    kind = Kind::kOwnRule;
    loses_marks = true;
    is_repeatable = false;
    forward_many = [](const Call& call) {
      Outputs outputs{{}, std::vector<uint32_t>(static_cast<const SeriesOp&>(call.op).count_)};
      std::iota(outputs.chosen.begin(), outputs.chosen.end(), 0);
      for (const Input& output : call.inputs.subspan(outputs.chosen.size())) outputs.tensors.push_back(clone(*output));
      return outputs;
    };
    gradient = [](const Context& e, const Tensor&) { return static_cast<const SeriesOp&>(e.op()).pass_back(e); };
    batch = [](const Batch& all) { return static_cast<const SeriesOp&>(all.call.op).run_batch(all); };
  }

 private:
  Gradients pass_back(const Context& e) const {
    const OpScope scope(kSymmetricFunction);
    std::vector<size_t> wanted;
    for (size_t i = 0; i < count_; ++i) {
      if (e.needs(i)) wanted.push_back(i);
    }
    Tensors inputs = e.chosen();
    for (const Tensor& seed : gradients_or_zeros(e)) inputs.push_back(seed);
    const Series next = gradient_series(series_, count_, wanted);
    const int order = order_ + (e.needs(0) ? 1 : 0);
    Tensors found;
    {
      const NoGradGuard off_the_tape;
      const ScopedValue plain_sweeps(zero_rule, ZeroRule{});
      for (const Tensor& input : inputs) found.push_back(input.detach());
      found = next(found, order);
    }
    if (GradMode::is_enabled()) found = attach(next, order, inputs, found);
    Gradients gradients(e.input_count());
    for (size_t k = 0; k < wanted.size(); ++k) gradients[wanted[k]] = found[k];
    return gradients;
  }

  Tensors run_batch(const Batch& all) const {
    const Series batched = [one = series_](const Tensors& inputs, int order) {
      return vmap(ManyToManyFunction([&](const Tensors& example) { return one(example, order); }))(inputs);
    };
    const Tensors wholes = all.wholes();
    return attach(batched, order_, {wholes.begin(), wholes.begin() + count_}, {wholes.begin() + count_, wholes.end()});
  }

  Series series_;
  int order_;
  size_t count_;
};

/// `f`, recorded on one eigenvalue of each matrix.
struct ScalarFunction {
  Program program;
  double rounding;

  /// For points that lie along the first axis.
  Tensor operator()(const Tensor& points, const Tensors& closed_over) const {
    Tensors inputs{points};
    inputs.insert(inputs.end(), closed_over.begin(), closed_over.end());
    std::vector<bool> is_batched(inputs.size());
    is_batched[0] = true;
    return run_on_batch(program, inputs, is_batched, points.size(0))[0];
  }
};

/// From [..., n] to [n, ..., 1].
Tensor as_points(const Tensor& values) { return contiguous(transpose(unsqueeze(values, 0), 0, -1)); }

Tensor with_eigenvalues(const Tensor& vectors, const Tensor& values) {
  return matmul(vectors * unsqueeze(values, -2), mT(vectors));
}

void check_series_length(const Tensor& a, int order) {
  if (order > 4) fail(kSymmetricFunction, "a derivative of order ", order, " in the matrix is past the limit of 4");
  if (order > 1 && static_cast<double>(a.numel()) * std::pow(a.size(-1), order - 1) > 0x1p25)
    fail(kSymmetricFunction, "a derivative of order ", order, " at shape ", a.sizes(),
         " is past the limit of 2^25 numbers");
}

/// The series that opens this file, of A, x, V and what `f` closed over.
Tensor daleckii_krein(const ScalarFunction& f, const Tensors& inputs, int order) {
  const Tensor& a = inputs[0];
  check_series_length(a, order);
  const int64_t n = a.size(-1);
  const int64_t count = a.numel() / (n * n);
  const auto of_points = [&](const Tensor& points) { return f(points, {inputs.begin() + 3, inputs.end()}); };
  Tensors tables = divided_differences(of_points, as_points(inputs[1]), order, f.rounding);
  for (Tensor& table : tables) table = t(reshape(table, {-1, count}));

  const Tensor vectors = reshape(inputs[2], {count, n, n});
  const Tensor step = matmul(matmul(mT(vectors), reshape(symmetric_part(a - a.detach()), {count, n, n})), vectors);
  Tensor total = diag_embed(tables[0]);
  for (int k = 1; k <= order; ++k) {
    Tensor term = reshape(tables[k], {count, n, n, -1}) * unsqueeze(step, -1);
    for (int inner = 1; inner < k; ++inner)
      term = sum(reshape(term, {count, n, n, n, -1}) * reshape(step, {count, 1, n, n, 1}), 2);
    total = total + squeeze(term, -1);
  }
  return reshape(matmul(matmul(vectors, total), mT(vectors)), a.sizes());
}

Tensor checked_call(const UnaryFunction& f, const Tensor& x) {
  Tensor y = f(x);
  if (!y.defined() || y.is_complex() || y.sizes() != x.sizes()) {
    fail(kSymmetricFunction, "the function must be real and elementwise, but from shape ", x.sizes(), " it gives ",
         y.defined() ? describe(type_of(y)) : "an undefined tensor");
  }
  return y;
}

/// f(values). A function that mixes them would get wrong derivatives, so each must give the same when it is alone.
/// One more point goes with them, since at a tie x - mean(x) would pass.
Tensor checked_values(const UnaryFunction& f, const ScalarFunction& alone, const Tensors& closed_over,
                      const Tensor& values) {
  const NoGradGuard off_the_tape;
  const Tensor largest = slice(values, -1, -1);
  const Tensor points = cat({values, where(largest == 0, 0x1p-10, largest * (1 - 0x1p-10))}, -1);
  const Tensor together = to(checked_call(f, points), kFloat64);
  const Tensor apart = alone(as_points(points), closed_over);
  const Tensor noise = std::sqrt(alone.rounding) * amax(abs(nan_to_num(apart, 0, 0, 0)), 0, true);
  check_values(kSymmetricFunction, ~(abs(as_points(together) - apart) > noise), {}, [](const Tensors&) {
    fail(kSymmetricFunction, "the function is not elementwise: it gives another value for an eigenvalue alone");
  });
  return slice(together, -1, 0, -1);
}

}  // namespace

Tensor linalg_symmetric_function(const Tensor& a, const UnaryFunction& f) {
  if (!f) fail(kSymmetricFunction, "the function is empty");
  Tensors inputs(3);
  {
    const OpScope scope(kSymmetricFunction);
    check_matrices(kSymmetricFunction, a, true);
    inputs[0] = assumed_symmetric(to(a, kFloat64));
    std::tie(inputs[1], inputs[2]) = linalg_eigh(inputs[0].detach());
  }
  if (a.numel() == 0) return clone(a);
  const auto rounded = [&](const Tensor& x) { return to(symmetric_part(x), a.dtype()); };
  if (!inputs[0].requires_grad()) return rounded(with_eigenvalues(inputs[2], checked_call(f, inputs[1])));

  double rounding = 0x1p-53;
  const auto widened_call = [&](const Tensors& x) {
    const Tensor y = checked_call(f, x[0]);
    if (y.is_floating_point()) rounding = 1 - limits_of(y.dtype()).below_one;
    return Tensors{to(y, kFloat64)};
  };
  Recording recording =
      trace(kSymmetricFunction, Reuse::kAtOnce, widened_call, {slice(inputs[1], -1, -1)}, [](size_t) { return true; });
  const auto alone = std::make_shared<const ScalarFunction>(ScalarFunction{std::move(recording.program), rounding});
  const Tensor result = with_eigenvalues(inputs[2], checked_values(f, *alone, recording.closed_over, inputs[1]));
  const Series series = [alone](const Tensors& all, int order) { return Tensors{daleckii_krein(*alone, all, order)}; };
  return rounded(SeriesOp::attach(series, 0, recording.inputs_for(inputs), {result})[0]);
}

}  // namespace spool
