#pragma once

#include <spool/core/shape.h>

#include <vector>

/// In a class of options, as in LibTorch: `name(value)` sets one and returns the options, and `name()` reads it.
#define SPOOL_OPTION(Type, name, ...)          \
 public:                                       \
  auto name(Type value)->decltype(*this) {     \
    name##_ = std::move(value);                \
    return *this;                              \
  }                                            \
  const Type& name() const { return name##_; } \
                                               \
 private:                                      \
  Type name##_ { __VA_ARGS__ }

namespace spool::nn {

/// A list of sizes that owns them: braces, a vector, or one number, which may stand for all.
struct Extents : std::vector<int64_t> {
  Extents() = default;
  Extents(int64_t only) : vector{only} {}
  Extents(std::initializer_list<int64_t> values) : vector(values) {}
  Extents(std::vector<int64_t> values) : vector(std::move(values)) {}
  Extents(const Shape& values) : vector(values.vec()) {}

  /// Just that many. `what` and `op` are for the error if there are neither so many nor one.
  Extents spread(size_t count, const char* op, const char* what) const;
  /// For LibTorch's `kernel_size()->at(0)`.
  const Extents* operator->() const { return this; }
};

/// One number with no brackets.
std::ostream& operator<<(std::ostream& out, const Extents& sizes);

}  // namespace spool::nn
