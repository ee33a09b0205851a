// Puts the steps into stages. A step joins the last large stage if it can, and a small one moves ahead of that stage,
// so that it does not come between two that could be fused.
#include <spool/autograd/plan/plan.h>
#include <spool/core/device.h>

#include <numeric>
#include <unordered_map>

namespace spool::detail::plan {
namespace {

constexpr int64_t kTileElements = 8192;
constexpr int64_t kLeastTiles = 4;
constexpr int64_t kLargeElements = 4096;
constexpr int64_t kSmallOutputBytes = 8192;
constexpr size_t kMostLookBack = 16;

bool is_split(const Step& step, size_t operand) { return (step.split.operands >> operand & 1) != 0; }

int64_t elements_of(const Step& step) {
  int64_t most = 0;
  for (const Operand& operand : step.operands) most = std::max(most, operand.view.numel);
  return most;
}

bool writes_little(const Step& step) {
  return std::all_of(step.operands.begin(), step.operands.begin() + step.outputs, [](const Operand& output) {
    return output.view.numel * element_size(output.view.dtype) <= kSmallOutputBytes;
  });
}

/// With one axis, a dense elementwise step can be cut anywhere.
void flatten_if_dense(Step& step) {
  const int64_t count = elements_of(step);
  for (size_t k = 0; k < step.operands.size(); ++k) {
    const View& view = step.operands[k].view;
    const bool is_one_input = k >= step.outputs && view.numel == 1;
    if (step.operands[k].buffer >= 0 && !is_one_input && !(view.contiguous && view.numel == count)) return;
  }
  for (Operand& operand : step.operands) {
    if (operand.view.numel == count)
      std::tie(operand.view.sizes, operand.view.strides) = std::pair(Shape{count}, Shape{1});
    else
      std::tie(operand.view.sizes, operand.view.strides) = std::pair(Shape{}, Shape{});
  }
}

/// The band of a buffer that an operand goes through evenly as the rows go by. Two operands with the same band
/// meet the same bytes in the same tile. It is empty if the operand is not like that.
struct Band {
  int64_t first = 0, bytes = 0;
  bool operator==(const Band&) const = default;
};

Band band_of(const Step& step, size_t k) {
  if (!is_split(step, k)) return {};
  const Operand& operand = step.operands[k];
  const int64_t pitch = operand.view.strides[0] * element_size(operand.view.dtype);
  View row = operand.view;
  row.sizes[0] = 1;
  const auto [low, high] = extent_of(row);
  if (pitch <= 0 || low < 0 || operand.offset < 0 || operand.offset % pitch + high > pitch) return {};
  return {operand.offset - operand.offset % pitch, pitch * step.split.rows};
}

struct Group {
  struct Access {
    Band band;
    bool is_written = false;
    int uses = 0;
  };

  std::vector<Step*> steps;
  bool is_small = true;
  int64_t rows = 0, granule = 1;  // no rows if it cannot be tiled
  std::unordered_map<int, Access> accesses{};
};

class Scheduler {
 public:
  explicit Scheduler(Plan& plan) : plan_(plan), uses_(plan.buffers.size()), last_(plan.buffers.size() + 1) {
    for (const Step& step : plan.steps) {
      for (const Operand& operand : step.operands) {
        if (operand.buffer >= 0) ++uses_[operand.buffer];
      }
    }
  }

  void run() {
    for (Step& step : plan_.steps) place(step);
    for (size_t at = 0; at < groups_.size(); ++at) {
      for (Step* step : ahead_[at]) plan_.stages.push_back({{std::move(*step)}});
      emit(groups_[at]);
    }
    plan_.steps.clear();
  }

 private:
  /// Times count in halves: group g runs at 2g + 1, and the steps that moved ahead of it at 2g.
  struct Last {
    int64_t read = -1, written = -1;
  };

  /// Calls `visit(Last&, is_written)`. Effects write an extra buffer, and steps that change the outside read it.
  template <class Visit>
  void for_each_access(const Step& step, const Visit& visit) {
    if (step.has_effect()) visit(last_.back(), true);
    for (size_t k = 0; k < step.operands.size(); ++k) {
      const int buffer = step.operands[k].buffer;
      if (buffer < 0) continue;
      visit(last_[buffer], k < step.outputs);
      if (k < step.outputs && plan_.buffers[buffer].kind == Buffer::kOuter) visit(last_.back(), false);
    }
  }

