// A thread for each element of the output, so that nothing is added in an order that could vary.
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/layout.h>
#include <spool/backends/cuda/kernels/operand.h>
#include <spool/core/window.h>

namespace spool::detail::gpu {
namespace {

/// The extent of an image, or of the places of a window on it.
struct Plane {
  int64_t height, width;
  Divisor by_height, by_width;

  explicit Plane(const View& view)
      : height(view.sizes[view.sizes.rank() - 2]), width(view.sizes.back()), by_height(height), by_width(width) {}

  struct Point {
    int64_t plane, row, column;
  };

  SPOOL_DEVICE Point locate(int64_t index) const {
    const Divisor::Result across = by_width.divide(index);
    const Divisor::Result down = by_height.divide(across.quotient);
    return {down.quotient, down.remainder, across.remainder};
  }
  SPOOL_DEVICE bool has(int64_t row, int64_t column) const {
    return row >= 0 && row < height && column >= 0 && column < width;
  }
  SPOOL_DEVICE int64_t index(int64_t plane, int64_t row, int64_t column) const {
    return (plane * height + row) * width + column;
  }
};

/// Both operands are dense.
template <class T>
struct Job {
  Window window;
  Operand<T> in, out;
  Plane from, to;
  int64_t bytes, count;

  explicit Job(const KernelCall& call)
      : window(Window::of(call.attributes)),
        in(call.inputs[0]),
        out(call.outputs[0]),
        from(*call.inputs[0]),
        to(*call.outputs[0]),
        bytes(element_size(call.inputs[0]->dtype)),
        count(call.outputs[0]->numel) {}
};

SPOOL_DEVICE int64_t reached(const Slide& slide, int64_t place, int64_t tap) {
  return place * slide.stride + tap * slide.dilation - slide.padding;
}

/// The place from which a tap reaches `target`, or else a negative number.
SPOOL_DEVICE int64_t reaching(const Slide& slide, int64_t target, int64_t tap) {
  const int64_t distance = target + slide.padding - tap * slide.dilation;
  return distance % slide.stride == 0 ? distance / slide.stride : -1;
}

template <class T>
SPOOL_KERNEL unfold_kernel(SPOOL_SHARED_ARGUMENT Job<T> job, Divisor tap_rows, Divisor tap_columns) {
  for (int64_t item = first_item(); item < job.count; item += item_stride()) {
    const Plane::Point at = job.to.locate(item);
    const Divisor::Result across = tap_columns.divide(at.plane);
    const Divisor::Result down = tap_rows.divide(across.quotient);
    const int64_t row = reached(job.window.down, at.row, down.remainder);
    const int64_t column = reached(job.window.across, at.column, across.remainder);
    job.out.write(item * job.bytes, job.from.has(row, column)
                                        ? job.in.read(job.from.index(down.quotient, row, column) * job.bytes)
                                        : T{});
  }
}

template <class T>
SPOOL_KERNEL fold_kernel(SPOOL_SHARED_ARGUMENT Job<T> job) {
  for (int64_t item = first_item(); item < job.count; item += item_stride()) {
    const Plane::Point at = job.to.locate(item);
    int64_t tap = at.plane * job.window.down.size * job.window.across.size;
    T sum{};
    for (int64_t i = 0; i < job.window.down.size; ++i) {
      const int64_t row = reaching(job.window.down, at.row, i);
      for (int64_t j = 0; j < job.window.across.size; ++j, ++tap) {
        const int64_t column = reaching(job.window.across, at.column, j);
        if (job.from.has(row, column)) sum += job.in.read(job.from.index(tap, row, column) * job.bytes);
      }
    }
    job.out.write(item * job.bytes, sum);
  }
}

template <class T>
SPOOL_KERNEL argmax_kernel(SPOOL_SHARED_ARGUMENT Job<T> job) {
  for (int64_t item = first_item(); item < job.count; item += item_stride()) {
    const Plane::Point at = job.to.locate(item);
    int64_t best = -1;
    T top{};
    for (int64_t i = 0; i < job.window.down.size; ++i) {
      for (int64_t j = 0; j < job.window.across.size; ++j) {
        const int64_t row = reached(job.window.down, at.row, i);
        const int64_t column = reached(job.window.across, at.column, j);
        if (!job.from.has(row, column)) continue;
        const T value = job.in.read(job.from.index(at.plane, row, column) * job.bytes);
        if (best >= 0 && !(value > top) && !math::is_nan(value)) continue;
        top = value;
        best = job.from.index(0, row, column);
      }
    }
    reinterpret_cast<int32_t*>(job.out.data)[item] = static_cast<int32_t>(best);
  }
}

template <class T>
void add_for(KernelTable& table) {
  table.add(KernelId::kUnfold, kDtypeOf<T>, [](const KernelCall& call) {
    const Job<T> job(call);
    launch_threads(Work(call), unfold_kernel<T>, job.count, job, Divisor(job.window.down.size),
                   Divisor(job.window.across.size));
  });
  table.add(KernelId::kFold, kDtypeOf<T>, [](const KernelCall& call) {
    launch_threads(Work(call), fold_kernel<T>, call.outputs[0]->numel, Job<T>(call));
  });
  table.add(KernelId::kWindowArgmax, kDtypeOf<T>, [](const KernelCall& call) {
    launch_threads(Work(call), argmax_kernel<T>, call.outputs[0]->numel, Job<T>(call));
  });
}

}  // namespace

void add_window_kernels(KernelTable& table) {
  add_for<float>(table);
  add_for<double>(table);
}

}  // namespace spool::detail::gpu
