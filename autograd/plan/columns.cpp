// Tables of many short rows, such as points in space, are stored column by column where only the plan sees them. A
// column is then dense, and a kernel that broadcasts along the rows or sums them works on whole vectors.
#include <spool/autograd/plan/plan.h>

namespace spool::detail::plan {
namespace {

constexpr int64_t kLeastRows = 256;
constexpr int64_t kMostBytes = 1 << 18;  // larger ones gain more from tiles, which need whole rows

/// How many rows the step goes through, if it treats each alike and gives the same bits for any strides. Else 0.
int64_t rows_of(const Step& step) {
  if (step.kernel == nullptr || step.outputs != 1 || step.draw >= 0 || !step.device().is_cpu()) return 0;
  const View& out = step.operands[0].view;
  const View& in = step.operands.back().view;
  if (step.id == KernelId::kSum) {
    const bool is_real = in.dtype == out.dtype && (in.dtype == kFloat32 || in.dtype == kFloat64);
    return is_real && in.sizes.rank() == 2 && step.attributes.as<Reducing>().axes == 0b10 ? in.sizes[0] : 0;
  }
  const auto is_no_larger = [&](const Operand& operand) { return operand.view.numel <= out.numel; };
  const bool fits = broadcasts(step.id) && out.sizes.rank() <= 2 && std::ranges::all_of(step.operands, is_no_larger);
  return fits && !out.sizes.empty() ? out.sizes[0] : 0;
}

/// The length of a buffer's rows, if the operand is some of its columns, all the way down. Else 0.
int64_t width_of(const Plan& plan, const Operand& operand, int64_t rows) {
  const View& view = operand.view;
  if (rows < kLeastRows || view.sizes.empty() || view.sizes[0] != rows) return 0;
  const int64_t size = element_size(view.dtype);
  const int64_t width = view.strides[0];
  const int64_t last = operand.offset / size + (view.sizes.rank() == 2 ? (view.sizes[1] - 1) * view.strides[1] : 0);
  const bool fits = width <= kShortSum && last >= 0 && last < width && operand.offset < width * size &&
                    plan.buffers[operand.buffer].bytes == rows * width * size && view.numel <= rows * kShortSum;
  return fits ? width : 0;
}

void swap_axes(View& view) {
  while (view.sizes.rank() < 2) {
    view.sizes.insert(0, 1);
    view.strides.insert(0, 0);
  }
  std::swap(view.sizes[0], view.sizes[1]);
  std::swap(view.strides[0], view.strides[1]);
  view.refresh();
}

}  // namespace

void store_by_columns(Plan& plan) {
  std::vector<std::pair<int64_t, int64_t>> shapes(plan.buffers.size(), {-1, -1});  // that all its uses agree on
  for (const Step& step : plan.steps) {
    for (const Operand& operand : step.operands) {
      if (operand.buffer < 0) continue;
      const std::pair shape(rows_of(step), width_of(plan, operand, rows_of(step)));
      auto& known = shapes[operand.buffer];
      known = known.first < 0 || known == shape ? shape : std::pair<int64_t, int64_t>();
    }
  }
  for (Step& step : plan.steps) {
    bool has_columns = false;
    for (Operand& operand : step.operands) {
      if (operand.buffer < 0) continue;
      const Buffer& buffer = plan.buffers[operand.buffer];
      const auto [rows, width] = shapes[operand.buffer];
      if (buffer.kind != Buffer::kTemporary || buffer.bytes > kMostBytes || width < 2) continue;
      has_columns = true;
      operand.offset *= rows;
      operand.view.strides[0] = 1;
      if (operand.view.sizes.rank() == 2) operand.view.strides[1] *= rows;
      operand.view.refresh();
    }
    if (!has_columns || step.id == KernelId::kSum || step.operands[0].view.sizes.rank() != 2) continue;
    for (Operand& operand : step.operands) swap_axes(operand.view);  // so that the kernel goes down the columns
  }
}

}  // namespace spool::detail::plan
