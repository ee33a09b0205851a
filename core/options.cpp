#include <spool/core/device.h>
#include <spool/core/dtype.h>
#include <spool/core/error.h>
#include <spool/core/options.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <ostream>

namespace spool {

using namespace detail;

namespace {
constinit std::atomic<Dtype> default_dtype = kFloat32;
}  // namespace

void set_default_dtype(Dtype dtype) {
  if (dtype != kFloat32 && dtype != kFloat64) fail("set_default_dtype", dtype, " is neither float32 nor float64");
  default_dtype = dtype;
}

Dtype get_default_dtype() { return default_dtype.load(std::memory_order_relaxed); }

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

Device::Device(DeviceType type, int64_t index) : type_(type) {
  const int64_t highest = is_cpu() ? 0 : INT8_MAX;
  if (index < -1 || index > highest) detail::fail("Device", "the index ", index, " is not from 0 to ", highest);
  if (is_cuda()) index_ = static_cast<int8_t>(index);
}

Device::Device(std::string_view name) : type_(name == "cpu" ? kCPU : kCUDA) {
  if (name == "cpu" || name == "cuda") return;
  constexpr std::string_view kPrefix = "cuda:";
  if (name.starts_with(kPrefix)) {
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + kPrefix.size(), last, index_);
    if (error == std::errc() && end == last && index_ >= 0) return;
  }
  detail::fail("Device", "'", name, "' is not cpu, cuda or cuda:N");
}

std::ostream& operator<<(std::ostream& out, Device device) {
  out << (device.is_cpu() ? "cpu" : "cuda");
  return device.has_index() ? out << ':' << device.index() : out;
}

}  // namespace spool
