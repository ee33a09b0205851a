#include <spool/autograd/transforms/lookups.h>
#include <spool/ops/indexing/picking.h>

namespace spool::detail {
namespace {

int64_t elements_in(const Program& body, ValueId id) { return checked_numel("scan", body.values[id].type->shape); }

}  // namespace

std::vector<Lookup> take_lookups(const Program& body, size_t shared_from, std::vector<bool>& is_wanted) {
  constexpr int64_t kLeastGain = 8;
  std::vector<int64_t> input_of(body.values.size(), -1);
  for (size_t i = shared_from; i < is_wanted.size(); ++i) {
    if (is_wanted[i]) input_of[body.inputs[i]] = static_cast<int64_t>(i);
    is_wanted[i] = false;
  }
  const auto want = [&](ValueId id) {
    if (input_of[id] >= 0) is_wanted[input_of[id]] = true;
  };
  const auto is_lookup = [&](const Node& node) {
    if (!is_pick(node.op()) || input_of[node.inputs[0]] < 0) return false;
    const Value& picked = body.values[node.outputs[0]];
    return !picked.is_written && picked.type->shape.rank() < kMaxRank &&
           elements_in(body, node.outputs[0]) < elements_in(body, node.inputs[0]) / kLeastGain;
  };
  std::vector<Lookup> lookups;
  for (const Node& node : body.nodes) {
    if (is_lookup(node)) {
      lookups.push_back({&node, static_cast<size_t>(input_of[node.inputs[0]])});
    } else {
      std::ranges::for_each(node.inputs, want);
    }
  }
  std::ranges::for_each(body.outputs, want);
  return lookups;
}

int64_t steps_in_a_block(const Program& body, const std::vector<Lookup>& lookups) {
  int64_t room = int64_t{1} << 20;  // so that a block is worth its recording
  int64_t picked = 0;
  for (const Lookup& lookup : lookups) {
    room = std::max(room, elements_in(body, lookup.node->inputs[0]));
    picked += elements_in(body, lookup.node->outputs[0]);
  }
  return picked == 0 ? INT64_MAX : divide_up(room, picked);
}

}  // namespace spool::detail
