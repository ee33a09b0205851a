#pragma once

#include <spool/core/ref.h>
#include <spool/core/storage.h>
#include <spool/core/view.h>

#include <memory>

namespace spool::detail {

class Entry;
struct Leaf;
struct TensorImpl;

void destroy(Entry* entry) noexcept;
void destroy(TensorImpl* impl) noexcept;

/// One output of a tape entry.
struct Edge {
  Ref<Entry> entry;
  uint32_t output = 0;
};

/// What the handles of one tensor share.
struct TensorImpl : Counted {
  TensorImpl(const View& layout, Ref<Storage> memory);
  /// Dense, over all of `memory`.
  TensorImpl(const Shape& shape, int64_t numel, Dtype dtype, Ref<Storage> memory);
  ~TensorImpl();

  bool is_number = false;       // stands for a C++ scalar, which has the least say in type promotion
  bool is_frozen = false;       // by requires_grad_(false) or a leaf's detach(), so a model that lists it leaves it so
  bool is_stray = false;        // it shares elements with a tensor that the tape cannot reach from it
  bool has_left_views = false;  // by detach_(): they are on the tape, and it is not
  View view;
  Ref<Storage> storage;
  Edge edge;                   // set if the tensor needs a gradient
  std::shared_ptr<Leaf> leaf;  // set once a user has asked for its gradient
  Ref<TensorImpl> base;        // of a view: the tensor that it is a part of, which is itself no view
  std::atomic<uint32_t> writes_seen{storage->taped_writes()};  // how many of those `edge` accounts for

  bool is_behind() const { return writes_seen.load(std::memory_order_acquire) != storage->taped_writes(); }
  /// How many of the storage's owners go when this does.
  uint32_t share_of_storage() const {
    return base && base->owners() == 1 && base->storage.get() == storage.get() && !base->leaf ? 2 : 1;
  }
};

}  // namespace spool::detail
