#include <spool/autograd/functional.h>
#include <spool/autograd/grad.h>
#include <spool/autograd/sweep.h>
#include <spool/autograd/user_op.h>
#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/chain.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

bool any_requires_grad(const Tensors& tensors) {
  return std::any_of(tensors.begin(), tensors.end(), [](const Tensor& x) { return x.requires_grad(); });
}

int64_t total_numel(const Tensors& tensors) {
  int64_t total = 0;
  for (const Tensor& x : tensors) total += x.numel();
  return total;
}

/// A hook that replaces a gradient need not be linear in it, and then the backward pass is not.
class RefuseHooks : Observer {
  void on_replaced(const Tensor& gradient) override {
    throw NotDifferentiable("jvp", concat("a hook inside the function replaces a gradient of shape ", gradient.sizes(),
                                          ", which only a backward pass can follow; use vjp or jacobian"));
  }
};

/// A function, evaluated on the tape at a point.
class Linearisation {
 public:
  /// Each input gets an entry of its own, so that a use of it that `f` closes over counts as constant.
  Linearisation(const char* op, const ManyToManyFunction& f, const Tensors& xs) : op_(op) {
    if (!f) fail(op, "the function is empty");
    if (xs.empty()) fail(op, "the list of inputs is empty");
    const AutoGradMode recording(true);
    for (const Tensor& x : xs) {
      if (is_integral(x.impl(op).view.dtype))
        fail(op, "input ", inputs.size(), " has dtype ", x.dtype(), ", and no derivative");
      inputs.push_back(with_own_entry(is_recording_ ? x : x.detach()));
    }
    outputs = f(inputs);
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (!outputs[k].defined()) fail(op, "output ", k, " of the function is undefined");
      if (is_integral(outputs[k].dtype()))
        fail(op, "output ", k, " has dtype ", outputs[k].dtype(), ", and no derivative");
    }
    is_nested_ = is_recording_ && (any_requires_grad(xs) || has_other_leaves());
  }

  Tensors inputs;
  Tensors outputs;

  /// Refuses vectors that do not go with `tensors`.
  const Tensors& checked(const Tensors& vs, const Tensors& tensors, const char* kind) const {
    if (vs.size() != tensors.size()) fail(op_, vs.size(), " vectors for ", tensors.size(), " ", kind, "s");
    for (size_t k = 0; k < vs.size(); ++k) {
      const View& v = vs[k].impl(op_).view;
      const View& x = *view_of(tensors[k]);
      if (v.sizes != x.sizes || v.device != x.device || (is_complex(v.dtype) && !is_complex(x.dtype))) {
        fail(op_, "vector ", k, " is ", v.dtype, " ", v.sizes, " on ", v.device, ", but ", kind, " ", k, " is ",
             x.dtype, " ", x.sizes, " on ", x.device);
      }
    }
    return vs;
  }

  /// An undefined vector stands for zeros.
  Tensors pull(const Tensors& vs) const { return pull_back(outputs, vs, inputs, stays_on_tape(vs)); }

  /// The backward pass is linear in its seeds, so its own backward pass is the Jacobian.
  Tensors push(const Tensors& vs) {
    if (seeds_.empty()) {
      for (const Tensor& output : outputs) seeds_.push_back(zeros_like(output).requires_grad_());
      const RefuseHooks linear;
      const ScopedValue transposed(zero_rule.is_linearising, true);
      pulled_ = pull_back(outputs, seeds_, inputs, true);
    }
    const ScopedValue tangents(zero_rule.is_forward_mode, true);
    return pull_back(pulled_, vs, seeds_, stays_on_tape(vs));
  }

 private:
  bool stays_on_tape(const Tensors& vs) const { return is_nested_ || (is_recording_ && any_requires_grad(vs)); }

  bool has_other_leaves() const {
    Tensors live = outputs;
    std::erase_if(live, [](const Tensor& output) { return !output.requires_grad(); });
    Sweep sweep(op_, live, 0);
    const auto is_reached = [&](const Tensor& input) { return sweep.want(input.impl().edge) >= 0; };
    return sweep.count_leaves() > std::count_if(inputs.begin(), inputs.end(), is_reached);
  }

  const char* op_;
  bool is_recording_ = GradMode::is_enabled();
  bool is_nested_ = false;
  Tensors seeds_;
  Tensors pulled_;
};

/// Applies a linear map to each unit vector of each of `from`. Block [j][k] has a row for each element of from[j],
/// and a column for each element of to[k].
std::vector<Tensors> matrix_of(const std::function<Tensors(const Tensors&)>& map, const Tensors& from,
                               const Tensors& to) {
  std::vector<Tensors> blocks;
  for (size_t j = 0; j < from.size(); ++j) {
    const Tensor basis = eye(from[j].numel(), from[j].options());
    std::vector<Tensors> rows(to.size());
    Tensors unit(from.size());
    for (int64_t i = 0; i < from[j].numel(); ++i) {
      unit[j] = reshape(basis[i], from[j].sizes());
      const Tensors images = map(unit);
      for (size_t k = 0; k < to.size(); ++k) rows[k].push_back(flatten(images[k]));
    }
    Tensors& band = blocks.emplace_back();
    for (size_t k = 0; k < to.size(); ++k)
      band.push_back(rows[k].empty() ? zeros({0, to[k].numel()}, to[k].options()) : stack(rows[k]));
  }
  return blocks;
}

