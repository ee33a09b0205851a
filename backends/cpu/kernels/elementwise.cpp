#include <spool/backends/cpu/kernels/elementwise.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/core/memory.h>

#include <optional>

namespace spool::detail::cpu {
namespace {

using math::kVectorBytes;

constexpr int64_t kTileBytes = 4096;
constexpr int64_t kBand = 64;
constexpr int64_t kBandTileBytes = 16384;  // so that a transposed operand is read in runs of some cache lines
constexpr int64_t kLongRow = 256;          // from here on, rows are read in place
constexpr int64_t kLargeRectangle = 4096;

struct alignas(kVectorBytes) LaneBuffer {
  std::byte bytes[kVectorBytes];
};

/// Fills a lane with copies of one element of the loop's type.
void repeat(std::byte* lane, const std::byte* value, const Loop& loop) {
  if (loop.dtype == kFloat32) {
    store(reinterpret_cast<float*>(lane), math::splat<Floats>(*reinterpret_cast<const float*>(value)));
  } else if (loop.dtype == kFloat64) {
    store(reinterpret_cast<double*>(lane), math::splat<Doubles>(*reinterpret_cast<const double*>(value)));
  } else if (loop.dtype == kBool) {
    std::memset(lane, std::to_integer<int>(*value), kVectorBytes);
  } else {
    std::memmove(lane, value, element_size(loop.dtype));
  }
}

void repeat(std::byte* lane, std::byte* value, Dtype dtype, const Loop& loop) {
  if (dtype != loop.dtype) copy_grid({lane, loop.dtype, 0, 0}, {value, dtype, 0, 0}, 1, 1);
  repeat(lane, dtype != loop.dtype ? lane : value, loop);
}

/// Runs the loop on any number of elements. The last few are padded with a real element, which cannot send
/// the formula down a slow path that the data would not.
void run_span(const Loop& loop, const ElementwiseOperands& operands, const Arrays& arrays, int64_t count) {
  const int64_t whole = count & -int64_t{loop.width};
  if (whole > 0) loop.run(loop.function, arrays, whole);
  if (whole == count) return;

  const int64_t size = element_size(loop.dtype);
  std::array<LaneBuffer, kMaxOperands> lanes;
  Arrays last = arrays;
  for (int k = 0; k < operands.count; ++k) {
    if (arrays.data[k] == nullptr || arrays.masks[k] == 0) continue;
    last.data[k] = lanes[k].bytes;
    if (k < operands.outputs) continue;
    repeat(last.data[k], arrays.data[k] + whole * size, loop);
    std::memcpy(last.data[k], arrays.data[k] + whole * size, (count - whole) * size);
  }
  loop.run(loop.function, last, loop.width);
  for (int k = 0; k < operands.outputs; ++k) {
    if (arrays.data[k] != nullptr) std::memcpy(arrays.data[k] + whole * size, last.data[k], (count - whole) * size);
  }
}

/// A stretch of dense operands, of which those with a converter go through a buffer, a tile at a time.
void run_converted(const Loop& loop, const ElementwiseOperands& operands, const Arrays& whole,
                   const std::array<Converter, kMaxOperands>& converters, int64_t begin, int64_t end) {
  const int64_t size = element_size(loop.dtype);
  const Scratch<std::byte> buffers(operands.count * kTileBytes);
  Arrays tile = whole;
  for (; begin < end; begin += kTileBytes / size) {
    const int64_t count = std::min(kTileBytes / size, end - begin);
    const auto place = [&](int k) { return whole.data[k] + begin * element_size(operands.views[k]->dtype); };
    for (int k = 0; k < operands.count; ++k) {
      if (whole.masks[k] != 0) tile.data[k] = converters[k] != nullptr ? &buffers[k * kTileBytes] : place(k);
      if (converters[k] != nullptr && k >= operands.outputs) converters[k](tile.data[k], place(k), count);
    }
    run_span(loop, operands, tile, count);
    for (int k = 0; k < operands.outputs; ++k) {
      if (converters[k] != nullptr) converters[k](place(k), tile.data[k], count);
    }
  }
}

/// The common case, at the least cost: every operand is dense, or a single input value.
bool try_dense(const Loop& loop, const ElementwiseOperands& operands) {
  const int64_t total = operands.largest->numel;
  std::array<LaneBuffer, kMaxOperands> lanes;
  Arrays arrays;
  bool converts = false;
  for (int k = 0; k < operands.count; ++k) {
    const View* view = operands.views[k];
    const bool dense = view != nullptr && view->numel == total && view->contiguous;
    arrays.masks[k] = dense ? -1 : 0;
    converts = converts || (dense && view->dtype != loop.dtype);
    if (dense || view == nullptr) {
      arrays.data[k] = dense ? view->data : nullptr;
    } else if (k >= operands.outputs && view->numel == 1) {
      repeat(arrays.data[k] = lanes[k].bytes, view->data, view->dtype, loop);
    } else {
      return false;
    }
  }
  if (converts) {
    std::array<Converter, kMaxOperands> converters{};
    for (int k = 0; k < operands.count; ++k) {
      const Dtype own = arrays.masks[k] != 0 ? operands.views[k]->dtype : loop.dtype;
      if (own != loop.dtype)
        converters[k] = k < operands.outputs ? converter(own, loop.dtype) : converter(loop.dtype, own);
    }
    parallel_for(Partition(total, loop.cost, kVectorBytes),
                 [&](int64_t begin, int64_t end) { run_converted(loop, operands, arrays, converters, begin, end); });
  } else if (total * loop.cost < 2 * kWorkPerPiece) {
    run_span(loop, operands, arrays, total);
  } else {
    parallel_for(Partition(total, loop.cost, kVectorBytes), [&](int64_t begin, int64_t end) {
      Arrays part = arrays;
      for (int k = 0; k < operands.count; ++k) part.data[k] += (begin * element_size(loop.dtype)) & part.masks[k];
      run_span(loop, operands, part, end - begin);
    });
  }
  return true;
}

/// Adds dense rows of T to sums that are carried in Wide<T>.
template <class T>
void accumulate(const Grid& sums, const T* values, int64_t rows, int64_t columns) {
  using L = WideLane<T>;
  for (int64_t row = 0; row < rows; ++row, values += columns) {
    auto* target = reinterpret_cast<Wide<T>*>(sums.at(row, 0).data);
    if (sums.column_stride != 0) {
      for (int64_t i = 0; i < columns; ++i) target[i] += values[i];
      continue;
    }
    L even = math::final_zero<L>();
    L odd = even;
    int64_t i = 0;
    for (; i + 2 * kWidth<L> <= columns; i += 2 * kWidth<L>) {
      even += load<L>(values + i);
      odd += load<L>(values + i + kWidth<L>);
    }
    Wide<T> total = fold_lane(even + odd, std::plus());
    for (; i < columns; ++i) total += values[i];
    *target += total;
  }
}

template <class Visit>
void visit_summable(Dtype dtype, const Visit& visit) {
  if (dtype == kFloat32) return visit(float{});
  return dtype == kFloat64 ? visit(double{}) : visit(Complex{});
}

/// Takes one piece of a walk through the loop, a tile at a time.
class Tiler {
 public:
  using Bases = std::array<std::byte*, kMaxOperands>;

