#include <spool/core/lifeline.h>

#include <mutex>
#include <unordered_map>

namespace spool::detail {
namespace {

struct Watched {
  std::mutex mutex;
  std::unordered_map<const Lifeline*, std::shared_ptr<void>> tokens;
};

/// Never destroyed, for tensors that outlive main.
Watched& watched() {
  static auto* const all = new Watched;
  return *all;
}

}  // namespace

Lifeline::Watch Lifeline::watch() const {
  const std::lock_guard lock(watched().mutex);
  std::shared_ptr<void>& token = watched().tokens[this];
  if (token == nullptr) token = std::make_shared<char>();
  is_watched_ = true;
  return token;
}

void Lifeline::end_watches() noexcept {
  const std::lock_guard lock(watched().mutex);
  watched().tokens.erase(this);
  is_watched_ = false;
}

}  // namespace spool::detail
