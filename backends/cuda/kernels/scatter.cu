// scatter_add and scatter. Atomics would add in another order on each run, and so would CUB's reduction by key. So one
// thread writes each element of the table that is named, after adding up its terms in a fixed order; 16-bit terms are
// added in float32. In a short line of indices, that thread finds them by looking. A long line is sorted first.
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/operand.h>
#include <spool/backends/cuda/kernels/picker.h>
#include <spool/backends/cuda/kernels/sort.h>

namespace spool::detail::gpu {
namespace {

/// A cell is what one thread adds up: an element of any dtype that is computed in T...
template <class T>
struct SingleCell {
  using Number = T;
  static constexpr int kSize = 1;
  T value;

  static SPOOL_DEVICE SingleCell read(const Operand<T>& from, int64_t offset) { return {from.read(offset)}; }
  SPOOL_DEVICE void write(const Operand<T>& to, int64_t offset) const { to.write(offset, value); }
  SPOOL_DEVICE void add(const SingleCell& term) { value = value + term.value; }
};

/// ...or 16 bytes of a row of float32 or 16-bit elements.
template <class S>
struct alignas(16) PackedCell {
  using Number = float;
  static constexpr int kSize = Pack<S>::kSize;
  float values[kSize];

  static SPOOL_DEVICE PackedCell read(const Operand<float>& from, int64_t offset) {
    const auto packed = stored<Pack<S>>(from.data + offset);
    PackedCell cell;
#pragma unroll
    for (int k = 0; k < kSize; ++k) cell.values[k] = unpack<float>(packed.values[k], from.dtype);
    return cell;
  }
  SPOOL_DEVICE void write(const Operand<float>& to, int64_t offset) const {
    Pack<S> packed;
#pragma unroll
    for (int k = 0; k < kSize; ++k) packed.values[k] = pack<S>(values[k], to.dtype);
    stored<Pack<S>>(to.data + offset) = packed;
  }
  SPOOL_DEVICE void add(const PackedCell& term) {
#pragma unroll
    for (int k = 0; k < kSize; ++k) values[k] += term.values[k];
  }
};

template <class Cell>
struct Operands {
  Operand<typename Cell::Number> source, table;
  bool overwrites;  // then the last term wins
};

/// Makes the walk's last axis step from cell to cell.
template <class Cell>
Walk in_cells(Walk walk) {
  Axis& last = walk[walk.rank() - 1];
  last.size /= Cell::kSize;
  for (int64_t& stride : last.strides) stride *= Cell::kSize;
  return walk;
}

// Short lines.

constexpr int64_t kShortLine = 32;
constexpr int kStep = 3;  // a further operand of the walk, whose offset is the place in the line

template <class Cell>
SPOOL_KERNEL scatter_short_kernel(SPOOL_SHARED_ARGUMENT Picker picker, SPOOL_SHARED_ARGUMENT Operands<Cell> operands,
                                  SPOOL_SHARED_ARGUMENT Layout<4> cells, int64_t count, Offsets<3> along, int length) {
  for (int64_t item = first_item(); item < count; item += item_stride()) {
    const Offsets<4> at = cells(item);
    const int own = static_cast<int>(at.of[kStep]);
    const int64_t position = picker.read(at.of[kIndex]);
    uint32_t alike = 0;  // a bit for each place in the line that has this index
    for (int step = 0; step < length; ++step)
      alike |= (picker.read(at.of[kIndex] + (step - own) * along.of[kIndex]) == position ? 1U : 0U) << step;
    if (alike >> own != 1 || !picker.accepts(position)) continue;  // the last of them writes

    const int64_t target = at.of[kTable] + position * picker.stride;
    Cell sum = operands.overwrites ? Cell::read(operands.source, at.of[kPicked]) : Cell::read(operands.table, target);
    for (; alike != 0 && !operands.overwrites; alike &= alike - 1) {
      const int step = __ffs(static_cast<int>(alike)) - 1;
      sum.add(Cell::read(operands.source, at.of[kPicked] + (step - own) * along.of[kPicked]));
    }
    sum.write(operands.table, target);
  }
}

template <class Cell>
void scatter_short(const Work& work, const PickerViews& views, const Picker& picker, const Operands<Cell>& operands) {
  const Shape& sizes = views[kIndex]->sizes;
  Walk walk;
  for (int64_t axis = 0; axis < sizes.rank(); ++axis) {
    Axis each = axis_of(views, sizes, axis);
    if (axis == picker.axis) {
      each.strides[kTable] = 0;
      each.strides[kStep] = 1;
    }
    walk.push_back(each);
  }
  walk = in_cells<Cell>(walk);
  launch_threads(work, scatter_short_kernel<Cell>, walk.count(), picker, operands, Layout<4>(walk), walk.count(),
                 strides_of<3>(axis_of(views, sizes, picker.axis)), static_cast<int>(sizes[picker.axis]));
}

// Long lines. The axes along which the index does not change are the columns: they share one sort.

/// An index, as the offsets of its term and of where that goes. Entries with one target are neighbours: a run.
struct alignas(16) Entry {
  int64_t source;
  int64_t target;  // negative if it is out of range
};

struct Lines {
  Layout<3> starts;
  Offsets<3> along;
  Divisor length;
  int64_t entries;
};

SPOOL_KERNEL keys_kernel(SPOOL_SHARED_ARGUMENT Picker picker, SPOOL_SHARED_ARGUMENT Lines lines, int64_t* keys) {
  for (int64_t item = first_item(); item < lines.entries; item += item_stride()) {
    const auto [line, step] = lines.length.divide(item);
    const int64_t position = picker.read(lines.starts(line).of[kIndex] + step * lines.along.of[kIndex]);
    keys[item] = picker.accepts(position) ? position : picker.size;
  }
}

SPOOL_KERNEL entries_kernel(SPOOL_SHARED_ARGUMENT Picker picker, SPOOL_SHARED_ARGUMENT Lines lines, const int64_t* keys,
                            const int64_t* order, Entry* entries) {
  for (int64_t item = first_item(); item < lines.entries; item += item_stride()) {
    const auto [line, place] = lines.length.divide(item);
    const Offsets<3> start = lines.starts(line);
    const int64_t step = order[item];
    const int64_t position = keys[item - place + step];
    entries[item] = {start.of[kPicked] + step * lines.along.of[kPicked],
                     position < picker.size ? start.of[kTable] + position * picker.stride : -1};
  }
}

const Entry* sorted_entries(Work& work, const PickerViews& views, const Picker& picker, const Walk& starts) {
  const Axis along = axis_of(views, views[kIndex]->sizes, picker.axis);
  const Lines lines{Layout<3>(starts), strides_of<3>(along), Divisor(along.size), starts.count() * along.size};
  auto* const keys = work.scratch<int64_t>(2 * lines.entries);
  auto* const order = keys + lines.entries;
  auto* const entries = work.scratch<Entry>(lines.entries);
  launch_threads(work, keys_kernel, lines.entries, picker, lines, keys);
  const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(picker.size)));
  sort_rows(work, {reinterpret_cast<std::byte*>(keys), kInt64, starts.count(), along.size, false, bits}, order,
            along.size);
  launch_threads(work, entries_kernel, lines.entries, picker, lines, keys, order, entries);
  return entries;
}

