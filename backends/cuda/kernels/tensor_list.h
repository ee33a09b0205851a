// One launch for a whole list of dense tensors. The list travels in the kernel's arguments, so it needs no upload and
// can be part of a CUDA Graph. Each block finds its own chunk of one tensor there.
#pragma once

#include <spool/backends/cuda/kernels/packs.h>

#include <vector>

namespace spool::detail::gpu {

/// A dense operand, which moves by the pack where it is aligned.
template <class T>
class Dense {
 public:
  static constexpr int kPack = Pack<T>::kSize;
  using Values = Several<T, kPack>;

  Dense() = default;
  explicit Dense(const View* view) {
    if (view == nullptr) return;
    data_ = view->data;
    dtype_ = view->dtype;
    size_ = static_cast<uint8_t>(element_size(dtype_));
    is_packed_ = packed_size<T>(dtype_) != 0 && is_pack_aligned(data_);
  }

  SPOOL_DEVICE bool exists() const { return data_ != nullptr; }
  SPOOL_DEVICE Dtype dtype() const { return dtype_; }

  /// Zeros follow the first `count`.
  SPOOL_DEVICE Packed<T, kPack> fetch(int64_t index, int count) const {
    if (is_packed_ && count == kPack) return Packed<T, kPack>::load(data_ + index * size_, dtype_);
    Values all{};
#pragma unroll 1
    for (int i = 0; exists() && i < kPack; ++i)
      shift_in(all, i < count ? read_any<T>(data_ + (index + i) * size_, dtype_) : T{});
    return Packed<T, kPack>::of(all);
  }

  SPOOL_DEVICE void store(int64_t index, int count, Values all) const {
    if (is_packed_ && count == kPack) return Packed<T, kPack>::store(data_ + index * size_, dtype_, all);
#pragma unroll 1
    for (int i = 0; exists() && i < count; ++i) write_any(data_ + (index + i) * size_, dtype_, shift_in(all, T{}));
  }

 private:
  std::byte* data_ = nullptr;
  Dtype dtype_ = kDtypeOf<T>;
  uint8_t size_ = 0;
  bool is_packed_ = false;
};

/// In elements: what one block takes at a time.
inline constexpr int kChunk = 16 * kBlock;

/// A thread's packs in one chunk of a tensor that has `numel` elements.
template <class T>
struct Chunk {
  static constexpr int kPack = Pack<T>::kSize;
  static constexpr int kPacks = kChunk / kBlock / kPack;

  int64_t first, numel;

  SPOOL_DEVICE int64_t index(int pack) const { return first + (pack * kBlock + threadIdx.x) * kPack; }
  SPOOL_DEVICE int count(int pack) const {
    return static_cast<int>(math::min<int64_t>(math::max<int64_t>(numel - index(pack), 0), kPack));
  }
};

/// As many entries as fit in about so many bytes. An entry has the operands of one tensor, and its `numel`.
template <class Entry, size_t Bytes>
struct Table {
  static constexpr int kCapacity = (Bytes - 256) / (sizeof(Entry) + sizeof(int64_t));

  int count = 0;
  int64_t starts[kCapacity + 1];  // each one's first chunk, counted through the whole list
  Entry entries[kCapacity];
};

/// Calls `job(entry, chunk, the number of that chunk)`.
template <class Job, size_t Bytes>
SPOOL_KERNEL list_kernel(SPOOL_SHARED_ARGUMENT Job job, SPOOL_SHARED_ARGUMENT Table<typename Job::Entry, Bytes> table) {
  for (int64_t chunk = table.starts[0] + blockIdx.x; chunk < table.starts[table.count]; chunk += gridDim.x) {
    int low = 0;
    for (int high = table.count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (table.starts[middle] <= chunk ? low : high) = middle;
    }
    job(table.entries[low], {(chunk - table.starts[low]) * kChunk, table.entries[low].numel}, chunk);
  }
}

/// Whether two of the views share memory. Some may be null.
bool any_overlap(Views dense);

/// Tensors that share memory get a launch each, so that they are written in order.
template <class Job>
void launch_list(const Work& work, const Job& job, std::span<const typename Job::Entry> entries, bool one_by_one) {
  constexpr size_t kFewBytes = 2048;  // a launch takes longer with more
  int64_t chunk = 0;
  const auto launch_some = [&]<size_t Bytes>(Table<typename Job::Entry, Bytes> table) {
    for (; !entries.empty() && table.count < (one_by_one ? 1 : table.kCapacity); entries = entries.subspan(1)) {
      table.starts[table.count] = chunk;
      table.entries[table.count++] = entries[0];
      chunk += divide_up(entries[0].numel, kChunk);
    }
    table.starts[table.count] = chunk;
    launch_blocks(work, list_kernel<Job, Bytes>, chunk - table.starts[0], job, table);
  };
  using Few = Table<typename Job::Entry, kFewBytes>;
  while (!entries.empty()) {
    one_by_one || entries.size() <= Few::kCapacity ? launch_some(Few{})
                                                   : launch_some(Table<typename Job::Entry, kMostArgumentBytes>{});
  }
}

}  // namespace spool::detail::gpu
