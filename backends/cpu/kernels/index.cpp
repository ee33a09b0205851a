// gather and its adjoint. An index that is constant along a row, as index_select makes it, moves the row at once.
#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/core/device.h>
#include <spool/core/error.h>

namespace spool::detail::cpu {
namespace {

constexpr int kPicked = 0;  // has the shape of the index
constexpr int kIndex = 1;
constexpr int kTable = 2;  // is indexed along one axis

/// Calls `move(picked, table element)` for the elements of the index from `begin` to `end`.
template <class T>
class Picker {
 public:
  Picker(const char* op, const View& picked, const View& index, const View& table, int64_t axis)
      : op_(op), picked_(picked), index_(index), table_(table), axis_(axis) {
    View rest = table;
    rest.strides[axis] = 0;
    walk_ = walk_of(std::array{&picked, &index, static_cast<const View*>(&rest)}, index.sizes);
  }

  template <class Move>
  void run(int64_t begin, int64_t end, const Move& move) const {
    const Strides& down = walk_.rows().strides;
    const Strides& across = walk_.columns().strides;
    const bool whole_rows = across[kIndex] == 0 && across[kPicked] == sizeof(T) && across[kTable] == sizeof(T);
    walk_.for_each_rectangle(begin, end, [&](int64_t, const Strides& offsets, int64_t rows, int64_t columns) {
      for (int64_t row = 0; row < rows; ++row) {
        // In locals, since for all that the compiler knows, a move changes the views.
        const auto start = [&](int k, const View& view) { return view.data + offsets[k] + row * down[k]; };
        std::byte* a = start(kPicked, picked_);
        std::byte* b = start(kTable, table_);
        const std::byte* place = start(kIndex, index_);
        const auto [a_step, place_step, b_step] = std::tuple(across[kPicked], across[kIndex], across[kTable]);
        const auto [size, stride, is_long] =
            std::tuple(table_.sizes[axis_], table_.strides[axis_], index_.dtype == kInt64);
        if (whole_rows) {
          T* __restrict picked = reinterpret_cast<T*>(a);
          T* __restrict entries = reinterpret_cast<T*>(b) + read_index(place, is_long, size) * stride;
          for (int64_t i = 0; i < columns; ++i) move(picked[i], entries[i]);
          continue;
        }
        for (int64_t i = 0; i < columns; ++i, a += a_step, b += b_step, place += place_step)
          move(*reinterpret_cast<T*>(a), reinterpret_cast<T*>(b)[read_index(place, is_long, size) * stride]);
      }
    });
  }

 private:
  int64_t read_index(const std::byte* at, bool is_long, int64_t size) const {
    const int64_t value = is_long ? *reinterpret_cast<const int64_t*>(at) : *reinterpret_cast<const int32_t*>(at);
    if (value < 0 || value >= size) [[unlikely]]
      refuse(value);
    return value;
  }

  [[noreturn, gnu::noinline]] void refuse(int64_t value) const {
    fail(op_, "index ", value, " is out of range for axis ", axis_, " of shape ", table_.sizes);
  }

  const char* op_;  // as the caller would be blamed, which the pool's threads do not know
  const View& picked_;
  const View& index_;
  const View& table_;
  int64_t axis_;
  Walk walk_;
};

void gather(const KernelCall& call) {
  const View& out = *call.outputs[0];
  visit_dtype(out.dtype, [&]<class T>(T) {
    const Picker<T> picker(blamed_op(call.op), out, *call.inputs[1], *call.inputs[0],
                           call.attributes.as<AlongAxis>().axis);
    parallel_for(Partition(out.numel, 1), [&](int64_t begin, int64_t end) {
      picker.run(begin, end, [](T& picked, const T& entry) { picked = entry; });
    });
  });
}

/// Indices may repeat, and the order of a sum must not vary. So threads share out only the axes before the indexed one,
/// or where those are too few, as for an embedding, bands of the last axis.
void scatter_add(const KernelCall& call) {
  constexpr int64_t kLeastBand = 64;
  const Shape& shape = call.inputs[0]->sizes;
  const int64_t count = call.inputs[0]->numel;
  if (count == 0) return;
  const int64_t axis = call.attributes.as<AlongAxis>().axis;
  const bool overwrites = call.attributes.as<Scattering>().overwrites;
  int64_t slab = 1;
  for (int64_t inner = axis; inner < shape.rank(); ++inner) slab *= shape[inner];
  const int64_t most_bands = axis == shape.rank() - 1 ? 1 : divide_up(get_num_threads(), count / slab);
  const Partition bands(shape.back(), count / shape.back() / 4, kLeastBand, most_bands);
  visit_dtype(call.outputs[0]->dtype, [&]<class T>(T) {
    const char* op = blamed_op(call.op);
    parallel_for(bands, [&](int64_t first, int64_t last) {
      std::array views{*call.inputs[1], *call.inputs[0], *call.outputs[0]};
      for (size_t k = 0; k < views.size() && bands.pieces() > 1; ++k) {
        views[k].advance(first * views[k].strides.back());
        if (k != kTable) views[k].sizes[shape.rank() - 1] = last - first;
      }
      const Picker<T> picker(op, views[kPicked], views[kIndex], views[kTable], axis);
      const int64_t part = slab / shape.back() * (last - first);
      parallel_for(Partition(count / slab, part), [&](int64_t begin, int64_t end) {
        picker.run(begin * part, end * part, [overwrites](const T& picked, T& entry) {
          entry = overwrites ? picked : convert<T>(entry + picked);
        });
      });
    });
  });
}

}  // namespace

void add_index_kernels(KernelTable& table) {
  table.add(KernelId::kGather, gather);
  table.add(KernelId::kScatterAdd, scatter_add);
}

}  // namespace spool::detail::cpu
