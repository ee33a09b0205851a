#pragma once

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
