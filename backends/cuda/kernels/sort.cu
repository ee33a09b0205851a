// Stable sorts of rows. Each key is read as its code: an unsigned number that sorts as the key does. Where few keys
// are wanted, a radix select first drops most of the others. Then short rows are sorted by counting, those that fit a
// block by CUB's block sort, and longer ones by its device sort.
#define CCCL_DISABLE_NVTX  // a profiler's hooks, which would be in every program that links Spool

#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/layout.h>
#include <spool/backends/cuda/kernels/sort.h>
#include <spool/core/error.h>

#include <cub/block/block_exchange.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/device/device_radix_sort.cuh>

namespace spool::detail::gpu {
namespace {

/// The bits of a dtype's infinity, or 0 if it has none.
uint64_t infinity_bits(Dtype dtype) {
  if (is_integral(dtype)) return 0;
  if (is_half(dtype)) return dtype == kFloat16 ? 0x7c00 : 0x7f80;
  return dtype == kFloat32 ? 0x7f800000 : uint64_t{0x7ff} << 52;
}

/// The keys that are still in the running: `length` for each row, in the order of their positions.
struct SortRows {
  const std::byte* data;
  int64_t count, pitch, length;
  const uint32_t* survivors = nullptr;  // their positions; null while all the keys are
  int key_bytes, bits;
  uint64_t sign, infinity, flip;

  explicit SortRows(const SortKeys& keys)
      : data(keys.data),
        count(keys.rows),
        pitch(keys.length),
        length(keys.length),
        key_bytes(static_cast<int>(element_size(keys.dtype))),
        bits(keys.bits),
        sign(key_bytes > 1 && bits == 8 * key_bytes ? uint64_t{1} << (bits - 1) : 0),
        infinity(infinity_bits(keys.dtype)),
        flip(keys.is_descending ? ~uint64_t{0} >> (64 - bits) : 0) {}

  SPOOL_DEVICE int64_t position(int64_t row, int64_t i) const {
    return survivors != nullptr ? survivors[row * length + i] : i;
  }

  /// A float is a sign and a magnitude, so the negative ones are turned round. The two zeros get one code.
  template <class Bits>
  SPOOL_DEVICE Bits code_as(int64_t row, int64_t i) const {
    const Bits key = reinterpret_cast<const Bits*>(data)[row * pitch + position(row, i)];
    const auto top = static_cast<Bits>(sign);
    if (infinity == 0) return key ^ top ^ static_cast<Bits>(flip);
    const bool is_nan = static_cast<Bits>(key & ~top) > static_cast<Bits>(infinity);
    return (is_nan ? ~Bits{0} : key > top ? ~key : key | top) ^ static_cast<Bits>(flip);
  }

  SPOOL_DEVICE uint64_t code(int64_t row, int64_t i) const {
    if (key_bytes == 4) return code_as<uint32_t>(row, i);
    if (key_bytes == 8) return code_as<uint64_t>(row, i);
    return key_bytes == 2 ? code_as<uint16_t>(row, i) : code_as<uint8_t>(row, i);
  }

  /// A radix sort of several rows at once sorts the numbers `label * 2^bits + code`, where the label tells the row.
  /// It takes them 32 bits at a time, from the lowest, so one instantiation serves every dtype.
  SPOOL_DEVICE uint32_t word(int lowest_bit, int64_t label, int64_t row, int64_t i) const {
    const int left = bits - lowest_bit;
    if (left <= 0) return static_cast<uint32_t>(label >> -left);
    return static_cast<uint32_t>(code(row, i) >> lowest_bit | (left < 32 ? label << left : 0));
  }
};

int bits_to_label(int64_t rows) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(rows - 1))); }

struct Output {
  int64_t* positions;
  int64_t wanted;

  /// Key `i` of the row is the one that sorts to `place`.
  SPOOL_DEVICE void put(const SortRows& rows, int64_t row, int64_t place, int64_t i) const {
    if (place < wanted) positions[row * wanted + place] = rows.position(row, i);
  }
};

