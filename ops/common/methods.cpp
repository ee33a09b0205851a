// Tensor's methods for chaining. Each is the free function of the same name, in place if an underscore follows.
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

namespace spool {

#define SPOOL_UNARY(f)                                                                     \
  Tensor Tensor::f() const { return spool::f(*this); }                                     \
  const Tensor& Tensor::f##_() const {                                                     \
    return detail::in_place(#f "_", *this, {}, [](const Tensors& x) { return x[0].f(); }); \
  }
#define SPOOL_BINARY(f)                                                                              \
  Tensor Tensor::f(const TensorOrScalar& other) const { return spool::f(*this, other); }             \
  const Tensor& Tensor::f##_(const TensorOrScalar& other) const {                                    \
    return detail::in_place(#f "_", *this, {other},                                                  \
                            [&](const Tensors& x) { return x[0].f(detail::operand(other, x[1])); }); \
  }
SPOOL_ELEMENTWISE_METHODS(SPOOL_UNARY, SPOOL_BINARY)
#undef SPOOL_UNARY
#undef SPOOL_BINARY

const Tensor& Tensor::clamp_(const std::optional<Scalar>& min, const std::optional<Scalar>& max) const {
  return detail::in_place("clamp_", *this, {}, [&](const Tensors& x) { return x[0].clamp(min, max); });
}
const Tensor& Tensor::clamp_min_(const Scalar& min) const { return clamp_(min); }
const Tensor& Tensor::clamp_max_(const Scalar& max) const { return clamp_({}, max); }
const Tensor& Tensor::lerp_(const Tensor& end, const TensorOrScalar& weight) const {
  return detail::in_place("lerp_", *this, {end, weight},
                          [&](const Tensors& x) { return x[0].lerp(x[1], detail::operand(weight, x[2])); });
}
const Tensor& Tensor::addcmul_(const Tensor& a, const Tensor& b, const Scalar& value) const {
  return detail::in_place("addcmul_", *this, {a, b}, [&](const Tensors& x) { return x[0].addcmul(x[1], x[2], value); });
}
const Tensor& Tensor::addcdiv_(const Tensor& a, const Tensor& b, const Scalar& value) const {
  return detail::in_place("addcdiv_", *this, {a, b}, [&](const Tensors& x) { return x[0].addcdiv(x[1], x[2], value); });
}
const Tensor& Tensor::polygamma_(int64_t n) const {
  return detail::in_place("polygamma_", *this, {}, [&](const Tensors& x) { return x[0].polygamma(n); });
}
const Tensor& Tensor::logit_(std::optional<double> eps) const {
  return detail::in_place("logit_", *this, {}, [&](const Tensors& x) { return x[0].logit(eps); });
}
const Tensor& Tensor::mvlgamma_(int64_t p) const {
  return detail::in_place("mvlgamma_", *this, {}, [&](const Tensors& x) { return x[0].mvlgamma(p); });
}
const Tensor& Tensor::nan_to_num_(std::optional<double> nan, std::optional<double> posinf,
                                  std::optional<double> neginf) const {
  return detail::in_place("nan_to_num_", *this, {},
                          [&](const Tensors& x) { return x[0].nan_to_num(nan, posinf, neginf); });
}
const Tensor& Tensor::tril_(int64_t diagonal) const {
  return detail::in_place("tril_", *this, {}, [&](const Tensors& x) { return x[0].tril(diagonal); });
}
const Tensor& Tensor::triu_(int64_t diagonal) const {
  return detail::in_place("triu_", *this, {}, [&](const Tensors& x) { return x[0].triu(diagonal); });
}
const Tensor& Tensor::masked_fill_(const Tensor& mask, const TensorOrScalar& value) const {
  return detail::in_place("masked_fill_", *this, {mask, value},
                          [&](const Tensors& x) { return x[0].masked_fill(x[1], detail::operand(value, x[2])); });
}

