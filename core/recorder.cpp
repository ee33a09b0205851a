#include <spool/core/error.h>
#include <spool/core/grad_mode.h>
#include <spool/core/op.h>
#include <spool/core/recorder.h>

namespace spool::detail {
namespace {

/// The check as an op, so that a graph makes it at each call.
struct Check : RuntimeOp {
  Check(const char* op, std::function<void(const Tensors&)> function) : check(std::move(function)) {
    name = op;
    kind = Kind::kCheck;
    forward_many = [](const Call& call) {
      check_on_host(call.op.name, tensors_of(call.inputs), static_cast<const Check&>(call.op).check);
      return Outputs{};
    };
  }

  std::function<void(const Tensors&)> check;
};

}  // namespace

void check_on_host(const char* op, const Tensors& values, const std::function<void(const Tensors&)>& check) {
  if (tracing.sees_ops && Observer::any()) {
    call_many(*std::make_shared<Check>(blamed_op(op), check), values);
    return;
  }
  const auto run = [op = blamed_op(op)](const auto& function, const Tensors& tensors) {
    const NoGradGuard off_the_tape;
    const OpScope scope(op);
    function(tensors);
  };
  if (Recorder::current() == nullptr) return run(check, values);
  std::vector<const View*> views;
  for (const Tensor& each : values) {
    tell_recorder(&Recorder::on_used, each);
    views.push_back(view_of(each));
  }
  run_on_host({op, {}, views, {}}, [run, check](const KernelCall& call) {
    Tensors borrowed;
    for (const View* view : call.inputs) borrowed.push_back(make_tensor(*view, Storage::wrap(view->data, nullptr)));
    run(check, borrowed);
  });
}

}  // namespace spool::detail
