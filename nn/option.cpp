#include <spool/core/error.h>
#include <spool/nn/option.h>

namespace spool::nn {

Extents Extents::spread(size_t count, const char* op, const char* what) const {
  if (size() != 1 && size() != count)
    detail::fail(op, what, " ", IntArrayRef(*this), " is not 1 or ", count, " numbers");
  return size() == count ? *this : Extents(std::vector(count, front()));
}

std::ostream& operator<<(std::ostream& out, const Extents& sizes) {
  return sizes.size() == 1 ? out << sizes.front() : out << IntArrayRef(sizes);
}

}  // namespace spool::nn
