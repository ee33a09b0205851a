#include <spool/ops/common/batching.h>
#include <spool/ops/ops.h>

namespace spool::detail {
namespace {

/// A 0-d tensor has less say in type promotion than the vector that a batch of them is. So it is cast to what one
/// example would be computed in.
void promote_as_one_example(const Batch& batch, Tensors& inputs) {
  const Call& call = batch.call;
  const auto is_point = [&](size_t i) {
    return batch.has(i) && call.input(i).dim() == 1 && inputs[i].dtype() != kBool;
  };
  Tensors examples;
  for (size_t i = 0; i < inputs.size(); ++i) {
    View one = call.view(i);
    if (batch.has(i)) one.sizes.erase(0);
    examples.push_back(batch.has(i) ? make_tensor(one, call.input(i).impl().storage) : call.input(i));
  }
  const Dtype dtype =
      call.op.result({call.op, std::vector<Input>(examples.begin(), examples.end()), call.attributes}).operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_point(i) && inputs[i].dtype() != dtype) inputs[i] = to(inputs[i], compute_dtype(dtype));
  }
}

Tensors broadcast(const Batch& batch) {
  const size_t count = batch.call.inputs.size();
  int64_t rank = 0;
  for (size_t i = 0; i < count; ++i) rank = std::max(rank, batch.shape_of(i).rank());
  Tensors inputs;
  for (size_t i = 0; i < count; ++i) inputs.push_back(batch.aligned(i, rank));
  if (batch.call.op.result != nullptr && count > 1) promote_as_one_example(batch, inputs);
  return batch.again(inputs);
}

Tensors shift_axes(const Batch& batch) {
  const Call& call = batch.call;
  Attributes attributes = call.attributes;
  if (call.op.kind == Kind::kOverAxes) {
    attributes.set(OverAxes{call.as<OverAxes>().axes << 1});
  } else {
    attributes.set(AlongAxis{call.as<AlongAxis>().axis + 1});
  }
  if (batch.shape_of(0).empty() && call.shape->empty()) {  // the axis 0 of a 0-d tensor must now be a real one
    Tensors inputs = batch.wholes();
    for (Tensor& input : inputs) input = unsqueeze(input, 1);
    return batch.again(inputs, attributes, batch.of(*call.shape));
  }
  return batch.on_wholes(attributes);
}

Tensors one_by_one(const Batch& batch) {
  const Call& call = batch.call;
  std::vector<Tensors> results;
  for (int64_t example = 0; example < batch.size; ++example) {
    Tensors inputs = tensors_of(call.inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (batch.has(i)) inputs[i] = contiguous(select(inputs[i], 0, example));
    }
    const Tensors outputs = batch.again(inputs, call.attributes, *call.shape);
    results.resize(std::max(results.size(), outputs.size()));
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (outputs[k].defined()) results[k].push_back(outputs[k]);
    }
  }
  Tensors stacked;
  for (const Tensors& each : results) stacked.push_back(each.empty() ? Tensor() : stack(each));
  return stacked;
}

}  // namespace

Shape Batch::shape_of(size_t input) const {
  Shape shape = call.view(input).sizes;
  if (has(input)) shape.erase(0);
  return shape;
}

Shape Batch::of(Shape shape) const {
  check_rank(call.op.name, shape.size() + 1);
  shape.insert(0, size);
  return shape;
}

Tensor Batch::whole(size_t input) const {
  const Tensor& x = call.input(input);
  return has(input) ? x : expand(x, of(x.sizes()));
}

Tensors Batch::wholes() const {
  Tensors all;
  for (size_t i = 0; i < call.inputs.size(); ++i) all.push_back(whole(i));
  return all;
}

Tensor Batch::aligned(size_t input, int64_t rank) const {
  if (!has(input)) return call.input(input);
  // One number on the CPU may join a GPU's, but a batch of them must move. The target of a write never does.
  Tensor x = to(call.input(input), call.op.kind == Kind::kWrite ? call.view(0).device : call.device());
  Shape shape = shape_of(input);
  if (shape.rank() == rank) return x;
  while (shape.rank() < rank) shape.insert(0, 1);
  return reshape(x, of(shape));
}

Tensor Batch::folded(size_t input) const { return flatten(whole(input), 0, 1); }

Tensors Batch::again(const Tensors& inputs, const Attributes& attributes, const Shape& shape) const {
  return call_many(call.op, inputs, attributes, &shape);
}

Tensors Batch::on_wholes(const Attributes& attributes) const {
  Tensors repeated(call.inputs.size());
  std::vector<Input> inputs(call.inputs.begin(), call.inputs.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!has(i)) inputs[i] = repeated[i] = whole(i);
  }
  const Shape shape = of(*call.shape);
  return call_many({call.op, inputs, attributes, &shape});
}

Tensors run_batched(const Batch& batch) {
  const Op& op = batch.call.op;
  if (op.batch != nullptr) return op.batch(batch);
  switch (op.kind) {
    case Kind::kElementwise:
    case Kind::kCheck:
    case Kind::kWrite:
      return broadcast(batch);
    case Kind::kOverAxes:
    case Kind::kAlongAxis:
      return shift_axes(batch);
    case Kind::kStacked:
      return batch.on_wholes(batch.call.attributes);
    case Kind::kHook:
      if (!batch.call.input(0).requires_grad()) return {};
      fail("vmap", "a hook inside the function would see the gradients of all examples at once; use define_op");
    default:
      return one_by_one(batch);
  }
}

}  // namespace spool::detail