  Tiler(const Loop& loop, const ElementwiseOperands& operands, const Walk& walk, const Bases& bases,
        int64_t tile_bytes = kTileBytes)
      : tile_bytes_(tile_bytes),
        buffers_(operands.count * tile_bytes),
        loop_(loop),
        operands_(operands),
        walk_(walk),
        bases_(bases),
        by_rows_(walk.columns().size >= kLongRow) {
    for (int k = 0; k < operands.count; ++k) {
      access_[k] = choose_access(k);
      arrays_.data[k] = access_[k] == Access::kUnused ? nullptr : buffer(k);
      arrays_.masks[k] = access_[k] == Access::kConstant || access_[k] == Access::kConstantInRow ? 0 : -1;
      for (int other = operands.outputs; other < k && access_[k] == Access::kBuffered; ++other) {
        if (access_[other] != Access::kBuffered || operands.views[other] != operands.views[k]) continue;
        access_[k] = Access::kRepeated;
        arrays_.data[k] = buffer(other);
      }
      if (access_[k] == Access::kConstant) repeat(arrays_.data[k], bases[k], dtype(k), loop);
      buffered_ = buffered_ || access_[k] == Access::kBuffered || access_[k] == Access::kSameRows;
    }
  }

  void run(int64_t begin, int64_t end) {
    const int64_t width = walk_.columns().size;
    int64_t tile = buffered_ ? tile_bytes_ / size() : end - begin;
    if (!by_rows_ && width <= tile) tile -= tile % width;  // whole rows make fewer rectangles
    // Then every tile starts at the same place in a row, so an operand with the same rows is buffered just once.
    const bool is_in_step = tile % width == 0;
    for (int k = 0; k < operands_.count; ++k) {
      if (access_[k] == Access::kSameRows && !is_in_step) access_[k] = Access::kBuffered;
    }
    read(Access::kSameRows, begin, std::min(tile, end - begin));
    while (begin < end) {
      const int64_t count = std::min({tile, end - begin, by_rows_ ? width - begin % width : tile});
      run_tile(begin, count);
      begin += count;
    }
  }

