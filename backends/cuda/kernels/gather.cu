// gather only moves bytes, so it goes by the width of a word and not by the dtype.
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/picker.h>

namespace spool::detail::gpu {
namespace {

/// A value cannot be asked for until its index has come, so each thread has several under way.
constexpr int kItems = 4;

/// An index picks a row of words, which may be a single element.
struct Gathering {
  std::byte* picked;
  const std::byte* table;
  Layout<3> rows;
  Divisor words_per_row;
  int64_t words;
};

template <class Word>
SPOOL_KERNEL gather_kernel(SPOOL_SHARED_ARGUMENT Picker picker, SPOOL_SHARED_ARGUMENT Gathering job) {
  for (int64_t tile = int64_t{blockIdx.x} * kBlock * kItems; tile < job.words; tile += item_stride() * kItems) {
    const int64_t first = tile + threadIdx.x;
    Offsets<3> at[kItems];
    int64_t positions[kItems];
    Word words[kItems]{};
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      if (first + k * kBlock >= job.words) break;
      const auto [row, word] = job.words_per_row.divide(first + k * kBlock);
      const int64_t within = word * int64_t{sizeof(Word)};
      at[k] = job.rows(row, {within, 0, within});
      positions[k] = picker.read(at[k].of[kIndex]);
    }
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      if (first + k * kBlock < job.words && picker.accepts(positions[k]))
        words[k] = *reinterpret_cast<const Word*>(job.table + at[k].of[kTable] + positions[k] * picker.stride);
    }
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      if (first + k * kBlock < job.words) *reinterpret_cast<Word*>(job.picked + at[k].of[kPicked]) = words[k];
    }
  }
}

void gather(const KernelCall& call) {
  const Work work(call);
  const PickerViews views{call.outputs[0], call.inputs[1], call.inputs[0]};
  const Picker picker(work, views, call.attributes.as<AlongAxis>().axis);
  const Dtype dtype = views[kTable]->dtype;
  Walk rows = walk_beside_index(views, picker.axis);
  const int64_t word = widest_word(views, picker, rows);
  const int64_t row_length = picks_whole_rows(rows, dtype) ? rows.extract(rows.rank() - 1).size : 1;
  const int64_t words_per_row = row_length * element_size(dtype) / word;
  const Gathering job{views[kPicked]->data, views[kTable]->data, Layout<3>(rows), Divisor(words_per_row),
                      rows.count() * words_per_row};
  constexpr std::array kKernels{gather_kernel<uint8_t>, gather_kernel<uint16_t>, gather_kernel<uint32_t>,
                                gather_kernel<uint64_t>, gather_kernel<uint4>};
  launch_threads(work, kKernels[std::countr_zero(static_cast<uint64_t>(word))], divide_up(job.words, kItems), picker,
                 job);
}

}  // namespace

void add_gather_kernels(KernelTable& table) { table.add(KernelId::kGather, gather); }

}  // namespace spool::detail::gpu
