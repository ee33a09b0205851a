#include <spool/autograd/inspect.h>
#include <spool/core/grad_mode.h>
#include <spool/core/observer.h>
#include <spool/core/tape.h>
#include <spool/ops/ops.h>

namespace spool {

using namespace detail;

namespace {

/// The ops inside an op or a gradient function are not judged: they may pass through infinity on purpose.
class Watcher : public Observer {
 public:
  explicit Watcher(AnomalyOptions options) : options_(options) {}

 private:
  /// Such as "nan at element 3", or nothing.
  std::string first_anomaly(const Tensor& x) const {
    if (!x.defined() || is_integral(x.dtype()) || x.numel() == 0) return "";
    const NoGradGuard off_the_tape;
    const Tensor bad = options_.allow_infinity ? isnan(x) : ~isfinite(x);
    if (!amax(bad).item<bool>()) return "";
    const auto index = argmax(bad).item<int64_t>();
    return concat(flatten(x)[index].item(), " at element ", index);
  }

  void on_op(const Call& call, const Tensors& outputs, const Proceed& proceed) override {
    const bool is_judged = !is_inside_ && call.op.kind != Kind::kSource;
    {
      const ScopedValue inside(is_inside_, true);
      proceed();
    }
    for (const Tensor& output : outputs) {
      const std::string anomaly = is_judged ? first_anomaly(output) : "";
      if (anomaly.empty()) continue;
      std::string inputs;
      for (const Input& input : call.inputs) {
        const std::string given = input->impl().is_number ? "" : first_anomaly(*input);
        inputs += inputs.empty() ? "" : ", ";
        inputs += input->impl().is_number ? concat(input->item()) : concat(input->dtype(), " ", input->sizes());
        if (!given.empty()) inputs += concat(" (which had ", given, " already)");
      }
      const bool is_part = blamed_op(call.op.name) != std::string_view(call.op.name);
      fail(call.op.name, "the result", is_part ? concat(" of its ", call.op.name) : "", " has ", anomaly,
           "; the inputs are ", inputs);
    }
  }

  void on_gradient(Entry& entry, std::span<Tensor> arrived, Gradients& results, const Proceed& proceed) override {
    const Tensor kept = arrived[0];  // else the gradient function may change it (Op::changes_part)
    {
      const ScopedValue inside(is_inside_, true);
      proceed();
    }
    for (size_t i = 0; i < entry.inputs().size(); ++i) {
      const std::string anomaly = entry.inputs()[i].entry ? first_anomaly(results[i]) : "";
      if (anomaly.empty()) continue;
      std::string inputs;
      for (const Edge& edge : entry.inputs()) {
        const OutputType* type = edge.entry ? &edge.entry->outputs()[edge.output] : nullptr;
        inputs +=
            concat(inputs.empty() ? "" : ", ", type != nullptr ? concat(type->dtype, " ", type->shape) : "a constant");
      }
      const bool came_in =
          std::any_of(arrived.begin(), arrived.end(), [&](const Tensor& g) { return !first_anomaly(g).empty(); });
      const bool met_zero = entry.op().is_steep && arrived[0].defined() && arrived[0].sizes() == results[i].sizes() &&
                            spool::any(isnan(results[i]) & (arrived[0] == 0)).item<bool>();
      fail(entry.op().name, "in the backward pass, the gradient of input ", i, " has ", anomaly, "; the inputs are ",
           inputs,
           came_in    ? "; the incoming gradient had one already"
           : met_zero ? "; its slope is not finite where the incoming gradient is a zero that arithmetic made"
                      : "");
    }
  }

  AnomalyOptions options_;
  bool is_inside_ = false;
};

}  // namespace

AnomalyGuard::AnomalyGuard(AnomalyOptions options) : watcher_(std::make_unique<Watcher>(options)) {}
AnomalyGuard::~AnomalyGuard() = default;

}  // namespace spool
