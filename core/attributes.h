// An op's arguments other than tensors. Each op has a struct of its own for them, and those that a kernel reads too are
// here. The tape and graphs keep any of them as an `Attributes`.
#pragma once

#include <spool/core/device.h>
#include <spool/core/dtype.h>
#include <spool/core/shape.h>

#include <array>
#include <cstring>
#include <type_traits>

namespace spool::detail {

/// The bytes of one such struct. They are compared as they are, so it must have no padding: see `Word`.
class Attributes {
 public:
  Attributes() = default;
  template <class Fields>
  requires std::is_class_v<Fields> && std::is_aggregate_v<Fields> Attributes(const Fields& fields) { set(fields); }

  /// The struct that it was made from, or a base of that. With none, every field is zero.
  template <class Fields>
  Fields as() const {
    Fields fields;
    std::memcpy(static_cast<void*>(&fields), words_.data(), sizeof fields);
    return fields;
  }

  /// Replaces the struct, or only a base of it.
  template <class Fields>
  void set(const Fields& fields) {
    static_assert(std::is_trivially_copyable_v<Fields> && sizeof(Fields) <= sizeof words_);
    std::memcpy(words_.data(), &fields, sizeof fields);
  }

  bool operator==(const Attributes& other) const = default;

 private:
  std::array<uint64_t, 7> words_{};
};

/// A small value in eight bytes, like the numbers beside it, so that its struct has no padding.
template <class T>
class Word {
 public:
  Word(T value = {}) { std::memcpy(&bits_, &value, sizeof value); }
  operator T() const {
    T value;
    std::memcpy(static_cast<void*>(&value), &bits_, sizeof value);
    return value;
  }

 private:
  uint64_t bits_ = 0;
};

// The attributes of an op that works on some axes derive from one of these two, so that `vmap` can shift the axes.

struct AlongAxis {
  int64_t axis;
};

struct OverAxes {
  AxisMask axes;
};

struct Reducing : OverAxes {
  Word<Dtype> dtype;  // of the result
  double divisor;     // of a sum
};

struct Scanning : AlongAxis {
  Word<bool> exclusive, reverse;
};

/// The zero rule, for the gradient of a scan. Its direction is that of the gradient.
struct ScanZeros : Scanning {
  Word<bool> sets_marks, shows_absorbed;
};

struct Leading : AlongAxis {
  Word<bool> is_greatest;
};

struct Scattering : AlongAxis {
  Word<bool> overwrites;  // else it adds
};

struct Cut : AlongAxis {
  int64_t start, step;
};

struct DiagonalAxes {
  int64_t offset, axis1, axis2;
};

/// Of a result.
struct Placement {
  Word<Dtype> dtype;
  Word<Device> device{};
};

/// Of the part below zero, the whole result, and the input below zero.
struct EluScales {
  double alpha, scale, of_input;
};

struct Sorting {
  Word<bool> descending;
};

struct Triangle {
  Word<bool> is_upper;
};

/// The most rows of a matrix for the small kernels of linear algebra.
inline constexpr int64_t kSmallOrder = 8;
/// Where a pivot is less than this part of the terms that it came from, the matrix is looked at more closely.
inline constexpr double kSuspectPivot = 0x1p-16;
/// And from here down, it is nothing but their rounding.
inline constexpr double kLostPivot = 0x1p-50;

struct PolygammaOrder {
  int64_t n;            // of the forward op
  Word<bool> is_steep;  // whether only a final zero in the gradient stays zero at a pole
};

/// factor exp(-rate x^2).
struct Gaussian {
  double factor, rate;
};

/// Of an incomplete gamma or beta function, and their kin.
struct Tail {
  std::array<int64_t, 2> orders;  // of the derivative by each shape
  Word<bool> is_upper;
  double tolerance;  // the relative error at which to stop
};

struct Normalising {
  double eps;
  double momentum = 0;
  Word<bool> is_training{};
};

struct Attending {
  Word<bool> is_causal;
  double scale;
};

struct Classifying : OverAxes {
  int64_t reduction;  // as spool::Reduction
  int64_t ignored;    // label
  double smoothing;
};

/// `arange`, with the same numbers as integers and as reals.
struct Counting {
  int64_t whole_start, whole_step;
  double start, step;
};

/// A place in the generator's sequence.
struct RandomKey {
  uint64_t seed, counter;
};

struct Drawing : RandomKey {
  double first, second;  // the ends of a uniform distribution, or the mean and deviation of a normal one
  uint64_t values;       // how many integers there are to choose from
};

struct AdamSettings {
  double beta1, beta2, eps, weight_decay;
};

struct SgdSettings {
  double momentum, dampening, weight_decay;
  Word<bool> nesterov;
};

struct NormLimit {
  double most;
  double least;  // is added to the norm, so that nothing is divided by 0
};

}  // namespace spool::detail