std::vector<Tensors> jacobian_for(const char* op, const ManyToManyFunction& f, const Tensors& xs) {
  Linearisation at(op, f, xs);
  for (const Tensors* side : {&at.inputs, &at.outputs}) {
    for (const Tensor& x : *side) {
      if (x.is_complex()) fail(op, "dtype ", x.dtype(), " is not supported; use view_as_real, or jvp and vjp");
    }
  }
  for (const Tensor& output : at.outputs) {
    for (const Tensor& input : at.inputs) check_rank(op, output.dim() + input.dim());
  }
  std::vector<Tensors> by_columns;
  try {
    if (total_numel(at.inputs) < total_numel(at.outputs)) {
      by_columns = matrix_of([&](const Tensors& vs) { return at.push(vs); }, at.inputs, at.outputs);
    }
  } catch (const NotDifferentiable&) {  // NOLINT(bugprone-empty-catch): rows need only a user's first derivative
  }
  std::vector<Tensors> blocks(at.outputs.size(), Tensors(at.inputs.size()));
  if (by_columns.empty()) blocks = matrix_of([&](const Tensors& vs) { return at.pull(vs); }, at.outputs, at.inputs);
  for (size_t k = 0; k < at.outputs.size(); ++k) {
    for (size_t i = 0; i < at.inputs.size(); ++i) {
      Shape shape = at.outputs[k].sizes();
      for (const int64_t size : at.inputs[i].sizes()) shape.push_back(size);
      blocks[k][i] = reshape(
          by_columns.empty() ? blocks[k][i] : contiguous(t(by_columns[i][k])).to(at.inputs[i].options()), shape);
    }
  }
  return blocks;
}

/// The gradient of a function that gives one real number, as a function.
ManyToManyFunction gradient_of(const char* op, const ManyToManyFunction& f) {
  return [op, f](const Tensors& xs) {
    const Tensor y = f(xs)[0];
    if (y.impl(op).view.numel != 1 || !y.is_floating_point()) {
      fail(op, "the function gives ", y.dtype(), " ", y.sizes(), ", not one real number");
    }
    return pull_back({y}, {ones_like(y)}, xs, true);
  };
}

/// The Hessian is symmetric, so H v is v' H.
Tensors hvp_for(const ManyToManyFunction& f, const Tensors& xs, const Tensors& vs) {
  const Linearisation at("hvp", gradient_of("hvp", f), xs);
  return at.pull(at.checked(vs, at.inputs, "input"));
}

}  // namespace

ManyToManyFunction detail::of_lists(const char* op, const UnaryFunction& f) {
  if (!f) fail(op, "the function is empty");
  return [f](const Tensors& xs) { return Tensors{f(xs[0])}; };
}

ManyToManyFunction detail::of_lists(const char* op, const ManyToOneFunction& f) {
  if (!f) fail(op, "the function is empty");
  return [f](const Tensors& xs) { return Tensors{f(xs)}; };
}

Tensors vjp(const ManyToManyFunction& f, const Tensors& xs, const Tensors& vs) {
  const Linearisation at("vjp", f, xs);
  return at.pull(at.checked(vs, at.outputs, "output"));
}
Tensors vjp(const ManyToOneFunction& f, const Tensors& xs, const Tensor& v) {
  return vjp(of_lists("vjp", f), xs, Tensors{v});
}
Tensor vjp(const UnaryFunction& f, const Tensor& x, const Tensor& v) {
  return vjp(of_lists("vjp", f), Tensors{x}, Tensors{v})[0];
}

Tensors jvp(const ManyToManyFunction& f, const Tensors& xs, const Tensors& vs) {
  Linearisation at("jvp", f, xs);
  return at.push(at.checked(vs, at.inputs, "input"));
}
Tensor jvp(const ManyToOneFunction& f, const Tensors& xs, const Tensors& vs) {
  return jvp(of_lists("jvp", f), xs, vs)[0];
}
Tensor jvp(const UnaryFunction& f, const Tensor& x, const Tensor& v) {
  return jvp(of_lists("jvp", f), Tensors{x}, Tensors{v})[0];
}

Tensors hvp(const ManyToOneFunction& f, const Tensors& xs, const Tensors& vs) {
  return hvp_for(of_lists("hvp", f), xs, vs);
}
Tensor hvp(const UnaryFunction& f, const Tensor& x, const Tensor& v) {
  return hvp_for(of_lists("hvp", f), {x}, {v})[0];
}

std::vector<Tensors> jacobian(const ManyToManyFunction& f, const Tensors& xs) {
  return jacobian_for("jacobian", f, xs);
}
Tensors jacobian(const ManyToOneFunction& f, const Tensors& xs) { return jacobian(of_lists("jacobian", f), xs)[0]; }
Tensor jacobian(const UnaryFunction& f, const Tensor& x) { return jacobian(of_lists("jacobian", f), Tensors{x})[0][0]; }

std::vector<Tensors> hessian(const ManyToOneFunction& f, const Tensors& xs) {
  return jacobian_for("hessian", gradient_of("hessian", of_lists("hessian", f)), xs);
}
Tensor hessian(const UnaryFunction& f, const Tensor& x) {
  return jacobian_for("hessian", gradient_of("hessian", of_lists("hessian", f)), {x})[0][0];
}

}  // namespace spool