Tensor Tensor::addcmul(const Tensor& a, const Tensor& b, const Scalar& value) const {
  const detail::OpScope scope("addcmul");
  return detail::rounded_once(*this, a, b,
                              [&](const Tensor& x, const Tensor& p, const Tensor& q) { return x.add(p * q, value); });
}
Tensor Tensor::addcdiv(const Tensor& a, const Tensor& b, const Scalar& value) const {
  const detail::OpScope scope("addcdiv");
  return detail::rounded_once(*this, a, b,
                              [&](const Tensor& x, const Tensor& p, const Tensor& q) { return x.add(p / q, value); });
}

Tensor Tensor::to(const TensorOptions& options) const { return spool::to(*this, options); }
Tensor Tensor::to(Device device, Dtype dtype) const { return to(TensorOptions(dtype).device(device)); }
Tensor Tensor::cpu() const { return to(kCPU); }
Tensor Tensor::cuda() const { return to(kCUDA); }
Tensor Tensor::clone() const { return spool::clone(*this); }
Tensor Tensor::contiguous() const { return spool::contiguous(*this); }

Tensor Tensor::operator[](int64_t index) const { return select(0, index); }
Tensor Tensor::view(IntArrayRef sizes) const { return spool::view(*this, sizes); }
Tensor Tensor::reshape(IntArrayRef sizes) const { return spool::reshape(*this, sizes); }
Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const { return spool::flatten(*this, start_dim, end_dim); }
Tensor Tensor::squeeze() const { return spool::squeeze(*this); }
Tensor Tensor::squeeze(int64_t dim) const { return spool::squeeze(*this, dim); }
Tensor Tensor::unsqueeze(int64_t dim) const { return spool::unsqueeze(*this, dim); }
Tensor Tensor::expand(IntArrayRef sizes) const { return spool::expand(*this, sizes); }
Tensor Tensor::expand_as(const Tensor& other) const { return expand(other.sizes()); }
Tensor Tensor::t() const { return spool::t(*this); }
Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const { return spool::transpose(*this, dim0, dim1); }
Tensor Tensor::permute(IntArrayRef dims) const { return spool::permute(*this, dims); }
Tensor Tensor::select(int64_t dim, int64_t index) const { return spool::select(*this, dim, index); }
Tensor Tensor::slice(int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step) const {
  return spool::slice(*this, dim, start, end, step);
}
Tensor Tensor::narrow(int64_t dim, int64_t start, int64_t length) const {
  return spool::narrow(*this, dim, start, length);
}
Tensor Tensor::diagonal(int64_t offset, int64_t dim1, int64_t dim2) const {
  return spool::diagonal(*this, offset, dim1, dim2);
}
Tensor Tensor::flip(IntArrayRef dims) const { return spool::flip(*this, dims); }
Tensor Tensor::index_select(int64_t dim, const Tensor& index) const { return spool::index_select(*this, dim, index); }
Tensor Tensor::gather(int64_t dim, const Tensor& index) const { return spool::gather(*this, dim, index); }

Tensor Tensor::sum(IntArrayRef dims, bool keepdim) const { return spool::sum(*this, dims, keepdim); }
Tensor Tensor::mean(IntArrayRef dims, bool keepdim) const { return spool::mean(*this, dims, keepdim); }
Tensor Tensor::prod() const { return spool::prod(*this); }
Tensor Tensor::prod(int64_t dim, bool keepdim) const { return spool::prod(*this, dim, keepdim); }
Tensor Tensor::amax(IntArrayRef dims, bool keepdim) const { return spool::amax(*this, dims, keepdim); }
Tensor Tensor::amin(IntArrayRef dims, bool keepdim) const { return spool::amin(*this, dims, keepdim); }
Tensor Tensor::max() const { return spool::max(*this); }
Tensor Tensor::min() const { return spool::min(*this); }
std::tuple<Tensor, Tensor> Tensor::max(int64_t dim, bool keepdim) const { return spool::max(*this, dim, keepdim); }
std::tuple<Tensor, Tensor> Tensor::min(int64_t dim, bool keepdim) const { return spool::min(*this, dim, keepdim); }
Tensor Tensor::argmax(std::optional<int64_t> dim, bool keepdim) const { return spool::argmax(*this, dim, keepdim); }
Tensor Tensor::argmin(std::optional<int64_t> dim, bool keepdim) const { return spool::argmin(*this, dim, keepdim); }
Tensor Tensor::logsumexp(IntArrayRef dims, bool keepdim) const { return spool::logsumexp(*this, dims, keepdim); }
Tensor Tensor::softmax(int64_t dim) const { return spool::softmax(*this, dim); }
Tensor Tensor::log_softmax(int64_t dim) const { return spool::log_softmax(*this, dim); }
Tensor Tensor::cumsum(int64_t dim) const { return spool::cumsum(*this, dim); }
Tensor Tensor::cumprod(int64_t dim) const { return spool::cumprod(*this, dim); }