// Radix select (Alabi and others, "Fast k-selection algorithms for graphics processing units", 2012).

/// A block takes a segment of a row, and keeps its first `wanted` keys, in the order of their positions.
struct Selection {
  int64_t segment;
  Divisor segments_per_row;
  int64_t blocks, wanted;
  uint32_t* kept;
  int64_t kept_per_row;
};

/// Codes whose bits from `shift` up are below `prefix` are kept, and so are the first `ties` of those equal to it.
template <class Code>
struct Threshold {
  Code prefix;
  int shift;
  uint32_t ties;
};

using BlockScan = cub::BlockScan<uint32_t, kBlock, cub::BLOCK_SCAN_WARP_SCANS>;

/// Finds a digit at a time, from the highest, by a histogram with one bin for each thread.
template <class Code, class Read>
SPOOL_DEVICE Threshold<Code> find_threshold(uint32_t count, uint32_t wanted, int bits, const Read& code) {
  __shared__ BlockScan::TempStorage scan;
  __shared__ uint32_t bins[kBlock];
  __shared__ uint32_t digit, still_wanted, in_bin;
  Threshold<Code> found{0, bits, wanted};
  do {
    found.shift -= kBlockBits;
    bins[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < count; i += kBlock) {
      const Code high = code(i) >> found.shift;
      if (high >> kBlockBits == found.prefix) atomicAdd(&bins[high % kBlock], 1);
    }
    __syncthreads();
    const uint32_t own = bins[threadIdx.x];
    uint32_t before = 0;
    BlockScan(scan).ExclusiveSum(own, before);
    if (before < found.ties && found.ties <= before + own) {
      digit = threadIdx.x;
      still_wanted = found.ties - before;
      in_bin = own;
    }
    __syncthreads();
    found.prefix = found.prefix << kBlockBits | digit;
    found.ties = still_wanted;
  } while (found.shift > 0 && found.ties < in_bin);
  return found;
}

template <class Bits>
SPOOL_KERNEL select_kernel(SPOOL_SHARED_ARGUMENT SortRows rows, SPOOL_SHARED_ARGUMENT Selection selection) {
  using Code = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
  constexpr int kItems = 8;
  constexpr uint32_t kTie = 1 << 16;  // one scan counts the codes below the threshold, and above those the ties
  __shared__ BlockScan::TempStorage scan;
  for (int64_t block = blockIdx.x; block < selection.blocks; block += gridDim.x) {
    const Divisor::Result at = selection.segments_per_row.divide(block);
    const int64_t begin = at.remainder * selection.segment;
    const auto count = static_cast<uint32_t>(min(selection.segment, rows.length - begin));
    const auto code = [&](uint32_t i) -> Code { return rows.code_as<Bits>(at.quotient, begin + i); };
    const Threshold<Code> threshold =
        find_threshold<Code>(count, min(count, static_cast<uint32_t>(selection.wanted)), 8 * sizeof(Bits), code);

    uint32_t* const kept = selection.kept + at.quotient * selection.kept_per_row + at.remainder * selection.wanted;
    uint32_t below = 0;
    uint32_t ties = 0;
    for (uint32_t tile = 0; tile < count; tile += kBlock * kItems) {
      const uint32_t first = tile + threadIdx.x * kItems;
      uint32_t marks[kItems], before[kItems], total = 0;
#pragma unroll
      for (int k = 0; k < kItems; ++k) {
        const Code high = code(min(first + k, count - 1)) >> threshold.shift;
        marks[k] = first + k >= count || high > threshold.prefix ? 0 : high < threshold.prefix ? 1 : kTie;
      }
      BlockScan(scan).ExclusiveSum(marks, before, total);
#pragma unroll
      for (int k = 0; k < kItems; ++k) {
        const uint32_t earlier_ties = ties + before[k] / kTie;
        if (marks[k] == 0 || (marks[k] == kTie && earlier_ties >= threshold.ties)) continue;
        kept[below + before[k] % kTie + min(earlier_ties, threshold.ties)] =
            static_cast<uint32_t>(rows.position(at.quotient, begin + first + k));
      }
      below += total % kTie;
      ties += total / kTie;
      __syncthreads();
    }
  }
}