constexpr int kFanBits = 5;
constexpr int64_t kFan = 1 << kFanBits;
constexpr int kMostLevels = 7;  // for the 2^32 indices that can be sorted

/// A run may be as long as its line, so it is added up by a tree. The terms of level 0 are the entries' own. Term i of
/// a higher level spans 32 terms of the level below, from 32 i on, and is the sum of those in the run that it starts
/// in. It is made only if that run began earlier. So no thread adds more than about 32 terms of any level.
template <class Cell>
struct Runs {
  Operands<Cell> operands;
  const Entry* entries;
  int64_t entry_count;
  Layout<3> columns;
  int64_t column_count;
  bool are_columns_inner;  // whether neighbouring threads take neighbouring columns, or else terms
  int top_level = 0;
  Cell* sums[kMostLevels] = {};

  struct Place {
    int64_t term, column;
    Offsets<3> offsets;  // of the column
  };

  __host__ __device__ int64_t terms(int level) const { return ((entry_count - 1) >> (kFanBits * level)) + 1; }
  Divisor inner_count(int level) const { return Divisor(are_columns_inner ? column_count : terms(level)); }

  SPOOL_DEVICE Place place(int64_t item, const Divisor& inner) const {
    const auto [slow, fast] = inner.divide(item);
    const int64_t column = are_columns_inner ? fast : slow;
    return {are_columns_inner ? slow : fast, column, columns(column)};
  }

  /// Outside the entries, it is like that of one that is out of range.
  SPOOL_DEVICE int64_t target(int64_t entry) const {
    return entry >= 0 && entry < entry_count ? entries[entry].target : -1;
  }

  SPOOL_DEVICE Cell term(int level, int64_t i, const Place& at) const {
    if (level > 0) return sums[level][i * column_count + at.column];
    return Cell::read(operands.source, entries[i].source + at.offsets.of[kPicked]);
  }

  /// Adds the terms from `first` on that start in the run of `goal`, but none from `limit` on. Says where it stopped.
  SPOOL_DEVICE int64_t add_terms(Cell& sum, int level, int64_t first, int64_t limit, int64_t goal,
                                 const Place& at) const {
    int64_t end = first;
    while (end < limit && target(end << (kFanBits * level)) == goal) ++end;
#pragma unroll 2
    for (int64_t i = first; i < end; ++i) sum.add(term(level, i, at));
    return end;
  }
};