  void place(Step& step) {
    if (step.device().is_cpu() && !step.has_effect() && step.draw < 0) {
      if (broadcasts(step.id)) flatten_if_dense(step);
      step.split = backend(kCPU).split_rows(step.id, step.call(pointers_));
    }
    int64_t earliest = -1;
    for_each_access(step, [&](const Last& last, bool is_written) {
      earliest = std::max({earliest, last.written, is_written ? last.read : -1});
    });
    size_t open = groups_.size() - 1;
    while (open + 1 > 1 && groups_.size() - open < kMostLookBack && groups_[open].is_small &&
           2 * static_cast<int64_t>(open) > earliest)
      --open;

    auto time = static_cast<int64_t>(2 * open + 1);
    if (!groups_.empty() && earliest <= time && join(groups_[open], step, earliest == time)) {
      groups_[open].is_small = groups_[open].is_small && writes_little(step);
    } else if (!groups_.empty() && earliest < time && writes_little(step) && !groups_[open].is_small) {
      ahead_[open].push_back(&step);
      --time;
    } else {
      time = static_cast<int64_t>(2 * groups_.size() + 1);
      ahead_.emplace_back();
      Group& group = groups_.emplace_back(Group{{}, writes_little(step), step.split.rows});
      if (elements_of(step) < kLargeElements || !join_tiles(group, step)) group = {{&step}, group.is_small};
    }
    for_each_access(step, [&](Last& last, bool is_written) {
      int64_t& latest = is_written ? last.written : last.read;
      latest = std::max(latest, time);
    });
  }

  bool join(Group& group, Step& step, bool depends_on_it) {
    if (step.device() != group.steps[0]->device()) return false;
    if (step.device().is_cpu())
      return (depends_on_it || elements_of(step) >= kLargeElements) && join_tiles(group, step);
    group.steps.push_back(&step);
    if (chained(plan_, group.steps, uses_)) return true;
    group.steps.pop_back();
    return false;
  }

  bool join_tiles(Group& group, Step& step) const {
    if (group.rows == 0 || step.split.rows == 0) return false;
    const int64_t rows = std::gcd(group.rows, step.split.rows);
    const auto in_parts = [&](int64_t granule, int64_t own_rows) {
      return granule / std::gcd(granule, own_rows / rows);
    };
    const int64_t granule =
        std::lcm(in_parts(group.granule, group.rows), in_parts(step.split.granule, step.split.rows));
    if (rows / granule < kLeastTiles * get_num_threads()) return false;

    std::unordered_map<int, Group::Access> changed;
    for (size_t k = 0; k < step.operands.size(); ++k) {
      const int buffer = step.operands[k].buffer;
      if (buffer < 0) continue;
      const Band band = band_of(step, k);
      const auto before = group.accesses.find(buffer);
      Group::Access& access =
          changed.try_emplace(buffer, before != group.accesses.end() ? before->second : Group::Access{band})
              .first->second;
      access = {access.band == band ? band : Band(), access.is_written || k < step.outputs, access.uses + 1};
      if (access.is_written && access.band.bytes == 0) return false;
    }
    for (const auto& [buffer, access] : changed) group.accesses[buffer] = access;
    std::tie(group.rows, group.granule) = std::pair(rows, granule);
    group.steps.push_back(&step);
    return true;
  }

  void emit(const Group& group) {
    Stage& stage = plan_.stages.emplace_back();
    if (group.steps.size() > 1 && group.rows == 0) stage.chain = chained(plan_, group.steps, uses_);
    int64_t elements = 0;
    for (Step* step : group.steps)
      elements = std::max(elements, elements_of(stage.steps.emplace_back(std::move(*step))));
    if (!stage.is_fused() || stage.chain) return;

    stage.rows = group.rows;
    stage.granule = group.granule;
    stage.workers = get_num_threads();
    const int64_t wanted = std::min(divide_up(kTileElements * group.rows, elements), group.rows / stage.workers);
    stage.tile_rows = round_up(wanted, group.granule);
    for (const auto& [index, access] : group.accesses) {
      Buffer& buffer = plan_.buffers[index];
      buffer.is_private =
          buffer.kind == Buffer::kTemporary && access.uses == uses_[index] && access.band == Band{0, buffer.bytes};
    }
  }

  Plan& plan_;
  std::vector<int> uses_;
  std::vector<Last> last_;
  std::vector<Group> groups_;
  std::vector<std::vector<Step*>> ahead_;  // of each group
  std::vector<const View*> pointers_;
};

}  // namespace

void schedule(Plan& plan) { Scheduler(plan).run(); }

}  // namespace spool::detail::plan
