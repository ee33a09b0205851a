#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace spool {

/// Every failure in Spool. The message opens with the op or file at fault.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The arguments have the right shapes and dtypes, but values where the function is not defined: a scale below zero,
/// or a matrix that is singular. A search may back away from such a point.
class DomainError : public Error {
 public:
  using Error::Error;
};

namespace detail {

/// Makes errors name a composed op, not the ops it is made of. The outermost scope wins.
class OpScope {
 public:
  explicit OpScope(const char* name);
  /// For a call that is made again: that name wins, as it did at first.
  static OpScope restored(const char* name) { return {name, true}; }
  ~OpScope();
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;

 private:
  OpScope(const char* name, bool always_wins);

  const char* outer_;
};

/// The op that an error would name now, which is `op` outside any OpScope.
const char* blamed_op(const char* op);

[[noreturn]] void throw_error(std::string_view op, const std::string& message);

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// Throws "op: parts...".
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view op, const Parts&... parts) {
  throw_error(op, concat(parts...));
}

/// The same, with a DomainError.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_domain(const char* op, const Parts&... parts) {
  throw DomainError(concat(blamed_op(op), ": ", parts...));
}

}  // namespace detail

/// The parts as `<<` prints them, joined.
template <class... Parts>
std::string str(const Parts&... parts) {
  return detail::concat(parts...);
}

}  // namespace spool

/// Throws an Error unless the condition holds. The other arguments, if there are any, are its message.
#define SPOOL_CHECK(...) SPOOL_CHECK_WITH(__VA_ARGS__, "")
#define SPOOL_CHECK_WITH(condition, ...) \
  ((condition) ? void() : throw ::spool::Error(::spool::str(#condition " does not hold. ", __VA_ARGS__)))
