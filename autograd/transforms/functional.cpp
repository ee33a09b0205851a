#include <spool/autograd/functional.h>
#include <spool/autograd/grad.h>
#include <spool/autograd/graph/tracer.h>
#include <spool/autograd/tape/sweep.h>
#include <spool/autograd/transforms/batched.h>
#include <spool/autograd/user_op.h>
#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/ops/common/chain_rule.h>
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
  void prepare_to_push() {
    for (const Tensor& output : outputs) seeds_.push_back(zeros_like(output).requires_grad_());
    const RefuseHooks linear;
    const ScopedValue transposed(zero_rule.is_linearising, true);
    pulled_ = pull_back(outputs, seeds_, inputs, true);
  }

  Tensors push(const Tensors& vs) const {
    const ScopedValue tangents(zero_rule.is_forward_mode, true);
    return pull_back(pulled_, vs, seeds_, stays_on_tape(vs));
  }

  /// An output, off the tape unless something that it depends on was on it before.
  Tensor value(size_t k) const { return is_nested_ ? outputs[k] : outputs[k].detach(); }

 private:
  bool stays_on_tape(const Tensors& vs) const { return is_nested_ || (is_recording_ && any_requires_grad(vs)); }

  bool has_other_leaves() const {
    Tensors live = outputs;
    std::erase_if(live, [](const Tensor& output) { return !output.requires_grad(); });
    Sweep sweep(op_, live, 0);
    const auto is_reached = [&](const Tensor& input) { return sweep.want(input.edge()) >= 0; };
    return sweep.count_leaves() > std::count_if(inputs.begin(), inputs.end(), is_reached);
  }

  const char* op_;
  bool is_recording_ = GradMode::is_enabled();
  bool is_nested_ = false;
  Tensors seeds_;
  Tensors pulled_;
};

/// How many rows to find in one pass: enough to share the cost of each op, and few enough to stay in the cache.
int64_t rows_at_once(const Program& program) {
  constexpr int64_t kBytesOfLargest = 1 << 20;
  constexpr int64_t kLeastRows = 64;  // for a matrix product to be quick
  constexpr int64_t kMostBytes = 1 << 27;
  int64_t largest = 1;
  int64_t total = 1;
  for (const Node& node : program.nodes) {
    for (const ValueId id : node.outputs) {
      if (id == kNoValue || program.values[id].memory != id) continue;
      const OutputType& type = *program.values[id].type;
      const int64_t bytes = checked_numel("jacobian", type.shape) * element_size(type.dtype);
      largest = std::max(largest, bytes);
      total += bytes;
    }
  }
  return std::clamp<int64_t>(kMostBytes / total, 1, std::max(kBytesOfLargest / largest, kLeastRows));
}

/// The images of the unit vectors of the shape of `like`, under a linear map. Each matrix has a row for each of them,
/// and a column for each element of one of `to`.
Tensors images_of_units(const char* op, const ManyToManyFunction& map, const Tensor& like, const Tensors& to) {
  const int64_t count = like.numel();
  const auto units = [&](int64_t first, int64_t rows) {
    Shape shape = like.sizes();
    if (shape.rank() < kMaxRank) shape.insert(0, rows);
    return view(diagonal_grad({rows, count}, ones(rows, like.options()), first), shape);
  };
  std::optional<Recording> pass;
  try {
    constexpr int64_t kFewRows = 4;  // which cost less than recording does
    const auto has_room = [](const Value& value) { return value.type->shape.rank() + 1 < kMaxRank; };
    if (count > kFewRows)
      pass = trace(op, Reuse::kAtOnce, map, {view(units(0, 1), like.sizes())}, [](size_t) { return false; });
    if (pass && !std::ranges::all_of(pass->program.values, has_room)) pass.reset();
  } catch (const NotRecordable&) {  // NOLINT(bugprone-empty-catch): a hook or a user's op reads values; go row by row
  }
  std::vector<Tensors> parts(to.size());
  const int64_t at_once = pass ? rows_at_once(pass->program) : 1;
  std::vector<bool> is_batched(pass ? pass->program.inputs.size() : 1);
  is_batched[0] = true;
  for (int64_t first = 0; first < count; first += at_once) {
    const int64_t rows = std::min(at_once, count - first);
    const Tensors images = pass ? run_on_batch(pass->program, pass->inputs_for({units(first, rows)}), is_batched, rows)
                                : map({view(units(first, 1), like.sizes())});
    for (size_t k = 0; k < to.size(); ++k) parts[k].push_back(reshape(images[k], {rows, to[k].numel()}));
  }
  Tensors matrices;
  for (size_t k = 0; k < to.size(); ++k)
    matrices.push_back(parts[k].empty() ? zeros({0, to[k].numel()}, to[k].options())
                                        : cat(std::exchange(parts[k], {})));
  return matrices;
}

/// Block [j][k] is of from[j] and to[k].
std::vector<Tensors> matrix_of(const char* op, const ManyToManyFunction& map, const Tensors& from, const Tensors& to) {
  std::vector<Tensors> blocks;
  for (size_t j = 0; j < from.size(); ++j) {
    const auto of_one = [&](const Tensors& unit) {
      Tensors all(from.size());
      all[j] = unit[0];
      return map(all);
    };
    blocks.push_back(images_of_units(op, of_one, from[j], to));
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
      at.prepare_to_push();
      by_columns = matrix_of(
          op, [&](const Tensors& vs) { return at.push(vs); }, at.inputs, at.outputs);
    }
  } catch (const NotDifferentiable&) {  // NOLINT(bugprone-empty-catch): rows need only a user's first derivative
  }
  std::vector<Tensors> blocks(at.outputs.size(), Tensors(at.inputs.size()));
  if (by_columns.empty())
    blocks = matrix_of(
        op, [&](const Tensors& vs) { return at.pull(vs); }, at.outputs, at.inputs);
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

void check_one_real_number(const char* op, const Tensor& y) {
  if (y.impl(op).view.numel != 1 || !y.is_floating_point())
    fail(op, "the function gives ", y.dtype(), " ", y.sizes(), ", not one real number");
}

/// The gradient of a function that gives one real number, as a function.
ManyToManyFunction gradient_of(const char* op, const ManyToManyFunction& f) {
  return [op, f](const Tensors& xs) {
    const Tensor y = f(xs)[0];
    check_one_real_number(op, y);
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
  at.checked(vs, at.inputs, "input");
  at.prepare_to_push();
  return at.push(vs);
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

ManyToManyFunction value_and_grad(const ManyToOneFunction& cost) {
  return [f = of_lists("value_and_grad", cost)](const Tensors& xs) {
    const Linearisation at("value_and_grad", f, xs);
    check_one_real_number("value_and_grad", at.outputs[0]);
    Tensors results = at.pull({ones_like(at.outputs[0])});
    results.insert(results.begin(), at.value(0));
    return results;
  };
}

std::vector<Tensors> detail::jacobian_blocks(const ManyToManyFunction& f, const Tensors& xs) {
  return jacobian_for("jacobian", f, xs);
}

std::vector<Tensors> detail::hessian_blocks(const ManyToOneFunction& f, const Tensors& xs) {
  return jacobian_for("hessian", gradient_of("hessian", of_lists("hessian", f)), xs);
}

}  // namespace spool
