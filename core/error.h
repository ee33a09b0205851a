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

namespace detail {

/// Makes errors name a composed op, not the ops it is made of. The outermost scope wins.
class OpScope {
 public:
  explicit OpScope(const char* name);
  ~OpScope();
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;

 private:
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

}  // namespace detail
}  // namespace spool
