#include <spool/autograd/graph/tracer.h>
#include <spool/autograd/transforms.h>
#include <spool/autograd/transforms/batched.h>
#include <spool/core/grad_mode.h>
#include <spool/ops/common/batching.h>
#include <spool/ops/ops.h>

#include <numeric>

namespace spool {

using namespace detail;

namespace {

Shape with_batch(int64_t size, Shape shape) {
  check_rank("vmap", shape.size() + 1);
  shape.insert(0, size);
  return shape;
}

Tensor move_axis(const Tensor& x, int64_t from, int64_t to) {
  if (from == to) return x;
  std::vector<int64_t> order(x.dim());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

/// A rule may leave a result in any shape with the right elements, and in a wider dtype.
Tensor fitted(const Node& node, Tensor result, const OutputType& type, int64_t size) {
  const Shape shape = with_batch(size, type.shape);
  if (!result.defined() && size == 0) return empty(shape, TensorOptions(type.dtype).device(type.device));
  if (node.op().kind == Kind::kOpaque && (!result.defined() || result.sizes() != shape))
    fail(node.op().name, "its outputs differ in shape between the examples of a batch");
  if (result.sizes() != shape) result = reshape(result, shape);
  return to(result, type.dtype);
}

Tensors map_over_examples(const ManyToManyFunction& f, const VmapOptions& options, const Tensors& arguments) {
  if (!options.in_dims.empty() && options.in_dims.size() != arguments.size())
    fail("vmap", "in_dims has ", options.in_dims.size(), " entries for ", arguments.size(), " arguments");
  std::vector<size_t> positions;
  Tensors batches;
  Tensors examples;
  for (size_t k = 0; k < arguments.size(); ++k) {
    const Shape& shape = arguments[k].impl("vmap").view.sizes;
    const std::optional<int64_t> dim = options.in_dims.empty() ? 0 : options.in_dims[k];
    if (!dim) continue;
    if (shape.empty()) fail("vmap", "argument ", k, " is 0-d, and has no examples; close over it, or use in_dims");
    const Tensor& batch = batches.emplace_back(move_axis(arguments[k], wrap_axis("vmap", *dim, shape), 0));
    positions.push_back(k);
    if (batch.size(0) != batches[0].size(0))
      fail("vmap", "argument ", k, " has ", batch.size(0), " examples, but argument ", positions[0], " has ",
           batches[0].size(0));
    examples.push_back(first_example(batch));
  }
  if (batches.empty()) fail("vmap", "no argument has examples");

  const auto of_one = [&](const Tensors& example) {
    Tensors all = arguments;
    for (size_t k = 0; k < positions.size(); ++k) all[positions[k]] = example[k];
    return f(all);
  };
  const Recording recording = trace("vmap", Reuse::kAtOnce, of_one, examples,
                                    [&](size_t k) { return GradMode::is_enabled() && batches[k].requires_grad(); });
  std::vector<bool> is_batched(recording.program.inputs.size());
  std::fill_n(is_batched.begin(), batches.size(), true);
  Tensors results = run_on_batch(recording.program, recording.inputs_for(batches), is_batched, batches[0].size(0));
  for (Tensor& result : results)
    result = contiguous(move_axis(result, 0, wrap_axis("vmap", options.out_dim, result.sizes())));
  return results;
}

}  // namespace

Tensor detail::first_example(const Tensor& batch) {
  if (batch.size(0) > 0) return select(batch.detach(), 0, 0);
  Shape shape = batch.sizes();
  shape.erase(0);
  return zeros(shape, batch.options());
}

Tensors detail::run_on_batch(const Program& program, const Tensors& inputs, const std::vector<bool>& is_batched,
                             int64_t size) {
  std::vector<bool> has_examples(program.values.size());
  for (size_t k = 0; k < inputs.size(); ++k) has_examples[program.inputs[k]] = is_batched[k];

  Tensors outputs = run(program, inputs, [&](const Node& node, const Tensors& operands) {
    std::vector<bool> flags;
    for (const ValueId id : node.inputs) flags.push_back(has_examples[id]);
    const std::vector<Input> borrowed(operands.begin(), operands.end());
    const Call call = node.form->call(borrowed);
    const bool is_mapped = node.form->draws || std::ranges::count(flags, true) > 0;
    Tensors results = is_mapped ? run_batched({call, flags, size}) : call_many(call);
    results.resize(node.outputs.size());
    for (size_t k = 0; k < results.size(); ++k) {
      const ValueId id = node.outputs[k];
      if (id == kNoValue) continue;
      const Value& value = program.values[id];
      if (is_mapped) results[k] = fitted(node, std::move(results[k]), *value.type, size);
      const bool must_be_view = node.op().is_view && value.is_written && value.memory != id;
      if (must_be_view && view_of(results[k])->storage != view_of(operands[0])->storage)
        fail(node.op().name, "a batch of its views would be a copy, and miss a write to them; write to a clone()");
      // Each example will write to memory of its own.
      const bool needs_memory = value.is_written && value.memory == id;
      if (needs_memory) results[k] = clone(expand(results[k], with_batch(size, value.type->shape)));
      has_examples[id] = is_mapped || needs_memory;
    }
    return results;
  });
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!has_examples[program.outputs[k]]) outputs[k] = expand(outputs[k], with_batch(size, outputs[k].sizes()));
  }
  return outputs;
}

ManyToManyFunction vmap(const ManyToManyFunction& f, const VmapOptions& options) {
  if (!f) fail("vmap", "the function is empty");
  return [f, options](const Tensors& arguments) { return map_over_examples(f, options, arguments); };
}

ManyToManyFunction vmap(const ManyToOneFunction& f, const VmapOptions& options) {
  return vmap(of_lists("vmap", f), options);
}

}  // namespace spool