Tensor Tensor::add(const TensorOrScalar& other) const { return spool::add(*this, other); }
Tensor Tensor::sub(const TensorOrScalar& other) const { return spool::sub(*this, other); }
Tensor Tensor::mul(const TensorOrScalar& other) const { return spool::mul(*this, other); }
Tensor Tensor::div(const TensorOrScalar& other) const { return spool::div(*this, other); }
Tensor Tensor::clamp(const std::optional<Scalar>& min, const std::optional<Scalar>& max) const {
  return spool::clamp(*this, min, max);
}
Tensor Tensor::lerp(const Tensor& end, const TensorOrScalar& weight) const { return spool::lerp(*this, end, weight); }
Tensor Tensor::matmul(const Tensor& other) const { return spool::matmul(*this, other); }
Tensor Tensor::mm(const Tensor& other) const { return spool::mm(*this, other); }
Tensor Tensor::conj() const { return spool::conj(*this); }
Tensor Tensor::polygamma(int64_t n) const { return spool::polygamma(n, *this); }
bool Tensor::equal(const Tensor& other) const { return spool::equal(*this, other); }
Tensor Tensor::add(const Tensor& other, const Scalar& alpha) const { return spool::add(*this, other, alpha); }
Tensor Tensor::sub(const Tensor& other, const Scalar& alpha) const { return spool::sub(*this, other, alpha); }
Tensor Tensor::sum(Dtype dtype) const { return spool::sum(*this, dtype); }
Tensor Tensor::mean(Dtype dtype) const { return spool::mean(*this, dtype); }
Tensor Tensor::minimum(const Tensor& other) const { return spool::minimum(*this, other); }
Tensor Tensor::maximum(const Tensor& other) const { return spool::maximum(*this, other); }
Tensor Tensor::scatter_add(int64_t dim, const Tensor& index, const Tensor& source) const {
  return spool::scatter_add(*this, dim, index, source);
}
Tensor Tensor::view_as(const Tensor& other) const { return view(other.sizes()); }
Tensor Tensor::reshape_as(const Tensor& other) const { return reshape(other.sizes()); }
Tensor Tensor::type_as(const Tensor& other) const { return to(other.options()); }
Tensor Tensor::isnan() const { return spool::isnan(*this); }
Tensor Tensor::isinf() const { return spool::isinf(*this); }
Tensor Tensor::isfinite() const { return spool::isfinite(*this); }
Tensor Tensor::logit(std::optional<double> eps) const { return spool::logit(*this, eps); }
Tensor Tensor::mvlgamma(int64_t p) const { return spool::mvlgamma(*this, p); }

