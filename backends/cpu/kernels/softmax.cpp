// The softmax family along one axis, with all the passes over a row made while it is in the cache.
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/kernels/panels.h>
#include <spool/backends/cpu/kernels/rows.h>
#include <spool/core/memory.h>

#include <optional>

namespace spool::detail::cpu {
namespace {

constexpr int64_t kShortestAlone = 32;  // shorter ones would spend their time on ends and folds
constexpr int64_t kPanelElements = 2048;

struct Softmax {
  static constexpr int kInputs = 1;

  template <class Row, class T>
  static void run(Row row, T* y, const T* x, const T* /*unused*/) {
    softmax_row(row, y, x, false);
  }
};

struct SoftmaxGrad {
  static constexpr int kInputs = 2;

  template <class Row, class T>
  static void run(Row row, T* dx, const T* y, const T* g) {
    softmax_grad_row(row, dx, y, g, T{1});
  }
};

/// The logarithm of the sum of exp(x - top). The 1 of the top is left out of the sum, so a tiny rest keeps its digits.
template <class Row, class T, class L>
SPOOL_INLINE L log_total(Row row, const T* x, L top) {
  const auto at = [&](int64_t i, auto count) { return load_some(x + i, count, kLowest<T>); };
  const L ties = row.sum([&](int64_t i, auto count) { return math::select(at(i, count) == top, L{} + 1, L{}); });
  const L others = row.sum([&](int64_t i, auto count) {
    const L value = at(i, count);
    return math::select(value == top, L{}, weight_of(value - top));
  });
  return math::log1p((ties - 1) + others);
}

struct LogSoftmax {
  static constexpr int kInputs = 1;

  template <class Row, class T>
  static void run(Row row, T* y, const T* x, const T* /*unused*/) {
    const auto top = top_of(row, x);
    const auto rest = log_total(row, x, top);
    row.for_each([&](int64_t i, auto count) { store_some(y + i, count, (load_some(x + i, count) - top) - rest); });
  }
};

struct Logsumexp {
  static constexpr int kInputs = 1;

  template <class Row, class T>
  static void run(Row row, T* y, const T* x, const T* /*unused*/) {
    const auto top = top_of(row, x);
    store_some(y, std::same_as<Row, AlongRow<T>> ? 1 : kWidth<LaneOf<T>>, top + log_total(row, x, top));
  }
};

/// Long rows of the last axis are taken one at a time, and any others side by side. Only the shape decides, so that
/// the bits do not depend on the strides. An operand that does not lie as wanted goes through a buffer.
template <class Function, class T>
void by_rows(const KernelCall& call) {
  constexpr int64_t kLane = kWidth<LaneOf<T>>;
  const std::array views{call.outputs[0], call.inputs[0], call.inputs[1]};
  const Shape& shape = views[1]->sizes;
  const AxisMask axes = call.attributes.as<OverAxes>().axes;
  const int axis = std::countr_zero(static_cast<uint64_t>(axes));
  const Axis steps = axis_of(views, shape, axis);
  const bool is_along = steps.size >= kShortestAlone && axis == shape.rank() - 1;

  Panels panels(walk_of(views, shape, ~axes), 1, element_size(views[1]->dtype));
  const int64_t fitting = divide_up(kPanelElements, steps.size);
  // Runs of a few cache lines are copied far faster than single ones, while the buffers still fit the cache.
  const int64_t least_width = is_along || steps.size > 1024 ? 16 : 256 / sizeof(T);
  panels.set_width(is_along && !panels.dense() ? fitting : round_up(fitting, least_width));
  const int64_t pitch = is_along ? steps.size : round_up(panels.width(), kLane);
  const int64_t area = pitch * (is_along ? panels.width() : steps.size);

  parallel_for(Partition(panels.count(), 4 * area), [&](int64_t begin, int64_t end) {
    std::array<std::optional<Scratch<T>>, 3> buffers;
    for (int64_t index = begin; index < end; ++index) {
      const Panel panel = panels[index];
      // With a row of the grid for each lane of the panel.
      std::array<Grid, 3> tensors{};
      std::array<Grid, 3> grids{};
      for (int k = 0; k <= Function::kInputs; ++k) {
        grids[k] = tensors[k] = {views[k]->data + panel.offsets[k], views[k]->dtype, panels.lanes().strides[k],
                                 steps.strides[k]};
        if (is_along && grids[k].has_rows_of<T>()) continue;
        if (!buffers[k]) buffers[k].emplace(area);
        grids[k] =
            is_along ? dense_grid(buffers[k]->data(), pitch) : dense_grid(buffers[k]->data(), pitch).transposed();
        if (k == 0) continue;
        if (!is_along && panel.lanes % kLane != 0) std::fill_n(buffers[k]->data(), area, T{});
        copy_grid(grids[k], tensors[k], panel.lanes, steps.size);
      }
      const auto run = [&](auto row, int64_t lane) {
        const auto at = [&](int k) { return reinterpret_cast<T*>(grids[k].at(lane, 0).data); };
        Function::run(row, at(0), at(1), at(Function::kInputs));
      };
      for (int64_t lane = 0; lane < panel.lanes; lane += is_along ? 1 : kLane)
        is_along ? run(AlongRow<T>{steps.size}, lane) : run(AcrossRows<T>{steps.size, pitch}, lane);
      if (buffers[0]) copy_grid(tensors[0], grids[0], panel.lanes, views[0]->sizes[axis]);
    }
  });
}

template <class Function>
void add_function(KernelTable& table, KernelId id) {
  table.add(id, kFloat32, by_rows<Function, float>);
  table.add(id, kFloat64, by_rows<Function, double>);
}

}  // namespace

void add_softmax_kernels(KernelTable& table) {
  add_function<Softmax>(table, KernelId::kRowSoftmax);
  add_function<SoftmaxGrad>(table, KernelId::kRowSoftmaxGrad);
  add_function<LogSoftmax>(table, KernelId::kRowLogSoftmax);
  add_function<Logsumexp>(table, KernelId::kRowLogsumexp);
}

}  // namespace spool::detail::cpu
