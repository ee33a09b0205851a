#pragma once

#include <spool/core/device.h>
#include <spool/core/dtype.h>

#include <optional>

namespace spool {

/// The dtype of new tensors and layers where none is named, and of an op's result for integers: kFloat32 at first, or
/// kFloat64. It holds for the whole process.
void set_default_dtype(Dtype dtype);
Dtype get_default_dtype();

/// What a new tensor is to be. A dtype or a device converts to it; the rest chains:
/// `dtype(kFloat64).requires_grad(true)`.
class TensorOptions {
 public:
  TensorOptions() = default;
  TensorOptions(Dtype dtype) : dtype_(dtype) {}
  TensorOptions(Device device) : device_(device) {}
  TensorOptions(DeviceType device) : device_(device) {}
  template <std::convertible_to<std::string_view> Name>
  TensorOptions(const Name& device) : device_(Device(device)) {}

  [[nodiscard]] TensorOptions dtype(Dtype value) const { return {value, device_, requires_grad_}; }
  [[nodiscard]] TensorOptions device(Device value) const { return {dtype_, value, requires_grad_}; }
  [[nodiscard]] TensorOptions requires_grad(bool value) const { return {dtype_, device_, value}; }

  Dtype dtype() const { return dtype_ ? *dtype_ : get_default_dtype(); }
  Device device() const { return device_.value_or(kCPU); }
  bool requires_grad() const { return requires_grad_; }

  /// These options, with whatever they leave open taken from `defaults`.
  [[nodiscard]] TensorOptions or_else(const TensorOptions& defaults) const {
    return {dtype_ ? dtype_ : defaults.dtype_, device_ ? device_ : defaults.device_, requires_grad_};
  }

 private:
  TensorOptions(std::optional<Dtype> dtype, std::optional<Device> device, bool requires_grad)
      : dtype_(dtype), device_(device), requires_grad_(requires_grad) {}

  std::optional<Dtype> dtype_;
  std::optional<Device> device_;
  bool requires_grad_ = false;
};

inline TensorOptions dtype(Dtype value) { return value; }
inline TensorOptions device(Device value) { return value; }
inline TensorOptions requires_grad(bool value = true) { return TensorOptions().requires_grad(value); }

}  // namespace spool
