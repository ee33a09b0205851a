#include <spool/core/error.h>
#include <spool/core/held.h>
#include <spool/core/observer.h>
#include <spool/core/tensor.h>

#include <algorithm>
#include <string>

namespace spool {
namespace {

using namespace detail;

/// Lays a tensor out in nested brackets, with its columns aligned.
class Printer {
 public:
  Printer(const View& view, const std::ostream& style) : view_(view), style_(style) {}

  std::string text() {
    write(0, view_.data);  // measures the widest element
    text_.clear();
    write(0, view_.data);
    return text_;
  }

 private:
  static constexpr int64_t kMostInFull = 1000;
  static constexpr int64_t kAtEachEnd = 3;

  std::string element(const std::byte* at) const {
    std::ostringstream out;
    out.flags(style_.flags() | std::ios::boolalpha);
    out.precision(style_.precision());
    visit_dtype(view_.dtype, [&]<class T>(T) {
      const T value = *reinterpret_cast<const T*>(at);
      if constexpr (kIsComplex<T>) {
        out << value.real() + 0 << std::showpos << value.imag() + 0 << 'i';
      } else if constexpr (std::is_same_v<T, bool>) {
        out << value;
      } else {
        out << Scalar(value == T{} ? T{} : value);  // a gradient's zeros may have either sign
      }
    });
    return out.str();
  }

  void write(int64_t axis, const std::byte* at) {
    const int64_t rank = view_.sizes.rank();
    if (axis == rank) {
      const std::string value = element(at);
      width_ = std::max(width_, value.size());
      text_.append(width_ - value.size(), ' ').append(value);
      return;
    }
    const int64_t size = view_.sizes[axis];
    std::string separator(1, ',');
    separator.append(std::min<int64_t>(rank - 1 - axis, 2), '\n').append(axis == rank - 1 ? 1 : axis + 1, ' ');
    text_ += '[';
    for (int64_t i = 0; i < size; ++i) {
      if (i > 0) text_ += separator;
      if (i == kAtEachEnd && size > 2 * kAtEachEnd && view_.numel > kMostInFull) {
        text_.append("...").append(separator);
        i = size - kAtEachEnd;
      }
      write(axis + 1, at + i * view_.strides[axis] * element_size(view_.dtype));
    }
    text_ += ']';
  }

  const View& view_;
  const std::ostream& style_;
  std::string text_;
  size_t width_ = 0;
};

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "undefined tensor";
  Observer::tell(&Observer::on_read, "printing", tensor, false);
  const Tensor values = tensor.detach().cpu();
  settle(values.impl().view, false);
  out << (tensor.numel() == 0 ? "[]" : Printer(values.impl().view, out).text()) << (tensor.dim() > 1 ? "\n(" : " (");
  out << tensor.dtype() << ' ' << concat(tensor.sizes());
  if (!tensor.is_cpu()) out << concat(" on ", tensor.device());
  return out << (tensor.requires_grad() ? ", requires grad)" : ")");
}

}  // namespace spool
