#pragma once

#include <spool/core/ref.h>
#include <spool/core/storage.h>
#include <spool/core/view.h>

#include <memory>

namespace spool::detail {

class Entry;
struct Leaf;

void destroy(Entry* entry) noexcept;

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

  bool is_number = false;  // stands for a C++ scalar, which has the least say in type promotion
  bool is_frozen = false;  // by requires_grad_(false) or a leaf's detach(), so a model that lists it leaves it so
  View view;
  Ref<Storage> storage;
  Edge edge;                   // set if the tensor needs a gradient
  std::shared_ptr<Leaf> leaf;  // set once a user has asked for its gradient
};

void destroy(TensorImpl* impl) noexcept;

}  // namespace spool::detail
