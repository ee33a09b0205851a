#include <spool/core/check.h>
#include <spool/core/grad_mode.h>
#include <spool/core/held.h>
#include <spool/core/observer.h>

namespace spool::detail {
namespace {

/// The check as an op, of the values and then the bools.
struct Check : RuntimeOp {
  Check(const char* op, Complaint function) : complain(std::move(function)) {
    name = op;
    kind = Kind::kCheck;
    forward_many = [](const Call& call) {
      check_values(call.op.name, *call.inputs.back(), tensors_of(call.inputs.first(call.inputs.size() - 1)),
                   static_cast<const Check&>(call.op).complain);
      return Outputs{};
    };
  }

  Complaint complain;
};

}  // namespace

bool are_all_true(const Tensor& holds) {
  constexpr int64_t kMostToCopy = 4096;  // which is quicker than one more launch
  const Tensor dense = (holds.is_cpu() || holds.numel() <= kMostToCopy ? holds : holds.all()).cpu().contiguous();
  const View& view = *view_of(dense);
  settle(view, false);
  return std::find(view.data, view.data + view.numel, std::byte{0}) == view.data + view.numel;
}

void check_values(const char* op, const Tensor& holds, const Tensors& values, const Complaint& complain) {
  const bool is_op = tracing.sees_ops && Observer::any();
  if (!is_op && (Observer::take_check(holds) || are_all_true(holds))) return;
  Tensors all = values;
  all.push_back(holds);
  if (is_op) return void(call_many(*std::make_shared<Check>(blamed_op(op), complain), all));
  const NoGradGuard off_the_tape;
  const OpScope scope(op);
  complain(all);
}

}  // namespace spool::detail
