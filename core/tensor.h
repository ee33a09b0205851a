#pragma once

#include <spool/core/accessor.h>
#include <spool/core/options.h>
#include <spool/core/scalar.h>
#include <spool/core/shape.h>
#include <spool/core/tensor_impl.h>

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace spool {

namespace indexing {
class TensorIndex;
}

class Generator;
class Tensor;

/// An argument that may be a tensor or a number. It borrows the tensor, so it is for parameters alone.
class TensorOrScalar {
 public:
  TensorOrScalar(const Tensor& tensor) : tensor_(&tensor) {}
  template <std::convertible_to<Scalar> T>
  TensorOrScalar(T value) : number_(value) {}

  bool is_number() const { return tensor_ == nullptr; }
  const Tensor& tensor() const { return *tensor_; }
  const Scalar& number() const { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar number_ = 0;
};

/// The elementwise functions of one and of two arguments that are methods too: `x.exp()`, and in place `x.exp_()`.
// clang-format off
#define SPOOL_ELEMENTWISE_METHODS(U, B)                                                                                \
  U(neg) U(abs) U(sign) U(floor) U(ceil) U(round) U(trunc) U(reciprocal) U(square) U(sqrt) U(rsqrt) U(logical_not)     \
  U(exp) U(exp2) U(expm1) U(log) U(log1p) U(log2) U(log10) U(sin) U(cos) U(tan) U(asin) U(acos) U(atan)                \
  U(sinh) U(cosh) U(tanh) U(asinh) U(acosh) U(atanh) U(sigmoid) U(relu) U(lgamma) U(digamma) U(erf) U(erfc) U(erfinv)  \
  B(pow) B(floor_divide) B(remainder) B(fmod) B(eq) B(ne) B(lt) B(le) B(gt) B(ge)                                      \
  B(igamma) B(igammac) B(xlogy) B(logaddexp)
// clang-format on

/// A counted handle to an array of numbers. Copies and views share the elements; `clone()` does not.
class Tensor {
 public:
  Tensor() = default;
  /// An absent argument, as `{}` is.
  Tensor(std::nullopt_t /*none*/) {}
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  ~Tensor() = default;

  // Assigning to a variable rebinds it. Assigning to a temporary, such as `t[i]`, copies values.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  Tensor& operator=(const Tensor& source) &&;
  Tensor& operator=(const Scalar& value) &&;

  // Layout
  bool defined() const { return static_cast<bool>(impl_); }
  const Shape& sizes() const { return impl("sizes").view.sizes; }
  const Shape& strides() const { return impl("strides").view.strides; }
  int64_t size(int64_t dim) const;
  int64_t stride(int64_t dim) const;
  int64_t dim() const { return impl("dim").view.sizes.rank(); }
  int64_t numel() const { return impl("numel").view.numel; }
  Dtype dtype() const { return impl("dtype").view.dtype; }
  Dtype scalar_type() const { return dtype(); }
  int64_t element_size() const { return detail::element_size(dtype()); }
  Device device() const { return impl("device").view.device; }
  bool is_cpu() const { return device().is_cpu(); }
  bool is_cuda() const { return device().is_cuda(); }
  TensorOptions options() const { return TensorOptions(dtype()).device(device()); }
  bool is_contiguous() const { return impl("is_contiguous").view.contiguous; }
  bool is_floating_point() const { return detail::is_floating(dtype()); }
  bool is_complex() const { return detail::is_complex(dtype()); }
  bool is_same(const Tensor& other) const { return impl_.get() == other.impl_.get(); }

  // Elements. The pointers are to the memory of the tensor's device.
  void* data_ptr() const;
  template <class T>
  T* data_ptr() const {
    return static_cast<T*>(data_as(detail::dtype_of<std::remove_const_t<T>>()));
  }
  /// `accessor<float, 2>()[i][j]`, for a tensor on the CPU, which must outlive it. Positions are not checked.
  template <class T, size_t Rank>
  TensorAccessor<T, Rank> accessor() const {
    check_accessor(Rank);
    return {data_ptr<T>(), sizes().data(), strides().data()};
  }
  Scalar item() const;
  template <class T>
  T item() const {
    const Scalar value = item();
    if (!value.fits<T>()) value.refuse("item");
    return value.to<T>();
  }
  /// The elements in row-major order, from any device. T must be floating, or hold every value of the dtype.
  template <class T>
  std::vector<T> to_vector() const {
    const Tensor dense = dense_on_host(detail::dtype_of<T>());
    const auto* first = reinterpret_cast<const T*>(dense.impl().view.data);
    return std::vector<T>(first, first + dense.numel());
  }

  // The tape
  bool requires_grad() const { return impl_ && edge().entry; }
  const Tensor& requires_grad_(bool wanted = true) const;
  const Tensor& set_requires_grad(bool wanted) const { return requires_grad_(wanted); }
  bool is_leaf() const;
  /// What `backward` has accumulated for this leaf; undefined before that.
  Tensor grad() const;
  /// The same, to assign to. Not for use while another thread runs `backward` into this leaf.
  Tensor& mutable_grad() const;
  /// Makes `backward` fill `grad()` of this tensor, though it is the result of an op.
  void retain_grad() const;
  /// `hook(gradient)` is called once this tensor's gradient is complete. It may return another to take its place.
  template <class Hook>
  unsigned register_hook(Hook hook) const {
    if constexpr (std::is_constructible_v<bool, Hook> && !std::is_empty_v<Hook>) {
      if (!hook) return add_hook(nullptr);
    }
    return add_hook([hook = std::move(hook)](Tensor gradient) mutable -> Tensor {
      if constexpr (std::is_void_v<std::invoke_result_t<Hook&, Tensor&>>) {
        hook(gradient);
        return {};
      } else {
        return hook(gradient);
      }
    });
  }
  /// Takes what register_hook returned.
  void remove_hook(unsigned position) const;
  Tensor detach() const;
  /// Takes this tensor, with all its handles, off the tape.
  const Tensor& detach_() const;
  Tensor data() const { return detach(); }
  void backward(const Tensor& gradient = {}, std::optional<bool> retain_graph = {}, bool create_graph = false) const;

  // Writing in place (ops/in_place.h).
  const Tensor& copy_(const Tensor& source) const;
  const Tensor& fill_(const Scalar& value) const;
  const Tensor& zero_() const;
  const Tensor& add_(const Tensor& other, const Scalar& alpha = 1) const;
  const Tensor& add_(const Scalar& other) const;
  const Tensor& sub_(const Tensor& other, const Scalar& alpha = 1) const;
  const Tensor& sub_(const Scalar& other) const;
  const Tensor& mul_(const Tensor& other) const;
  const Tensor& mul_(const Scalar& other) const;
  const Tensor& div_(const Tensor& other) const;
  const Tensor& div_(const Scalar& other) const;
  const Tensor& clamp_(const std::optional<Scalar>& min, const std::optional<Scalar>& max = {}) const;
  const Tensor& clamp_min_(const Scalar& min) const;
  const Tensor& clamp_max_(const Scalar& max) const;
  const Tensor& lerp_(const Tensor& end, const TensorOrScalar& weight) const;
  const Tensor& addcmul_(const Tensor& a, const Tensor& b, const Scalar& value = 1) const;
  const Tensor& addcdiv_(const Tensor& a, const Tensor& b, const Scalar& value = 1) const;
  const Tensor& polygamma_(int64_t n) const;
  const Tensor& logit_(std::optional<double> eps = {}) const;
  const Tensor& mvlgamma_(int64_t p) const;
  const Tensor& nan_to_num_(std::optional<double> nan = {}, std::optional<double> posinf = {},
                            std::optional<double> neginf = {}) const;
  const Tensor& tril_(int64_t diagonal = 0) const;
  const Tensor& triu_(int64_t diagonal = 0) const;
  const Tensor& masked_fill_(const Tensor& mask, const TensorOrScalar& value) const;
  const Tensor& index_put_(const std::vector<indexing::TensorIndex>& indices, const Tensor& values,
                           bool accumulate = false) const;
  const Tensor& index_put_(const std::vector<indexing::TensorIndex>& indices, const Scalar& value) const;
  const Tensor& scatter_(int64_t dim, const Tensor& index, const Tensor& source) const;
  const Tensor& scatter_(int64_t dim, const Tensor& index, const Scalar& value) const;
  const Tensor& scatter_add_(int64_t dim, const Tensor& index, const Tensor& source) const;
  const Tensor& index_add_(int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha = 1) const;
  const Tensor& uniform_(double low = 0, double high = 1) const;
  const Tensor& normal_(double mean = 0, double deviation = 1) const;
  const Tensor& bernoulli_(double p = 0.5) const;
  const Tensor& uniform_(double low, double high, const Generator& generator) const;
  const Tensor& normal_(double mean, double deviation, const Generator& generator) const;
  const Tensor& bernoulli_(double p, const Generator& generator) const;
  // These change how all its handles see the elements.
  const Tensor& unsqueeze_(int64_t dim) const;
  const Tensor& squeeze_() const;
  const Tensor& squeeze_(int64_t dim) const;
  const Tensor& transpose_(int64_t dim0, int64_t dim1) const;
  const Tensor& t_() const;

#define SPOOL_UNARY(f) \
  Tensor f() const;    \
  const Tensor& f##_() const;
#define SPOOL_BINARY(f)                        \
  Tensor f(const TensorOrScalar& other) const; \
  const Tensor& f##_(const TensorOrScalar& other) const;
  SPOOL_ELEMENTWISE_METHODS(SPOOL_UNARY, SPOOL_BINARY)
#undef SPOOL_UNARY
#undef SPOOL_BINARY

  // The rest are the free functions of the same names, for chaining.
  Tensor to(const TensorOptions& options) const;
  Tensor to(const TensorOptions& options, bool /*non_blocking*/) const { return to(options); }
  Tensor to(Device device, Dtype dtype) const;
  Tensor to(const Tensor& other) const { return to(other.options()); }
  Tensor toType(Dtype dtype) const { return to(dtype); }
  Tensor cpu() const;
  Tensor cuda() const;
  Tensor clone() const;
  Tensor contiguous() const;

  Tensor operator[](int64_t index) const;
  /// `index` is 0-d, and the host reads it.
  Tensor operator[](const Tensor& index) const;
  Tensor view(IntArrayRef sizes) const;
  Tensor reshape(IntArrayRef sizes) const;
  Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1) const;
  Tensor squeeze() const;
  Tensor squeeze(int64_t dim) const;
  Tensor unsqueeze(int64_t dim) const;
  Tensor expand(IntArrayRef sizes) const;
  Tensor expand_as(const Tensor& other) const;
  Tensor t() const;
  Tensor transpose(int64_t dim0, int64_t dim1) const;
  Tensor permute(IntArrayRef dims) const;
  Tensor select(int64_t dim, int64_t index) const;
  Tensor slice(int64_t dim = 0, std::optional<int64_t> start = {}, std::optional<int64_t> end = {},
               int64_t step = 1) const;
  Tensor narrow(int64_t dim, int64_t start, int64_t length) const;
  Tensor diagonal(int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1) const;
  Tensor flip(IntArrayRef dims) const;
  Tensor index_select(int64_t dim, const Tensor& index) const;
  Tensor gather(int64_t dim, const Tensor& index) const;

  Tensor sum(IntArrayRef dims = {}, bool keepdim = false) const;
  Tensor mean(IntArrayRef dims = {}, bool keepdim = false) const;
  Tensor prod() const;
  Tensor prod(int64_t dim, bool keepdim = false) const;
  Tensor amax(IntArrayRef dims = {}, bool keepdim = false) const;
  Tensor amin(IntArrayRef dims = {}, bool keepdim = false) const;
  Tensor max() const;
  Tensor min() const;
  std::tuple<Tensor, Tensor> max(int64_t dim, bool keepdim = false) const;
  std::tuple<Tensor, Tensor> min(int64_t dim, bool keepdim = false) const;
  Tensor argmax(std::optional<int64_t> dim = {}, bool keepdim = false) const;
  Tensor argmin(std::optional<int64_t> dim = {}, bool keepdim = false) const;
  Tensor logsumexp(IntArrayRef dims = {}, bool keepdim = false) const;
  Tensor softmax(int64_t dim) const;
  Tensor log_softmax(int64_t dim) const;
  Tensor cumsum(int64_t dim) const;
  Tensor cumprod(int64_t dim) const;

  Tensor add(const TensorOrScalar& other) const;
  Tensor sub(const TensorOrScalar& other) const;
  Tensor mul(const TensorOrScalar& other) const;
  Tensor div(const TensorOrScalar& other) const;
  Tensor clamp(const std::optional<Scalar>& min, const std::optional<Scalar>& max = {}) const;
  Tensor lerp(const Tensor& end, const TensorOrScalar& weight) const;
  /// This plus value a b, and plus value a / b.
  Tensor addcmul(const Tensor& a, const Tensor& b, const Scalar& value = 1) const;
  Tensor addcdiv(const Tensor& a, const Tensor& b, const Scalar& value = 1) const;
  Tensor matmul(const Tensor& other) const;
  Tensor mm(const Tensor& other) const;
  Tensor conj() const;
  Tensor polygamma(int64_t n) const;
  Tensor logit(std::optional<double> eps = {}) const;
  Tensor mvlgamma(int64_t p) const;
  bool equal(const Tensor& other) const;
  Tensor add(const Tensor& other, const Scalar& alpha) const;
  Tensor sub(const Tensor& other, const Scalar& alpha) const;
  Tensor sum(Dtype dtype) const;
  Tensor mean(Dtype dtype) const;
  Tensor minimum(const Tensor& other) const;
  Tensor maximum(const Tensor& other) const;
  Tensor scatter_add(int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor view_as(const Tensor& other) const;
  Tensor reshape_as(const Tensor& other) const;
  Tensor type_as(const Tensor& other) const;
  Tensor isnan() const;
  Tensor isinf() const;
  Tensor isfinite() const;
  Tensor mT() const;
  Tensor repeat(IntArrayRef repeats) const;
  std::vector<Tensor> split(int64_t size, int64_t dim = 0) const;
  std::vector<Tensor> split_with_sizes(IntArrayRef sizes, int64_t dim = 0) const;
  std::vector<Tensor> chunk(int64_t chunks, int64_t dim = 0) const;
  std::vector<Tensor> unbind(int64_t dim = 0) const;
  Tensor tril(int64_t diagonal = 0) const;
  Tensor triu(int64_t diagonal = 0) const;
  Tensor diag(int64_t diagonal = 0) const;
  Tensor diag_embed(int64_t offset = 0, int64_t dim1 = -2, int64_t dim2 = -1) const;
  Tensor trace() const;
  Tensor index(const std::vector<indexing::TensorIndex>& indices) const;
  Tensor index_put(const std::vector<indexing::TensorIndex>& indices, const Tensor& values,
                   bool accumulate = false) const;
  Tensor index_add(int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha = 1) const;
  Tensor scatter(int64_t dim, const Tensor& index, const TensorOrScalar& source) const;
  Tensor select_scatter(const Tensor& source, int64_t dim, int64_t index) const;
  Tensor masked_select(const Tensor& mask) const;
  Tensor nonzero() const;
  std::tuple<Tensor, Tensor> sort(int64_t dim = -1, bool descending = false) const;
  Tensor argsort(int64_t dim = -1, bool descending = false) const;
  std::tuple<Tensor, Tensor> topk(int64_t k, int64_t dim = -1, bool largest = true, bool sorted = true) const;
  Tensor median() const;
  Tensor all(IntArrayRef dims = {}, bool keepdim = false) const;
  Tensor any(IntArrayRef dims = {}, bool keepdim = false) const;
  Tensor var(IntArrayRef dims = {}, bool unbiased = true, bool keepdim = false) const;
  Tensor std(IntArrayRef dims = {}, bool unbiased = true, bool keepdim = false) const;
  Tensor norm(const Scalar& p = 2, IntArrayRef dims = {}, bool keepdim = false) const;
  Tensor clamp_min(const Scalar& min) const;
  Tensor clamp_max(const Scalar& max) const;
  Tensor nan_to_num(std::optional<double> nan = {}, std::optional<double> posinf = {},
                    std::optional<double> neginf = {}) const;
  bool allclose(const Tensor& other, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false) const;
  Tensor logical_and(const Tensor& other) const;
  Tensor logical_or(const Tensor& other) const;
  Tensor dot(const Tensor& other) const;
  Tensor mv(const Tensor& other) const;
  Tensor bmm(const Tensor& other) const;
  Tensor outer(const Tensor& other) const;
  Tensor inverse() const;
  Tensor det() const;
  Tensor logdet() const;
  Tensor cholesky_solve(const Tensor& factor, bool upper = false) const;
  Tensor cholesky_inverse(bool upper = false) const;
  Tensor sum(IntArrayRef dims, bool keepdim, Dtype dtype) const;
  Tensor mean(IntArrayRef dims, bool keepdim, Dtype dtype) const;
  Tensor max(const Tensor& other) const;
  Tensor min(const Tensor& other) const;
  Tensor clamp(const Tensor& min, const Tensor& max = {}) const;
  Tensor clamp_min(const Tensor& min) const;
  Tensor clamp_max(const Tensor& max) const;
  Tensor masked_fill(const Tensor& mask, const TensorOrScalar& value) const;
  std::tuple<Tensor, Tensor> median(int64_t dim, bool keepdim = false) const;
  std::tuple<Tensor, Tensor> slogdet() const;
  Tensor multinomial(int64_t num_samples, bool replacement = false) const;
  Tensor unflatten(int64_t dim, IntArrayRef sizes) const;
  Tensor movedim(IntArrayRef source, IntArrayRef destination) const;
  Tensor unfold(int64_t dim, int64_t size, int64_t step) const;
  Tensor roll(IntArrayRef shifts, IntArrayRef dims = {}) const;
  Tensor repeat_interleave(int64_t repeats, std::optional<int64_t> dim = {}) const;
  Tensor diff(int64_t n = 1, int64_t dim = -1) const;
  Tensor logcumsumexp(int64_t dim) const;
  std::tuple<Tensor, Tensor> cummax(int64_t dim) const;
  std::tuple<Tensor, Tensor> cummin(int64_t dim) const;
  Tensor quantile(const TensorOrScalar& q, std::optional<int64_t> dim = {}, bool keepdim = false) const;
  Tensor atan2(const Tensor& other) const;
  Tensor bernoulli() const;
  Tensor multinomial(int64_t num_samples, bool replacement, const Generator& generator) const;
  Tensor new_empty(IntArrayRef sizes, const TensorOptions& options = {}) const;
  Tensor new_zeros(IntArrayRef sizes, const TensorOptions& options = {}) const;
  Tensor new_ones(IntArrayRef sizes, const TensorOptions& options = {}) const;
  Tensor new_full(IntArrayRef sizes, const Scalar& value, const TensorOptions& options = {}) const;
  std::vector<Tensor> split(std::initializer_list<int64_t> sizes, int64_t dim = 0) const {
    return split_with_sizes(sizes, dim);
  }
  std::vector<Tensor> split(const std::vector<int64_t>& sizes, int64_t dim = 0) const {
    return split_with_sizes(sizes, dim);
  }
  template <std::same_as<bool> Bool>
  std::tuple<Tensor, Tensor> sort(Bool /*stable*/, int64_t dim = -1, bool descending = false) const {
    return sort(dim, descending);
  }
  template <std::same_as<bool> Bool>
  Tensor argsort(Bool /*stable*/, int64_t dim = -1, bool descending = false) const {
    return argsort(dim, descending);
  }
  template <std::same_as<bool> Bool>
  Tensor var(Bool unbiased) const {
    return var({}, unbiased);
  }
  template <std::same_as<bool> Bool>
  Tensor std(Bool unbiased) const {
    return std({}, unbiased);
  }

  // For the library's own use.
  explicit Tensor(detail::Ref<detail::TensorImpl> impl) : impl_(std::move(impl)) {}
  /// `op` names the caller in the error for an undefined tensor.
  detail::TensorImpl& impl(const char* op = "Tensor") const {
    if (!impl_) refuse_undefined(op);
    return *impl_;
  }
  /// Where it is on the tape, after any write there to its elements.
  const detail::Edge& edge(const char* op = "Tensor") const {
    if (impl(op).is_behind()) [[unlikely]]
      catch_up();
    return impl_->edge;
  }

 private:
  void catch_up() const;
  Tensor dense_on_host(Dtype dtype) const;
  [[noreturn]] static void refuse_undefined(const char* op);
  void check_accessor(int64_t rank) const;
  unsigned add_hook(std::function<Tensor(Tensor)> hook) const;
  void* data_as(Dtype dtype) const;

  detail::Ref<detail::TensorImpl> impl_;
};

using Tensors = std::vector<Tensor>;

/// Prints the values, shape and dtype. The stream's precision applies; long axes are cut to their ends.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

namespace detail {

/// A dense tensor whose elements are not set.
Tensor allocate_tensor(const char* op, const Shape& shape, Dtype dtype, Device device);

/// A tensor off the tape that lays `view` over `storage`.
Tensor make_tensor(const View& view, Ref<Storage> storage);

/// `data_ptr`, for the library's own code, which writes to nothing that the tape has saved.
std::byte* host_data(const Tensor& tensor);

/// Drops the gradient of a leaf, or fills it with zeros.
void clear_gradient(const Tensor& parameter, bool drops);

/// Whether no other handle or view, and no user, can see the elements.
inline bool is_sole_owner(const Tensor& tensor) {
  const TensorImpl& impl = tensor.impl();
  return impl.owners() == 1 && impl.storage->owners() == impl.share_of_storage() && !impl.storage->is_users();
}

}  // namespace detail

/// Tensors by name.
using StateDict = std::map<std::string, Tensor>;

}  // namespace spool
