// gather and its adjoint. An index out of range is left out, and reported through the stream's IndexFault.
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/layout.h>
#include <spool/backends/cuda/kernels/operand.h>
#include <spool/core/error.h>

namespace spool::detail::gpu {
namespace {

constexpr int kPicked = 0;  // has the shape of the index
constexpr int kIndex = 1;
constexpr int kTable = 2;  // is indexed along one axis

template <class T>
struct Picker {
  Operand<T> picked;
  Operand<int64_t> index;
  Operand<T> table;
  int64_t axis;
  int64_t size;
  int64_t stride;
  const char* op;
  volatile IndexFault* fault;

  Picker(const Work& work, const std::array<const View*, 3>& views, int64_t table_axis)
      : picked(views[kPicked]),
        index(views[kIndex]),
        table(views[kTable]),
        axis(table_axis),
        size(views[kTable]->sizes[axis]),
        stride(views[kTable]->strides[axis] * element_size(views[kTable]->dtype)),
        op(blamed_op(work.op())),
        fault(work.queue().fault) {}

  SPOOL_DEVICE bool accepts(int64_t position) const {
    if (position >= 0 && position < size) return true;
    if (fault->op != nullptr) return false;  // the first is the user's own, and later ones its gradients
    fault->index = position;
    fault->axis = axis;
    fault->size = size;
    __threadfence_system();
    fault->op = op;
    return false;
  }
};

/// The axes of the index in `mask`. The table does not move along the indexed one.
Walk walk_beside_index(std::array<const View*, 3> views, int64_t axis, AxisMask mask) {
  View rest = *views[kTable];
  rest.strides[axis] = 0;
  views[kTable] = &rest;
  return walk_of(views, views[kIndex]->sizes, mask);
}

template <class T>
SPOOL_KERNEL gather_kernel(SPOOL_SHARED_ARGUMENT Picker<T> picker, SPOOL_SHARED_ARGUMENT Layout<3> layout,
                           int64_t count) {
  for (int64_t item = first_item(); item < count; item += item_stride()) {
    const Offsets<3> at = layout(item);
    const int64_t position = picker.index.read(at.of[kIndex]);
    const T value = picker.accepts(position) ? picker.table.read(at.of[kTable] + position * picker.stride) : T{};
    picker.picked.write(at.of[kPicked], value);
  }
}

void gather(const KernelCall& call) {
  const Work work(call);
  const std::array views{call.outputs[0], call.inputs[1], call.inputs[0]};
  const int64_t axis = call.attributes.ints[0];
  const int64_t count = views[kPicked]->numel;
  visit_computed(views[kPicked]->dtype, [&]<class T>(T) {
    launch_threads(work, gather_kernel<T>, count, Picker<T>(work, views, axis),
                   Layout<3>(walk_beside_index(views, axis, -1)), count);
  });
}

/// Atomics would add in a different order on each run. So each element of the table has one owner, which goes
/// through a whole line of indices and adds those that name an element of its own, in the CPU's order.
struct Owners {
  Layout<3> lines;
  Offsets<3> strides;  // along a line
  int64_t length;
  Divisor line_count;
  int64_t per_line;  // a power of two; an owner has every so many elements
  int64_t count;
  bool overwrites;
};

template <class T>
SPOOL_KERNEL scatter_add_kernel(SPOOL_SHARED_ARGUMENT Picker<T> picker, SPOOL_SHARED_ARGUMENT Owners owners) {
  for (int64_t item = first_item(); item < owners.count; item += item_stride()) {
    const Divisor::Result owner = owners.line_count.divide(item);
    Offsets<3> at = owners.lines(owner.remainder);
    for (int64_t step = 0; step < owners.length; ++step, at.add(owners.strides, 1)) {
      const int64_t position = picker.index.read(at.of[kIndex]);
      if ((position & (owners.per_line - 1)) != owner.quotient || !picker.accepts(position)) continue;
      const int64_t entry = at.of[kTable] + position * picker.stride;
      const T value = picker.picked.read(at.of[kPicked]);
      picker.table.write(entry, owners.overwrites ? value : picker.table.read(entry) + value);
    }
  }
}

void scatter_add(const KernelCall& call) {
  constexpr int64_t kEnoughThreads = 1 << 16;
  const std::array views{call.inputs[1], call.inputs[0], call.outputs[0]};
  if (views[kIndex]->numel == 0) return;
  const Work work(call);
  const int64_t axis = call.attributes.ints[0];
  const Walk lines = walk_beside_index(views, axis, ~(AxisMask{1} << axis));
  const Axis line = walk_beside_index(views, axis, AxisMask{1} << axis).columns();
  const int64_t wanted = std::min({divide_up(kEnoughThreads, lines.count()), line.size, views[kTable]->sizes[axis]});
  const auto per_line = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(wanted)));
  const Owners owners{
      Layout<3>(lines),         strides_of<3>(line),         line.size, Divisor(lines.count()), per_line,
      per_line * lines.count(), call.attributes.ints[1] != 0};
  visit_computed(views[kTable]->dtype, [&]<class T>(T) {
    launch_threads(work, scatter_add_kernel<T>, owners.count, Picker<T>(work, views, axis), owners);
  });
}

}  // namespace

void add_index_kernels(KernelTable& table) {
  table.add(KernelId::kGather, gather);
  table.add(KernelId::kScatterAdd, scatter_add);
}

}  // namespace spool::detail::gpu