Tensor Tensor::mT() const { return spool::mT(*this); }
Tensor Tensor::repeat(IntArrayRef repeats) const { return spool::repeat(*this, repeats); }
Tensors Tensor::split(int64_t size, int64_t dim) const { return spool::split(*this, size, dim); }
Tensors Tensor::split_with_sizes(IntArrayRef sizes, int64_t dim) const {
  return spool::split_with_sizes(*this, sizes, dim);
}
Tensors Tensor::chunk(int64_t chunks, int64_t dim) const { return spool::chunk(*this, chunks, dim); }
Tensors Tensor::unbind(int64_t dim) const { return spool::unbind(*this, dim); }
Tensor Tensor::tril(int64_t diagonal) const { return spool::tril(*this, diagonal); }
Tensor Tensor::triu(int64_t diagonal) const { return spool::triu(*this, diagonal); }
Tensor Tensor::diag(int64_t diagonal) const { return spool::diag(*this, diagonal); }
Tensor Tensor::diag_embed(int64_t offset, int64_t dim1, int64_t dim2) const {
  return spool::diag_embed(*this, offset, dim1, dim2);
}
Tensor Tensor::trace() const { return spool::trace(*this); }
Tensor Tensor::index(const std::vector<indexing::TensorIndex>& indices) const { return spool::index(*this, indices); }
Tensor Tensor::index_put(const std::vector<indexing::TensorIndex>& indices, const Tensor& values,
                         bool accumulate) const {
  return spool::index_put(*this, indices, values, accumulate);
}
Tensor Tensor::index_add(int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha) const {
  return spool::index_add(*this, dim, index, source, alpha);
}
Tensor Tensor::scatter(int64_t dim, const Tensor& index, const TensorOrScalar& source) const {
  return spool::scatter(*this, dim, index, source);
}
Tensor Tensor::select_scatter(const Tensor& source, int64_t dim, int64_t index) const {
  return spool::select_scatter(*this, source, dim, index);
}
Tensor Tensor::masked_select(const Tensor& mask) const { return spool::masked_select(*this, mask); }
Tensor Tensor::nonzero() const { return spool::nonzero(*this); }
std::tuple<Tensor, Tensor> Tensor::sort(int64_t dim, bool descending) const {
  return spool::sort(*this, dim, descending);
}
Tensor Tensor::argsort(int64_t dim, bool descending) const { return spool::argsort(*this, dim, descending); }
std::tuple<Tensor, Tensor> Tensor::topk(int64_t k, int64_t dim, bool largest, bool sorted) const {
  return spool::topk(*this, k, dim, largest, sorted);
}
Tensor Tensor::median() const { return spool::median(*this); }
Tensor Tensor::all(IntArrayRef dims, bool keepdim) const { return spool::all(*this, dims, keepdim); }
Tensor Tensor::any(IntArrayRef dims, bool keepdim) const { return spool::any(*this, dims, keepdim); }
Tensor Tensor::var(IntArrayRef dims, bool unbiased, bool keepdim) const {
  return spool::var(*this, dims, unbiased, keepdim);
}
Tensor Tensor::std(IntArrayRef dims, bool unbiased, bool keepdim) const {
  return spool::std(*this, dims, unbiased, keepdim);
}
Tensor Tensor::norm(const Scalar& p, IntArrayRef dims, bool keepdim) const {
  return spool::norm(*this, p, dims, keepdim);
}
Tensor Tensor::clamp_min(const Scalar& min) const { return spool::clamp_min(*this, min); }
Tensor Tensor::clamp_max(const Scalar& max) const { return spool::clamp_max(*this, max); }
Tensor Tensor::nan_to_num(std::optional<double> nan, std::optional<double> posinf, std::optional<double> neginf) const {
  return spool::nan_to_num(*this, nan, posinf, neginf);
}
bool Tensor::allclose(const Tensor& other, double rtol, double atol, bool equal_nan) const {
  return spool::allclose(*this, other, rtol, atol, equal_nan);
}
Tensor Tensor::logical_and(const Tensor& other) const { return spool::logical_and(*this, other); }
Tensor Tensor::logical_or(const Tensor& other) const { return spool::logical_or(*this, other); }
Tensor Tensor::dot(const Tensor& other) const { return spool::dot(*this, other); }
Tensor Tensor::mv(const Tensor& other) const { return spool::mv(*this, other); }
Tensor Tensor::bmm(const Tensor& other) const { return spool::bmm(*this, other); }
Tensor Tensor::outer(const Tensor& other) const { return spool::outer(*this, other); }
Tensor Tensor::inverse() const { return spool::inverse(*this); }
Tensor Tensor::det() const { return spool::det(*this); }
Tensor Tensor::logdet() const { return spool::logdet(*this); }
Tensor Tensor::cholesky_solve(const Tensor& factor, bool upper) const {
  return spool::cholesky_solve(*this, factor, upper);
}
Tensor Tensor::cholesky_inverse(bool upper) const { return spool::cholesky_inverse(*this, upper); }
Tensor Tensor::sum(IntArrayRef dims, bool keepdim, Dtype dtype) const {
  return spool::sum(*this, dims, keepdim, dtype);
}
Tensor Tensor::mean(IntArrayRef dims, bool keepdim, Dtype dtype) const {
  return spool::mean(*this, dims, keepdim, dtype);
}
Tensor Tensor::max(const Tensor& other) const { return maximum(other); }
Tensor Tensor::min(const Tensor& other) const { return minimum(other); }
Tensor Tensor::clamp(const Tensor& min, const Tensor& max) const { return spool::clamp(*this, min, max); }
Tensor Tensor::clamp_min(const Tensor& min) const { return spool::clamp_min(*this, min); }
Tensor Tensor::clamp_max(const Tensor& max) const { return spool::clamp_max(*this, max); }
Tensor Tensor::masked_fill(const Tensor& mask, const TensorOrScalar& value) const {
  return spool::masked_fill(*this, mask, value);
}
std::tuple<Tensor, Tensor> Tensor::median(int64_t dim, bool keepdim) const {
  return spool::median(*this, dim, keepdim);
}
std::tuple<Tensor, Tensor> Tensor::slogdet() const { return spool::slogdet(*this); }
Tensor Tensor::multinomial(int64_t num_samples, bool replacement) const {
  return spool::multinomial(*this, num_samples, replacement);
}
Tensor Tensor::unflatten(int64_t dim, IntArrayRef sizes) const { return spool::unflatten(*this, dim, sizes); }
Tensor Tensor::movedim(IntArrayRef source, IntArrayRef destination) const {
  return spool::movedim(*this, source, destination);
}
Tensor Tensor::unfold(int64_t dim, int64_t size, int64_t step) const { return spool::unfold(*this, dim, size, step); }
Tensor Tensor::roll(IntArrayRef shifts, IntArrayRef dims) const { return spool::roll(*this, shifts, dims); }
Tensor Tensor::repeat_interleave(int64_t repeats, std::optional<int64_t> dim) const {
  return spool::repeat_interleave(*this, repeats, dim);
}
Tensor Tensor::diff(int64_t n, int64_t dim) const { return spool::diff(*this, n, dim); }
Tensor Tensor::logcumsumexp(int64_t dim) const { return spool::logcumsumexp(*this, dim); }
std::tuple<Tensor, Tensor> Tensor::cummax(int64_t dim) const { return spool::cummax(*this, dim); }
std::tuple<Tensor, Tensor> Tensor::cummin(int64_t dim) const { return spool::cummin(*this, dim); }
Tensor Tensor::quantile(const TensorOrScalar& q, std::optional<int64_t> dim, bool keepdim) const {
  return spool::quantile(*this, q, dim, keepdim);
}
Tensor Tensor::atan2(const Tensor& other) const { return spool::atan2(*this, other); }
Tensor Tensor::bernoulli() const { return spool::bernoulli(*this); }
Tensor Tensor::multinomial(int64_t num_samples, bool replacement, const Generator& generator) const {
  return spool::multinomial(*this, num_samples, replacement, generator);
}
Tensor Tensor::new_empty(IntArrayRef sizes, const TensorOptions& options) const {
  return empty(sizes, options.or_else(this->options()));
}
Tensor Tensor::new_zeros(IntArrayRef sizes, const TensorOptions& options) const {
  return zeros(sizes, options.or_else(this->options()));
}
Tensor Tensor::new_ones(IntArrayRef sizes, const TensorOptions& options) const {
  return ones(sizes, options.or_else(this->options()));
}
Tensor Tensor::new_full(IntArrayRef sizes, const Scalar& value, const TensorOptions& options) const {
  return full(sizes, value, options.or_else(this->options()));
}

}  // namespace spool