/// Drops keys that cannot be among the first `wanted`, if that is quicker than sorting them. Says whether it did.
bool select(Work& work, SortRows& rows, int64_t wanted) {
  const int64_t segment = std::max<int64_t>(8192, 8 * wanted);
  const int64_t segments = divide_up(rows.length, segment);
  const int64_t blocks = rows.count * segments;
  const bool would_idle = segment > 32768 && blocks < 128;  // a few blocks would each have a long way to go
  if (rows.length <= 512 || rows.length < 2 * wanted || would_idle) return false;
  const int64_t length = (segments - 1) * wanted + std::min(wanted, rows.length - (segments - 1) * segment);
  auto* const kept = work.scratch<uint32_t>(rows.count * length);
  constexpr std::array kKernels{select_kernel<uint8_t>, select_kernel<uint16_t>, select_kernel<uint32_t>,
                                select_kernel<uint64_t>};
  launch_blocks(work, kKernels[std::countr_zero(static_cast<unsigned>(rows.key_bytes))], blocks, rows,
                Selection{segment, Divisor(segments), blocks, wanted, kept, length});
  rows.survivors = kept;
  rows.length = length;
  return true;
}

// Short rows.

SPOOL_KERNEL count_sort_kernel(SPOOL_SHARED_ARGUMENT SortRows rows, Divisor length, Output output) {
  for (int64_t item = first_item(); item < rows.count * rows.length; item += item_stride()) {
    const auto [row, i] = length.divide(item);
    const uint64_t own = rows.code(row, i);
    int place = 0;
    for (int rival = 0; rival < rows.length; ++rival) {
      const uint64_t code = rows.code(row, rival);
      place += code < own || (code == own && rival < i) ? 1 : 0;
    }
    output.put(rows, row, place, i);
  }
}

// Rows that fit a block, which takes as many as it has room for.

template <int Items>
__global__ __launch_bounds__(kBlock, 2) void block_sort_kernel(SPOOL_SHARED_ARGUMENT SortRows rows, Divisor length,
                                                               int64_t rows_per_block, int bits, Output output) {
  using Sort = cub::BlockRadixSort<uint32_t, kBlock, Items, uint32_t>;
  using Exchange = cub::BlockExchange<uint32_t, kBlock, Items>;
  __shared__ union {
    typename Sort::TempStorage sort;
    typename Exchange::TempStorage exchange;
  } shared;
  for (int64_t first = blockIdx.x * rows_per_block; first < rows.count; first += gridDim.x * rows_per_block) {
    const auto used = static_cast<uint32_t>(min(rows_per_block, rows.count - first) * rows.length);
    uint32_t words[Items], slots[Items];
#pragma unroll
    for (int k = 0; k < Items; ++k) slots[k] = threadIdx.x * Items + k;
#pragma unroll 1
    for (int bit = 0; bit < bits; bit += 32) {
#pragma unroll
      for (int k = 0; k < Items; ++k) {
        const auto [row, i] = length.divide(slots[k]);
        words[k] = slots[k] < used ? rows.word(bit, row, first + row, i) : ~0U;  // spare slots stay at the end
      }
      Sort(shared.sort).Sort(words, slots, 0, min(32, bits - bit));
      __syncthreads();
    }
    Exchange(shared.exchange).BlockedToStriped(slots, slots);
#pragma unroll
    for (int k = 0; k < Items; ++k) {
      const auto [row, i] = length.divide(slots[k]);
      if (slots[k] < used) output.put(rows, first + row, k * kBlock + threadIdx.x - row * rows.length, i);
    }
    __syncthreads();
  }
}

template <int Items>
void block_sort(const Work& work, const SortRows& rows, const Output& output) {
  const int64_t rows_per_block = std::min(kBlock * Items / rows.length, rows.count);
  launch_blocks(work, block_sort_kernel<Items>, divide_up(rows.count, rows_per_block), rows, Divisor(rows.length),
                rows_per_block, rows.bits + bits_to_label(rows_per_block), output);
}