template <class Cell>
SPOOL_KERNEL partial_sums_kernel(SPOOL_SHARED_ARGUMENT Runs<Cell> runs, int level, Divisor inner) {
  for (int64_t item = first_item(); item < runs.terms(level) * runs.column_count; item += item_stride()) {
    const auto at = runs.place(item, inner);
    const int64_t entry = at.term << (kFanBits * level);
    const int64_t goal = runs.target(entry);
    if (goal < 0 || runs.target(entry - 1) != goal) continue;
    Cell sum = runs.term(level - 1, at.term * kFan, at);
    runs.add_terms(sum, level - 1, at.term * kFan + 1, (at.term + 1) * kFan, goal, at);
    runs.sums[level][at.term * runs.column_count + at.column] = sum;
  }
}

template <class Cell>
SPOOL_KERNEL scatter_runs_kernel(SPOOL_SHARED_ARGUMENT Runs<Cell> runs, Divisor inner) {
  const Operands<Cell>& operands = runs.operands;
  for (int64_t item = first_item(); item < runs.entry_count * runs.column_count; item += item_stride()) {
    const auto at = runs.place(item, inner);
    const int64_t goal = runs.target(at.term);
    // The last of a run overwrites, and the first adds.
    if (goal < 0 || runs.target(at.term + (operands.overwrites ? 1 : -1)) == goal) continue;
    const int64_t target = goal + at.offsets.of[kTable];
    Cell sum = operands.overwrites ? runs.term(0, at.term, at) : Cell::read(operands.table, target);
    int64_t first = at.term;
    for (int level = 0; !operands.overwrites; ++level) {
      const int64_t limit = level < runs.top_level ? (first / kFan + 1) * kFan : INT64_MAX;
      if (runs.add_terms(sum, level, first, limit, goal, at) < limit) break;
      first = limit / kFan;
    }
    sum.write(operands.table, target);
  }
}

template <class Cell>
void scatter_long(Work& work, const PickerViews& views, const Picker& picker, const Operands<Cell>& operands) {
  const View& index = *views[kIndex];
  const AxisMask others = ~(AxisMask{1} << picker.axis);
  AxisMask constant = 0;
  for (int64_t axis = 0; axis < index.sizes.rank(); ++axis) constant |= AxisMask{index.strides[axis] == 0} << axis;
  const Walk starts = walk_beside_index(views, picker.axis, others & ~constant);
  const Walk columns = in_cells<Cell>(walk_beside_index(views, picker.axis, others & constant));
  const int64_t length = index.sizes[picker.axis];
  Runs<Cell> runs{
      operands,        sorted_entries(work, views, picker, starts),       starts.count() * length, Layout<3>(columns),
      columns.count(), columns.columns().strides[kTable] <= picker.stride};
  while (!operands.overwrites && length > kFan << (kFanBits * runs.top_level)) {
    const int level = ++runs.top_level;
    const int64_t cells = runs.terms(level) * runs.column_count;
    runs.sums[level] = work.scratch<Cell>(cells);
    launch_threads(work, partial_sums_kernel<Cell>, cells, runs, level, runs.inner_count(level));
  }
  launch_threads(work, scatter_runs_kernel<Cell>, runs.entry_count * runs.column_count, runs, runs.inner_count(0));
}

void scatter_add(const KernelCall& call) {
  const PickerViews views{call.inputs[1], call.inputs[0], call.outputs[0]};
  if (views[kIndex]->numel == 0) return;
  Work work(call);
  const Picker picker(work, views, call.attributes.as<Scattering>().axis);
  const auto run = [&]<class Cell>(Cell) {
    using Numbers = Operand<typename Cell::Number>;
    const Operands<Cell> operands{Numbers(views[kPicked]), Numbers(views[kTable]),
                                  call.attributes.as<Scattering>().overwrites};
    if (views[kIndex]->sizes[picker.axis] <= kShortLine) return scatter_short(work, views, picker, operands);
    scatter_long(work, views, picker, operands);
  };
  const Dtype dtype = views[kTable]->dtype;
  if (compute_dtype(dtype) == kFloat32 && widest_word(views, picker, walk_beside_index(views, picker.axis)) == 16)
    return dtype == kFloat32 ? run(PackedCell<float>{}) : run(PackedCell<uint16_t>{});
  visit_computed(dtype, [&]<class T>(T) { run(SingleCell<T>{}); });
}

}  // namespace

void add_scatter_kernels(KernelTable& table) { table.add(KernelId::kScatterAdd, scatter_add); }

}  // namespace spool::detail::gpu
