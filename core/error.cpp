#include <spool/core/error.h>

namespace spool::detail {
namespace {
constinit thread_local const char* outermost_op = nullptr;
}  // namespace

OpScope::OpScope(const char* name) : OpScope(name, false) {}

OpScope::OpScope(const char* name, bool always_wins) : outer_(outermost_op) {
  if (outer_ == nullptr || always_wins) outermost_op = name;
}

OpScope::~OpScope() { outermost_op = outer_; }

const char* blamed_op(const char* op) { return outermost_op != nullptr ? outermost_op : op; }

void throw_error(std::string_view op, const std::string& message) {
  throw Error(std::string(outermost_op != nullptr ? outermost_op : op) + ": " + message);
}

}  // namespace spool::detail
