#pragma once

#include <spool/core/device.h>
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
  bool is_users() const { return origin_ == Origin::kUser; }

  /// Counts the writes in place, so that the tape can tell that a saved value changed.
  uint32_t version() const { return version_.load(std::memory_order_relaxed); }
  void mark_written() { version_.fetch_add(1, std::memory_order_relaxed); }

  /// Counts those that went on the tape, so that each tensor of this memory can tell that its edge is out of date.
  uint32_t taped_writes() const { return taped_writes_; }
  void mark_written_on_tape() { ++taped_writes_; }

  /// Whether a user has a pointer to the memory, and so may write to it with no change of the version.
  bool is_exposed() const { return watch_.load(std::memory_order_relaxed) >= kExposed; }
  /// If the tape has saved some of it before, this takes a fingerprint of it all.
  void expose();
  void mark_saved() {
    if (watch_.load(std::memory_order_relaxed) == kPrivate) watch_.store(kSaved, std::memory_order_relaxed);
  }
  bool may_be_saved() const { return watch_.load(std::memory_order_relaxed) != kPrivate; }
  /// For a value that was saved before the memory was exposed.
  bool has_changed_since_exposed() const;

  /// A bit for each thread that holds back a kernel on it (held.h).
  unsigned holders() const { return holders_.load(std::memory_order_acquire); }
  void add_holder(uint8_t bit) { holders_ |= bit; }
  void remove_holder(uint8_t bit) { holders_ &= static_cast<uint8_t>(~bit); }

  friend void destroy(Storage* storage) noexcept;

 private:
  enum class Origin : uint8_t { kInline, kBackend, kUser };
  enum Watch : uint32_t { kPrivate, kSaved, kExposed };  // any greater value is a fingerprint

  uint32_t fingerprint_of_all() const;

  Storage(std::byte* data, size_t bytes, Device device, Origin origin)
      : data_(data),
        bytes_(bytes),
        device_(device),
        origin_(origin),
        watch_(origin == Origin::kUser ? kExposed : kPrivate) {}

  std::atomic<uint32_t> version_{0};
  std::byte* data_;
  size_t bytes_;
  Device device_;
  Origin origin_;
  std::atomic<uint8_t> holders_{0};
  std::atomic<uint32_t> watch_;
  uint32_t taped_writes_ = 0;
};

void destroy(Storage* storage) noexcept;

}  // namespace spool::detail
