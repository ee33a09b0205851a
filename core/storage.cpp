#include <spool/core/backend.h>
#include <spool/core/held.h>
#include <spool/core/memory.h>
#include <spool/core/observer.h>
#include <spool/core/storage.h>
#include <spool/core/view.h>

#include <new>

namespace spool::detail {
namespace {

// A few elements, or a user's deleter, lie in the same block, right behind the Storage.
constexpr size_t kHeaderBytes = 48;
static_assert(sizeof(Storage) <= kHeaderBytes);

std::byte* behind(void* header) { return static_cast<std::byte*>(header) + kHeaderBytes; }

Ref<Storage> announced(Ref<Storage> storage) {
  Observer::tell_allocated(*storage);
  return storage;
}

}  // namespace

Ref<Storage> Storage::allocate(Device device, size_t bytes) {
  if (device.is_cpu() && kHeaderBytes + bytes <= kSmallBlockBytes) {
    void* block = allocate_block(kHeaderBytes + bytes);
    return announced(Ref(new (block) Storage(behind(block), bytes, device, Origin::kInline)));
  }
  const Backend& owner = backend(device);
  Ref storage(new (allocate_block(kHeaderBytes)) Storage(nullptr, bytes, device, Origin::kBackend));
  storage->data_ = static_cast<std::byte*>(owner.allocate(device, bytes));
  return storage->data_ != nullptr ? announced(std::move(storage)) : Ref<Storage>();
}

Ref<Storage> Storage::wrap(void* data, Deleter deleter) {
  void* block = allocate_block(kHeaderBytes + sizeof(Deleter));
  new (behind(block)) Deleter(std::move(deleter));
  return announced(Ref(new (block) Storage(static_cast<std::byte*>(data), 0, kCPU, Origin::kUser)));
}

uint32_t Storage::fingerprint_of_all() const {
  const auto count = static_cast<int64_t>(bytes_);
  return std::max(fingerprint({data_, count, kUInt8, device_, true, {count}, {1}}), kExposed + 1U);
}

void Storage::expose() {
  const uint32_t watch = watch_.load(std::memory_order_relaxed);
  if (watch >= kExposed) return;
  watch_.store(watch == kSaved && device_.is_cpu() ? fingerprint_of_all() : kExposed, std::memory_order_relaxed);
}

bool Storage::has_changed_since_exposed() const {
  const uint32_t watch = watch_.load(std::memory_order_relaxed);
  return watch > kExposed && watch != fingerprint_of_all();
}

void destroy(Storage* storage) noexcept {
  if (storage->holders() != 0 && is_kept_for_held(*storage)) return;
  size_t trailing = 0;
  if (storage->origin_ == Storage::Origin::kInline) {
    trailing = storage->bytes_;
  } else if (storage->origin_ == Storage::Origin::kUser) {
    auto* deleter = std::launder(reinterpret_cast<Storage::Deleter*>(behind(storage)));
    if (*deleter) (*deleter)(storage->data_);
    std::destroy_at(deleter);
    trailing = sizeof(Storage::Deleter);
  } else if (storage->data_ != nullptr) {
    backend(storage->device_).free(storage->device_, storage->data_, storage->bytes_);
  }
  free_block(storage, kHeaderBytes + trailing);
}

}  // namespace spool::detail
