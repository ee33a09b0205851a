#include <spool/core/dtype.h>

#include <algorithm>
#include <ostream>

namespace spool {

Dtype promote_types(Dtype a, Dtype b) {
  const auto [narrow, wide] = std::minmax(a, b);
  if (narrow == kFloat16 && wide == kBFloat16) return kFloat32;
  if (narrow == kFloat64 && wide == kComplex64) return kComplex128;
  return wide;
}

std::ostream& operator<<(std::ostream& out, Dtype dtype) {
  static constexpr std::array kNames{"bool",     "uint8",   "int32",   "int64",     "float16",
                                     "bfloat16", "float32", "float64", "complex64", "complex128"};
  return out << kNames.at(static_cast<size_t>(dtype));
}

}  // namespace spool