 private:
  enum class Access : uint8_t { kUnused, kLinear, kInRow, kConstant, kConstantInRow, kBuffered, kSameRows, kRepeated };

  int64_t size() const { return element_size(loop_.dtype); }
  std::byte* buffer(int k) const { return &buffers_[k * tile_bytes_]; }
  Dtype dtype(int k) const { return operands_.views[k]->dtype; }

  Access choose_access(int k) const {
    if (operands_.views[k] == nullptr) return Access::kUnused;
    if (operands_.is_summed(k)) return Access::kBuffered;
    const bool is_input = k >= operands_.outputs;
    const int64_t step = walk_.columns().strides[k];
    if (is_input && walk_.is_linear(k, 0)) return Access::kConstant;
    if (is_input && by_rows_ && step == 0) return Access::kConstantInRow;
    if (is_input && !by_rows_ && walk_.rank() == 2 && walk_.rows().strides[k] == 0) return Access::kSameRows;
    if (dtype(k) != loop_.dtype) return Access::kBuffered;
    if (walk_.is_linear(k, size())) return Access::kLinear;
    return by_rows_ && step == size() ? Access::kInRow : Access::kBuffered;
  }

  /// Calls `visit(k, tensor, buffer, rows, columns)` for each rectangle of the operands from `first` to `last` that
  /// have that access.
  template <class Visit>
  void for_each_buffered(Access access, int first, int last, int64_t begin, int64_t count, const Visit& visit) {
    if (std::none_of(&access_[first], access_.data() + last, [&](Access each) { return each == access; })) return;
    walk_.for_each_rectangle(
        begin, begin + count, [&](int64_t index, const Strides& offsets, int64_t rows, int64_t columns) {
          for (int k = first; k < last; ++k) {
            if (access_[k] != access) continue;
            const Grid dense{buffer(k) + (index - begin) * size(), loop_.dtype, columns * size(), size()};
            visit(k, grid_of(walk_, k, bases_[k] + offsets[k], dtype(k)), dense, rows, columns);
          }
        });
  }

  void read(Access access, int64_t begin, int64_t count) {
    for_each_buffered(access, operands_.outputs, operands_.count, begin, count,
                      [](int, const Grid& tensor, const Grid& buffer, int64_t rows, int64_t columns) {
                        copy_grid(buffer, tensor, rows, columns);
                      });
  }

  void run_tile(int64_t begin, int64_t count) {
    const Strides offsets = by_rows_ ? walk_.offsets(begin) : Strides{};
    for (int k = 0; k < operands_.count; ++k) {
      if (access_[k] == Access::kLinear) arrays_.data[k] = bases_[k] + begin * size();
      if (access_[k] == Access::kInRow) arrays_.data[k] = bases_[k] + offsets[k];
      if (access_[k] == Access::kConstantInRow) repeat(arrays_.data[k], bases_[k] + offsets[k], dtype(k), loop_);
    }
    read(Access::kBuffered, begin, count);
    run_span(loop_, operands_, arrays_, count);
    for_each_buffered(Access::kBuffered, 0, operands_.outputs, begin, count,
                      [&](int k, const Grid& tensor, const Grid& buffer, int64_t rows, int64_t columns) {
                        if (!operands_.is_summed(k)) return copy_grid(tensor, buffer, rows, columns);
                        visit_summable(loop_.dtype, [&]<class T>(T) {
                          accumulate(tensor, reinterpret_cast<const T*>(buffer.data), rows, columns);
                        });
                      });
  }

