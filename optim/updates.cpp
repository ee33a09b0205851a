#include <spool/ops/ops.h>
#include <spool/optim/updates.h>

namespace spool::detail {
namespace {

/// Where the parameter is no longer the master's rounding, somebody has changed it, and the master follows.
template <class Step>
void step_through_master(const Tensor& values, const Tensor& rounded, const Step& step) {
  if (rounded.defined()) values.copy_(where(to(values, rounded.dtype()) == rounded, values, rounded));
  step();
  if (rounded.defined()) rounded.copy_(values);
}

}  // namespace

Tensor placeholder(const Shape& shape) { return expand(zeros({}), shape); }

void Updates::add(const UpdateRule& rule, const Tensor& values, const Tensor& rounded, const Tensor& gradient,
                  std::span<const View> rates) {
  if (rule.by_ops) return step_through_master(values, rounded, [&] { rule.by_ops(to(gradient, values.dtype())); });
  const View& first = *view_of(values);
  Operands own{{&first}, {&first}};
  for (const View* state : rule.state) {
    own.outputs.push_back(state);
    own.inputs.push_back(state != nullptr ? state : view_of(gradient));
  }
  own.inputs.push_back(view_of(gradient));
  for (const View& rate : rates.first(rule.rates)) own.inputs.push_back(&rate);

  const bool is_dense =
      std::ranges::all_of(own.inputs, &View::contiguous) && (!rounded.defined() || rounded.is_contiguous());
  const Tensor& like = rounded.defined() && rounded.is_cpu() ? rounded : values;  // the CPU has lists for 16 bits alone
  if (!has_kernel(rule.list_kernel, like) || !is_dense || first.numel == 0) {
    return step_through_master(values, rounded, [&] {
      launch(rule.kernel, first.dtype, {op_, own.outputs, own.inputs, rule.attributes});
    });
  }

  // A list's kernel does that too. It has the 16-bit parameter as one more output and one more input.
  for (const View*& rate : std::span(own.inputs).last(rule.rates)) rate = &rates_.emplace_back(*rate);
  own.outputs.push_back(rounded.defined() ? view_of(rounded) : nullptr);
  own.inputs.push_back(rounded.defined() ? view_of(rounded) : &first);
  held_.insert(held_.end(), {values, gradient});
  values.impl().storage->mark_written();
  auto list = std::ranges::find_if(lists_, [&](const List& each) {
    return each.attributes == rule.attributes && each.dtype == like.dtype() &&
           each.operands.outputs[0]->device == first.device;
  });
  if (list == lists_.end()) list = lists_.insert(list, {rule.list_kernel, like.dtype(), rule.attributes});
  std::ranges::copy(own.outputs, std::back_inserter(list->operands.outputs));
  std::ranges::copy(own.inputs, std::back_inserter(list->operands.inputs));
}

void Updates::finish() {
  for (const auto& [kernel, dtype, attributes, operands] : lists_)
    launch(kernel, dtype, {op_, operands.outputs, operands.inputs, attributes});
}

}  // namespace spool::detail
