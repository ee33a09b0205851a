#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string_view>

namespace spool {

enum class DeviceType : uint8_t { CPU, CUDA };

inline constexpr DeviceType kCPU = DeviceType::CPU;
inline constexpr DeviceType kCUDA = DeviceType::CUDA;

/// The CPU, or a GPU. A GPU without an index means the thread's current one; a tensor's GPU always has an index.
class Device {
 public:
  constexpr Device(DeviceType type = kCPU) : type_(type) {}
  Device(DeviceType type, int64_t index);
  /// "cpu", "cuda" or "cuda:1".
  explicit Device(std::string_view name);
  template <std::convertible_to<std::string_view> Name>
  Device(const Name& name) : Device(std::string_view(name)) {}

  constexpr DeviceType type() const { return type_; }
  constexpr bool is_cpu() const { return type_ == kCPU; }
  constexpr bool is_cuda() const { return type_ == kCUDA; }
  /// -1 if there is none.
  constexpr int index() const { return index_; }
  constexpr bool has_index() const { return index_ >= 0; }

  friend constexpr bool operator==(Device a, Device b) = default;
  /// So that `x.device() == kCUDA` holds on any GPU.
  friend constexpr bool operator==(Device a, DeviceType b) { return a.type_ == b; }

 private:
  DeviceType type_;
  int8_t index_ = -1;
};

std::ostream& operator<<(std::ostream& out, Device device);

// The CPU backend's settings. Declared here and defined in backends/cpu/.

/// How many threads an op may use, from 1 to 1024. Results are the same bits for any number.
/// The default is SPOOL_NUM_THREADS if that is set, and else the number of CPUs that the process may run on, or as
/// many as its container's quota allows.
void set_num_threads(int count);
int get_num_threads();

/// The kernels in use: "baseline", "avx2" or "avx512". SPOOL_CPU overrides the choice.
const char* cpu_instruction_set();

}  // namespace spool
