// Which kernels give the same bits for some rows alone as for all of them. Each bound here keeps a kernel on the path
// that it takes for the whole; the random programs in tests/autograd/random_programs_test.cpp hold them to that.
#include <spool/backends/cpu/backend.h>
#include <spool/backends/walk.h>

namespace spool::detail::cpu {
namespace {

/// The operands that have the first axis of `whole`, and are not broadcast along it.
RowSplit along_first_axis(const KernelCall& call, const View& whole, int64_t granule) {
  if (whole.sizes.empty() || whole.numel == 0) return {};
  RowSplit split{whole.sizes[0], granule};
  const size_t outputs = call.outputs.size();
  for (size_t k = 0; k < outputs + call.inputs.size(); ++k) {
    const View* view = k < outputs ? call.outputs[k] : call.inputs[k - outputs];
    if (view != nullptr && view->sizes.rank() == whole.sizes.rank() && view->sizes[0] == split.rows)
      split.operands |= 1U << k;
  }
  return split;
}

RowSplit split_elementwise(const KernelCall& call) {
  const ElementwiseOperands operands(call);
  for (int k = 0; k < operands.outputs; ++k) {
    if (operands.views[k] != nullptr && operands.views[k]->sizes != operands.largest->sizes) return {};  // a sum
  }
  return along_first_axis(call, *operands.largest, 1);
}

/// Over the last axes of a dense tensor, where no row is long enough to be cut into segments.
RowSplit split_reduction(const KernelCall& call) {
  const View& out = *call.outputs[0];
  const View& in = *call.inputs[0];
  const AxisMask axes = call.attributes.as<OverAxes>().axes;
  const bool are_last = axes > 0 && axes + (axes & -axes) == AxisMask{1} << in.sizes.rank();
  if (!are_last || has_axis(axes, 0) || !in.contiguous || out.sizes.empty() || out.sizes[0] != in.sizes[0]) return {};
  const int64_t length = in.numel / out.numel;
  return length >= 2 && length <= 4096 ? RowSplit{in.sizes[0], 4, 0b11} : RowSplit{};
}

/// Of a matrix with short dense rows, and a vector.
RowSplit split_product(const KernelCall& call) {
  const View& a = *call.inputs[0];
  if (a.sizes.rank() != 2 || call.outputs[0]->sizes[1] != 1 || a.strides[1] != 1 || a.sizes[1] < 2 || a.sizes[1] > 256)
    return {};
  RowSplit split = along_first_axis(call, *call.outputs[0], 64);
  split.operands &= ~0b100U;
  return split;
}

}  // namespace

RowSplit split_rows(KernelId id, const KernelCall& call) {
  if (broadcasts(id)) return split_elementwise(call);
  if (id >= KernelId::kSum && id <= KernelId::kArgmin) return split_reduction(call);
  if (id == KernelId::kMatmul) return split_product(call);
  const View& out = call.output();
  if (out.sizes.rank() < 2) return {};
  if (id == KernelId::kRowScanZeros) return along_first_axis(call, out, 1);
  if (id >= KernelId::kRowSoftmax && id <= KernelId::kRowLogsumexp)
    return has_axis(call.attributes.as<OverAxes>().axes, 0) ? RowSplit{} : along_first_axis(call, out, 1);
  const bool scans_rows = id >= KernelId::kCumsum && id <= KernelId::kLinearScan &&
                          call.attributes.as<Scanning>().axis == out.sizes.rank() - 1;
  return scans_rows && is_floating(out.dtype) ? along_first_axis(call, out, 32) : RowSplit{};
}

}  // namespace spool::detail::cpu
