#pragma once

#include <cstdint>
#include <ostream>

namespace spool {

enum class DeviceType : uint8_t { CPU, CUDA };

inline constexpr DeviceType kCPU = DeviceType::CPU;
inline constexpr DeviceType kCUDA = DeviceType::CUDA;

class Device {
 public:
  constexpr Device(DeviceType type = kCPU) : type_(type) {}

  constexpr DeviceType type() const { return type_; }
  constexpr bool is_cpu() const { return type_ == kCPU; }
  constexpr bool is_cuda() const { return type_ == kCUDA; }

  friend constexpr bool operator==(Device a, Device b) = default;
  friend std::ostream& operator<<(std::ostream& out, Device device) {
    return out << (device.is_cpu() ? "cpu" : "cuda");
  }

 private:
  DeviceType type_;
};

}  // namespace spool