  int64_t tile_bytes_;
  Scratch<std::byte> buffers_;
  const Loop& loop_;
  const ElementwiseOperands& operands_;
  const Walk& walk_;
  const Bases& bases_;
  Arrays arrays_;
  std::array<Access, kMaxOperands> access_;
  bool by_rows_;
  bool buffered_ = false;
};

/// The axis to share out when outputs are sums. Pieces that would add to the same elements each need a copy of
/// them, so this is the outermost long axis for which the copies are small.
int choose_shared_axis(const Walk& walk, const ElementwiseOperands& operands, int64_t& most_pieces) {
  int best = 0;
  int64_t best_pieces = 0;
  for (int axis = 0; axis < walk.rank() && best_pieces < 16; ++axis) {
    int64_t pieces = std::min<int64_t>(64, walk[axis].size / (axis == walk.rank() - 1 ? kLongRow : 1));
    for (int k = 0; k < operands.outputs; ++k) {
      if (!operands.is_summed(k) || walk[axis].strides[k] != 0) continue;
      pieces = std::min(pieces, operands.largest->numel / (16 * operands.views[k]->numel));
    }
    if (pieces > best_pieces) {
      best = axis;
      best_pieces = pieces;
    }
  }
  most_pieces = std::max<int64_t>(best_pieces, 1);
  return best;
}

/// Summed outputs, which are dense, collect in doubles first.
void run_with_sums(const Loop& loop, const ElementwiseOperands& operands, Tiler::Bases bases) {
  const Dtype wide = is_complex(loop.dtype) ? kComplex128 : kFloat64;
  std::array<View, 3> sum_views;
  std::array<const View*, kMaxOperands> views = operands.views;
  for (int k = 0; k < operands.outputs; ++k) {
    if (!operands.is_summed(k)) continue;
    sum_views.at(k) = *views[k];
    sum_views[k].dtype = wide;
    views[k] = &sum_views[k];
  }
  const Walk walk = walk_of(views, operands.largest->sizes);
  int64_t most_pieces = 1;
  const int axis = choose_shared_axis(walk, operands, most_pieces);
  const Partition partition(walk[axis].size, walk.count() / walk[axis].size * loop.cost, 1, most_pieces);

  std::array<std::optional<Scratch<double>>, 3> sums;
  const auto doubles = [&](int k) { return views[k]->numel * element_size(wide) / 8; };
  const auto copies = [&](int k) { return walk[axis].strides[k] == 0 ? partition.pieces() : 1; };
  for (int k = 0; k < operands.outputs; ++k) {
    if (!operands.is_summed(k)) continue;
    double* first = sums[k].emplace(copies(k) * doubles(k)).data();
    std::fill_n(first, copies(k) * doubles(k), -0.0);  // so that a sum of final zeros is final
    bases[k] = reinterpret_cast<std::byte*>(first);
  }

  parallel_for(partition.pieces(), [&](int64_t piece) {
    Walk part = walk;
    part[axis].size = partition.end(piece) - partition.begin(piece);
    Tiler::Bases starts = bases;
    for (int k = 0; k < operands.count; ++k) {
      const bool own_copy = operands.is_summed(k) && copies(k) > 1;
      starts[k] += own_copy ? piece * doubles(k) * 8 : partition.begin(piece) * walk[axis].strides[k];
    }
    Tiler(loop, operands, part, starts).run(0, part.count());
  });

  for (int k = 0; k < operands.outputs; ++k) {
    if (!operands.is_summed(k)) continue;
    auto* total = reinterpret_cast<double*>(bases[k]);
    const int64_t length = doubles(k);
    for (int64_t copy = 1; copy < copies(k); ++copy) {
      for (int64_t i = 0; i < length; ++i) total[i] += total[copy * length + i];
    }
    const View& output = *operands.views[k];
    copy_grid({output.data, output.dtype, 0, element_size(output.dtype)}, {bases[k], wide, 0, element_size(wide)}, 1,
              output.numel);
  }
}

/// Whether an operand shares cache lines down the rows, and is scattered along them.
bool has_transposed(const Walk& walk, const ElementwiseOperands& operands) {
  for (int k = 0; k < operands.count; ++k) {
    if (is_transposed(walk.rows().strides[k], walk.columns().strides[k])) return true;
  }
  return false;
}

/// A tile of a narrow band of columns is many rows high, so it uses up each cache line that it touches.
void run_in_bands(const Loop& loop, const ElementwiseOperands& operands, const Walk& walk, const Tiler::Bases& bases) {
  const int last = walk.rank() - 1;
  const int64_t height = walk.count() / walk[last].size;
  const int64_t bands = divide_up(walk[last].size, kBand);
  const Partition rows(height, walk[last].size * loop.cost, 16, divide_up(height, 512));
  parallel_for(Partition(rows.pieces() * bands, rows.per_piece * kBand * loop.cost), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block % bands * kBand;
      Walk band = walk;
      const int64_t width = band[last].size = std::min(kBand, walk[last].size - first);
      Tiler::Bases starts = bases;
      for (int k = 0; k < operands.count; ++k) starts[k] += first * walk[last].strides[k];
      Tiler(loop, operands, band, starts, kBandTileBytes)
          .run(rows.begin(block / bands) * width, rows.end(block / bands) * width);
    }
  });
}

