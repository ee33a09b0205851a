#include <spool/core/device.h>
#include <spool/core/error.h>

#include <charconv>

namespace spool {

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
