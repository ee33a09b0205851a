#include <spool/ops/common/registry.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/copy.h>
#include <spool/ops/join.h>
#include <spool/ops/views.h>

#include <vector>

namespace spool {

using namespace detail;

namespace {

constexpr Op kCat{
    .name = "cat",
    .kind = Kind::kAlongAxis,
    .forward =
        [](const Call& call) {
          const int64_t axis = call.as<AlongAxis>().axis;
          Tensor result = allocate_tensor("cat", *call.shape, result_dtype(call.inputs), call.view(0).device);
          int64_t start = 0;
          for (const Input& input : call.inputs) {
            View part = *view_of(result);
            part.narrow(axis, start, input->sizes()[axis]);
            copy_elements("cat", part, *view_of(*input));
            start += part.sizes[axis];
          }
          return result;
        },
    .saves = Saves::kShapes,
    .gradient =
        [](const Context& e, const Tensor& g) {
          const int64_t axis = e.as<AlongAxis>().axis;
          Gradients parts(e.input_count());
          int64_t start = 0;
          for (size_t i = 0; i < parts.size(); ++i) {
            if (e.needs(i)) parts[i] = narrow(g, axis, start, e.input_shape(i)[axis]);
            start += e.input_shape(i)[axis];
          }
          return parts;
        },
};

}  // namespace

OpList detail::join_ops() { return {&kCat}; }

Tensor cat(const Tensors& tensors, int64_t dim) {
  const OpScope scope("cat");
  if (tensors.empty()) fail("cat", "the list of tensors is empty");
  // As in PyTorch, a tensor of shape [0] fits with any others, so that a loop can start from one.
  const auto has_say = [](const Tensor& tensor) { return tensor.sizes() != Shape{0}; };
  const auto leader = std::find_if(tensors.begin(), tensors.end(), has_say);
  Shape shape = (leader != tensors.end() ? *leader : tensors.front()).sizes();
  if (shape.empty()) fail("cat", "0-d tensors have no axis to join along; use stack");
  const int64_t axis = wrap_axis("cat", dim, shape);
  const Shape first = shape;

  Tensors parts;
  int64_t total = 0;
  for (const Tensor& tensor : tensors) {
    shape[axis] = tensor.dim() == shape.rank() ? tensor.sizes()[axis] : 0;
    parts.push_back(has_say(tensor) ? tensor : reshape(tensor, shape));
    if (parts.back().sizes() != shape) {
      fail("cat", "tensor ", parts.size() - 1, " has shape ", tensor.sizes(), ", which does not join shape ", first,
           " along axis ", axis);
    }
    if (__builtin_add_overflow(total, shape[axis], &total)) fail("cat", "the joined size overflows");
  }
  shape[axis] = total;
  return call_many(kCat, parts, AlongAxis{axis}, &shape)[0];
}

Tensor stack(const Tensors& tensors, int64_t dim) {
  const OpScope scope("stack");
  Tensors parts;
  for (const Tensor& tensor : tensors) {
    if (tensor.sizes() != tensors.front().sizes()) {
      fail("stack", "tensor ", parts.size(), " has shape ", tensor.sizes(), ", but tensor 0 has shape ",
           tensors.front().sizes());
    }
    parts.push_back(unsqueeze(tensor, dim));
  }
  return cat(parts, dim);
}

}  // namespace spool