/// One large rectangle of short rows at a time. Within each, an operand may be dense or have equal rows, though it is
/// neither in the whole.
void run_by_rectangles(const Loop& loop, const ElementwiseOperands& operands, const Walk& walk,
                       const Tiler::Bases& bases, int64_t begin, int64_t end) {
  Walk rectangle;
  rectangle[0] = walk.rows();
  rectangle[1] = walk.columns();
  const int64_t area = rectangle.count();
  for (int64_t first = begin - begin % area; first < end; first += area) {
    const Strides offsets = walk.offsets(first);
    Tiler::Bases starts = bases;
    for (int k = 0; k < operands.count; ++k) starts[k] += offsets[k];
    Tiler(loop, operands, rectangle, starts).run(std::max<int64_t>(begin - first, 0), std::min(end - first, area));
  }
}

[[gnu::noinline]] void run_strided(const Loop& loop, const ElementwiseOperands& operands) {
  Tiler::Bases bases{};
  bool has_sums = false;
  for (int k = 0; k < operands.count; ++k) {
    if (operands.views[k] != nullptr) bases[k] = operands.views[k]->data;
    has_sums = has_sums || operands.is_summed(k);
  }
  if (has_sums) return run_with_sums(loop, operands, bases);
  const Walk walk = walk_of(operands.views, operands.largest->sizes);
  const int64_t width = walk.columns().size;
  if (width > kBand && has_transposed(walk, operands)) return run_in_bands(loop, operands, walk, bases);
  parallel_for(Partition(walk.count(), loop.cost, width < kWorkPerPiece / loop.cost ? width : kVectorBytes),
               [&](int64_t begin, int64_t end) {
                 if (walk.rank() > 2 && width < kLongRow && width * walk.rows().size >= kLargeRectangle)
                   return run_by_rectangles(loop, operands, walk, bases, begin, end);
                 Tiler(loop, operands, walk, bases).run(begin, end);
               });
}

template <class T>
void run_on_lanes_of(const Loop& loop, int inputs, const Instruction& instruction, std::byte* frame) {
  using L = LaneOf<T>;
  const int64_t count = instruction.sizes[0];
  const int64_t padded = round_up(count, kWidth<L>);
  alignas(kVectorBytes) T buffers[4][kSmallElements];
  Arrays arrays;
  arrays.data[0] = count == padded ? frame + instruction.out : reinterpret_cast<std::byte*>(buffers[0]);
  for (int k = 1; k <= inputs; ++k) {
    const T* values = instruction.input<T>(k - 1, frame);
    const int8_t step = instruction.steps[k - 1];
    const bool is_in_place = step == 1 && count == padded;
    arrays.masks[k] = step == 0 ? 0 : -1;
    arrays.data[k] = is_in_place ? frame + instruction.in[k - 1] : reinterpret_cast<std::byte*>(buffers[k]);
    if (is_in_place) continue;
    store(buffers[k] + (step == 0 ? 0 : padded - kWidth<L>), math::splat<L>(values[0]));
    for (int64_t i = 0; i < count && step != 0; ++i) buffers[k][i] = values[i * step];
  }
  loop.run(loop.function, arrays, padded);
  if (count == 1) {
    *instruction.output<T>(frame) = buffers[0][0];
  } else if (count != padded) {
    std::copy_n(buffers[0], count, instruction.output<T>(frame));
  }
}

}  // namespace

void run_on_lanes(const Loop& loop, int inputs, const Instruction& instruction, std::byte* frame) {
  (loop.dtype == kFloat32 ? run_on_lanes_of<float> : run_on_lanes_of<double>)(loop, inputs, instruction, frame);
}

void run_elementwise(const KernelCall& call, const Loop& loop) {
  const ElementwiseOperands operands(call);
  if (operands.largest->numel == 0) {
    for (const View* output : call.outputs) {  // sums of nothing
      if (output != nullptr && output->numel > 0)
        std::memset(output->data, 0, output->numel * element_size(output->dtype));
    }
  } else if (!try_dense(loop, operands)) {
    run_strided(loop, operands);
  }
}

}  // namespace spool::detail::cpu