// Longer rows, all in one sort.

SPOOL_KERNEL words_kernel(SPOOL_SHARED_ARGUMENT SortRows rows, Divisor length, int bit, uint32_t* words,
                          uint32_t* slots) {
  for (int64_t item = first_item(); item < rows.count * rows.length; item += item_stride()) {
    const auto [row, i] = length.divide(bit == 0 ? item : slots[item]);
    words[item] = rows.word(bit, row, row, i);
    if (bit == 0) slots[item] = static_cast<uint32_t>(item);
  }
}

SPOOL_KERNEL output_kernel(SPOOL_SHARED_ARGUMENT SortRows rows, Divisor wanted, const uint32_t* slots, Output output) {
  for (int64_t item = first_item(); item < rows.count * output.wanted; item += item_stride()) {
    const auto [row, place] = wanted.divide(item);
    output.put(rows, row, place, slots[row * rows.length + place] - row * rows.length);
  }
}

void check_fits(const Work& work, int64_t keys) {
  if (keys > UINT32_MAX) fail(work.op(), "a GPU cannot sort ", keys, " elements at once; the most is ", UINT32_MAX);
}

void device_sort(Work& work, const SortRows& rows, const Output& output) {
  const int64_t count = rows.count * rows.length;
  check_fits(work, count);
  const int64_t pitch = divide_up(count, kWarp) * kWarp;
  auto* const buffers = work.scratch<uint32_t>(4 * pitch);
  cub::DoubleBuffer<uint32_t> words(buffers, buffers + pitch);
  cub::DoubleBuffer<uint32_t> slots(buffers + 2 * pitch, buffers + 3 * pitch);
  size_t room = 0;
  const auto sort = [&](void* memory, int bits) {
    check(cub::DeviceRadixSort::SortPairs(memory, room, words, slots, static_cast<uint32_t>(count), 0, bits,
                                          work.queue().stream),
          "sorting", work.op());
  };
  const int bits = rows.bits + bits_to_label(rows.count);
  sort(nullptr, std::min(32, bits));  // only asks for the room
  void* const memory = work.scratch<std::byte>(static_cast<int64_t>(room));
  for (int bit = 0; bit < bits; bit += 32) {
    launch_threads(work, words_kernel, count, rows, Divisor(rows.length), bit, words.Current(), slots.Current());
    sort(memory, std::min(32, bits - bit));
  }
  launch_threads(work, output_kernel, rows.count * output.wanted, rows, Divisor(output.wanted), slots.Current(),
                 output);
}

void argsort(const KernelCall& call) {
  Work work(call);
  const View& x = *call.inputs[0];
  sort_rows(work, {x.data, x.dtype, x.sizes[0], x.sizes[1], call.attributes.as<Sorting>().descending},
            reinterpret_cast<int64_t*>(call.outputs[0]->data), call.outputs[0]->sizes[1]);
}

}  // namespace

void sort_rows(Work& work, const SortKeys& keys, int64_t* positions, int64_t wanted) {
  check_fits(work, keys.length);
  SortRows rows(keys);
  while (select(work, rows, wanted)) {
  }
  const Output output{positions, wanted};
  const int64_t count = rows.count * rows.length;
  if (rows.length <= 64) return launch_threads(work, count_sort_kernel, count, rows, Divisor(rows.length), output);
  // Fewer items for each thread finish sooner, as long as there are too few to fill the GPU.
  if (rows.length <= 4 * kBlock && count <= 1 << 18) return block_sort<4>(work, rows, output);
  if (rows.length <= 16 * kBlock) return block_sort<16>(work, rows, output);
  device_sort(work, rows, output);
}

void add_sort_kernels(KernelTable& table) {
  for (const Dtype dtype : kDtypes) {
    if (!is_complex(dtype)) table.add_exactly(KernelId::kArgsort, dtype, argsort);
  }
}

}  // namespace spool::detail::gpu
