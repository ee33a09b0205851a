#include <spool/core/observer.h>

namespace spool::detail {

void Observer::notify(const std::function<void(Observer&, const Proceed&)>& event, const Proceed& work) {
  const std::function<void(Observer*)> pass_on = [&](Observer* observer) {
    const ScopedValue quiet(muted_, observer != nullptr);
    if (observer == nullptr) return work();
    event(*observer, [&] { pass_on(observer->outer_); });
  };
  pass_on(innermost_);
}

void Observer::run_kernel(const KernelCall& call, const Proceed& work) {
  if (!any()) return work();
  notify([&](Observer& observer, const Proceed& proceed) { observer.on_kernel(call, proceed); }, work);
}

void Observer::tell(void (Observer::*event)(const Tensor&), const Tensor& tensor) {
  for (Observer* observer = innermost_; observer != nullptr && !muted_; observer = observer->outer_) {
    (observer->*event)(tensor);
  }
}

void Observer::run_outside(const Proceed& work) {
  const ScopedValue older(innermost_, outer_);
  const ScopedValue heard(muted_, false);
  work();
}

void Observer::stop_observing() {
  for (Observer** link = &innermost_; *link != nullptr; link = &(*link)->outer_) {
    if (*link != this) continue;
    *link = outer_;
    return;
  }
}

}  // namespace spool::detail
