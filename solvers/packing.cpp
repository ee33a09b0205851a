#include <spool/ops/ops.h>
#include <spool/solvers/packing.h>

namespace spool::detail::solvers {
namespace {

/// `f` as a function of the inputs in `mask` alone.
ManyToOneFunction restricted(const ManyToOneFunction& f, const Tensors& inputs, const Mask& mask) {
  return [&](const Tensors& some) {
    Tensors all = inputs;
    for (size_t k = 0, next = 0; k < all.size(); ++k) {
      if (mask[k]) all[k] = some[next++];
    }
    return f(all);
  };
}

}  // namespace

Tensor flat(const Tensor& x) { return contiguous(reshape(x, {x.numel()}).to(kCPU, kFloat64)); }
Tensor shaped(const Tensor& values, const OutputType& type) {
  return reshape(values.to(type.device, type.dtype), type.shape);
}

Tensors replaced(Tensors all, const Tensors& first) {
  std::ranges::copy(first, all.begin());
  return all;
}

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensors selected(const Tensors& all, const Mask& mask) {
  Tensors some;
  for (size_t k = 0; k < mask.size(); ++k) {
    if (mask[k]) some.push_back(all[k]);
  }
  return some;
}

Tensor packed(const Tensors& parts) {
  Tensors vectors;
  for (const Tensor& part : parts) vectors.push_back(flat(part));
  return vectors.size() == 1 ? vectors[0] : cat(vectors);
}

Tensors unpacked(const Tensor& values, const Tensors& inputs, const Mask& mask) {
  Tensors parts(mask.size());
  int64_t first = 0;
  for (size_t k = 0; k < mask.size(); ++k) {
    if (!mask[k]) continue;
    parts[k] = shaped(narrow(values, 0, first, inputs[k].numel()), type_of(inputs[k]));
    first += inputs[k].numel();
  }
  return parts;
}

std::string key_of(const char* name, const Mask& mask) {
  std::string key = name;
  for (const bool bit : mask) key += bit ? '1' : '0';
  return key + ' ';
}

Tensor pull(const ManyToOneFunction& f, const Tensors& inputs, const Mask& mask, const Tensor& seed) {
  return packed(vjp(restricted(f, inputs, mask), selected(inputs, mask), seed));
}

Tensor push(const ManyToOneFunction& f, const Tensors& inputs, const Mask& mask, const Tensor& directions) {
  return jvp(restricted(f, inputs, mask), selected(inputs, mask), selected(unpacked(directions, inputs, mask), mask));
}

Tensor jacobian_by(const ManyToOneFunction& f, const Tensors& inputs, size_t which) {
  return jacobian(restricted(f, inputs, only(which, inputs.size())), Tensors{inputs[which]})[0];
}

Mask only(size_t which, size_t count) {
  Mask mask(count);
  mask[which] = true;
  return mask;
}

double largest(const Tensor& x) { return x.numel() > 0 ? max(abs(x)).item<double>() : 0; }

std::string position_of(const Tensor& x) {
  std::string text;
  for (const double value : slice(x, 0, 0, 4).to_vector<double>()) text += concat(text.empty() ? "[" : ", ", value);
  return text + (x.numel() > 4 ? ", ...]" : "]");
}

Tensor scattered_like(const Tensor& x) {
  const Tensor noise = sin(square(arange(1, x.numel() + 1, kFloat64)));
  return shaped((sign(noise) + noise) / 2, type_of(x));
}

}  // namespace spool::detail::solvers
