#pragma once

#include <spool/core/device.h>
#include <spool/core/lifeline.h>
#include <spool/core/ref.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace spool::detail {

/// The memory that a tensor and its views share.
class Storage : public Counted {
 public:
  using Deleter = std::function<void(void*)>;

  /// Empty if the device is out of memory.
  static Ref<Storage> allocate(Device device, size_t bytes);
  /// A user's memory. `deleter`, if there is one, runs when the last tensor lets go.
  static Ref<Storage> wrap(void* data, Deleter deleter);

  std::byte* data() const { return data_; }
  size_t bytes() const { return bytes_; }
  Device device() const { return device_; }
  const Lifeline& lifeline() const { return lifeline_; }
  bool is_users() const { return origin_ == Origin::kUser; }

  /// Counts the writes in place, so that the tape can tell that a saved value changed.
  uint32_t version() const { return version_.load(std::memory_order_relaxed); }
  void mark_written() { version_.fetch_add(1, std::memory_order_relaxed); }

  friend void destroy(Storage* storage) noexcept;

 private:
  enum class Origin : uint8_t { kInline, kBackend, kUser };

  Storage(std::byte* data, size_t bytes, Device device, Origin origin)
      : data_(data), bytes_(bytes), device_(device), origin_(origin) {}

  std::atomic<uint32_t> version_{0};
  std::byte* data_;
  size_t bytes_;
  Device device_;
  Origin origin_;
  Lifeline lifeline_;
};

void destroy(Storage* storage) noexcept;

}  // namespace spool::detail
