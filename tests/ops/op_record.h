// The op test table: one record for each op, from which op_table_test.cpp derives every check.
#pragma once

#include <spool/core/attributes.h>
#include <spool/spool.h>

#include <complex>
#include <optional>
#include <string>
#include <vector>

namespace spool::test {

using Complex = std::complex<double>;
using Index = std::vector<int64_t>;

/// An input as a reference formula reads it.
template <class T>
struct Array {
  Index sizes;
  std::vector<T> values;

  /// Broadcasts, so `at` may have more axes.
  T operator()(const Index& at) const {
    int64_t offset = 0;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      offset = offset * sizes[axis] + (sizes[axis] == 1 ? 0 : at[at.size() - sizes.size() + axis]);
    }
    return values.at(offset);
  }

  /// The elements along the last axis, at the other indices of `at`.
  std::vector<T> row(Index at) const {
    if (sizes.empty()) return values;
    at.resize(sizes.size());
    std::vector<T> found;
    for (at.back() = 0; at.back() < sizes.back(); ++at.back()) found.push_back((*this)(at));
    return found;
  }
};

/// One element of the result, from the inputs, in plain C++. An op that takes no complex numbers has no `complex`.
struct Reference {
  double (*real)(const std::vector<Array<double>>& in, const Index& at) = nullptr;
  Complex (*complex)(const std::vector<Array<Complex>>& in, const Index& at) = nullptr;
};

/// Turns a formula of one element of each input into one of `(in, at)`.
template <class Formula, size_t... K>
struct EachElement {
  template <class T>
  T operator()(const std::vector<Array<T>>& in, const Index& at) const {
    return T(Formula{}(in[K](at)...));
  }
};

template <class Formula>
constexpr auto each1(Formula /*f*/) {
  return EachElement<Formula, 0>{};
}
template <class Formula>
constexpr auto each2(Formula /*f*/) {
  return EachElement<Formula, 0, 1>{};
}
template <class Formula>
constexpr auto each3(Formula /*f*/) {
  return EachElement<Formula, 0, 1, 2>{};
}

inline Reference reals(decltype(Reference::real) function) { return {function}; }

template <class Formula>
requires std::is_empty_v<Formula> Reference reals(Formula /*f*/) {
  return {[](const std::vector<Array<double>>& in, const Index& at) { return static_cast<double>(Formula{}(in, at)); }};
}

template <class Formula>
Reference numbers(Formula f) {
  return {reals(f).real,
          [](const std::vector<Array<Complex>>& in, const Index& at) { return Complex(Formula{}(in, at)); }};
}

/// Where an input's values are drawn from. Indices and conditions keep a dtype of their own.
struct Range {
  double low = -2;
  double high = 2;
  std::optional<Dtype> dtype = {};
};

inline constexpr Range kAny{};

/// The shapes for one call.
struct Case {
  std::vector<Index> inputs;
  Index output;
};

/// The result's dtype, or nothing if inputs of that dtype are an error.
using DtypeRule = std::optional<Dtype> (*)(Dtype);

struct OpRecord {
  std::string name;  // of the op, and after a double underscore, of one form of it
  Tensor (*call)(const Tensors& in);
  Reference reference;
  DtypeRule dtype;
  std::vector<Range> ranges;              // one for each input
  std::vector<Case> cases = {};           // none for an elementwise op, which gets the usual ones
  size_t required_inputs = SIZE_MAX;      // the others may be undefined
  bool has_reference_at_integers = true;  // else they lie on the domain's edge, and must give what their floats give
  bool is_elementwise = false;

  friend void PrintTo(const OpRecord* record, std::ostream* out) { *out << record->name; }
};

std::vector<OpRecord> elementwise_records();
std::vector<OpRecord> special_records();
std::vector<OpRecord> structural_records();
std::vector<OpRecord> model_records();
std::vector<OpRecord> composed_records();
std::vector<OpRecord> linalg_records();
/// With the usual cases for the elementwise ones.
const std::vector<OpRecord>& all_records();

// Dtype rules.
inline std::optional<Dtype> same(Dtype d) { return d; }
inline std::optional<Dtype> to_bool(Dtype /*d*/) { return kBool; }
inline std::optional<Dtype> to_int64(Dtype /*d*/) { return kInt64; }
inline std::optional<Dtype> to_real(Dtype d) { return detail::real_dtype(d); }
inline std::optional<Dtype> to_floating(Dtype d) { return detail::is_integral(d) ? kFloat32 : d; }
inline std::optional<Dtype> to_total(Dtype d) { return detail::is_integral(d) ? kInt64 : d; }
inline std::optional<Dtype> no_bool(Dtype d) { return d == kBool ? std::nullopt : std::optional(d); }
inline std::optional<Dtype> no_integers(Dtype d) { return detail::is_integral(d) ? std::nullopt : std::optional(d); }

/// Calls an op that has no public function, by the name that it is registered under.
Tensor call_registered(const std::string& name, const Tensors& in, const detail::Attributes& attributes = {},
                       const Shape& shape = {});
inline int registered_calls = 0;

/// From the series and Euler-Maclaurin's remainder, for x > 0.
double slow_polygamma(int n, double x);

inline double conjugate(double x) { return x; }
inline Complex conjugate(Complex z) { return std::conj(z); }

}  // namespace spool::test

// A record's name, and its call on the inputs `in`.
#define CALL(name, ...) name, [](const Tensors& in) { return __VA_ARGS__; }
