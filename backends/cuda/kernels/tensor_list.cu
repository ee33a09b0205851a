// The optimizers' steps and the clipping of gradients, for all the parameters at once.
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/map.h>
#include <spool/backends/cuda/kernels/moments.h>
#include <spool/backends/cuda/kernels/tensor_list.h>
#include <spool/backends/math/optimizer_formulas.h>

namespace spool::detail::gpu {

bool any_overlap(Views dense) {
  std::vector<std::pair<const std::byte*, const std::byte*>> ranges;
  for (const View* view : dense) {
    if (view != nullptr) ranges.emplace_back(view->data, view->data + view->numel * element_size(view->dtype));
  }
  std::sort(ranges.begin(), ranges.end());
  return std::adjacent_find(ranges.begin(), ranges.end(), [](auto a, auto b) { return b.first < a.second; }) !=
         ranges.end();
}

namespace {

/// optim/updates.cpp has the operands.
template <class Formula, class T>
struct Update {
  static constexpr int kWritten = Formula::kOutputs;  // the values, and their state
  static constexpr int kRates = Formula::kInputs - kWritten - 1;
  static constexpr int kPack = Pack<T>::kSize;

  struct Entry {
    Dense<T> written[kWritten], gradient;
    Dense<T> rounded;  // the parameter, if it has 16 bits and the values are its master
    Operand<T> rates[kRates];
    int64_t numel;
  };

  decltype(Formula::template prepare<Formula, T>({})) function;

  SPOOL_DEVICE void operator()(const Entry& entry, Chunk<T> chunk, int64_t /*number*/) const {
    Several<Several<T, kPack>, Formula::kInputs> in;
#pragma unroll
    for (int k = 0; k < kRates; ++k)
      in.values[kWritten + 1 + k] = Packed<T, kPack>::repeating(entry.rates[k].read(0)).values();
#pragma unroll 1
    for (int pack = 0; pack < chunk.kPacks && chunk.count(pack) > 0; ++pack) {
      const int64_t index = chunk.index(pack);
      const int count = chunk.count(pack);
      Packed<T, kPack> fetched[kWritten + 1];
#pragma unroll
      for (int k = 0; k <= kWritten; ++k)
        fetched[k] = (k < kWritten ? entry.written[k] : entry.gradient).fetch(index, count);
      const Packed<T, kPack> rounded = entry.rounded.fetch(index, count);
#pragma unroll
      for (int k = 0; k <= kWritten; ++k) in.values[k] = fetched[k].values();
      if (entry.rounded.exists()) follow(in.values[0], rounded.values(), entry.rounded.dtype());
      const auto out = apply_to_each<kWritten>(function, in);
#pragma unroll
      for (int k = 0; k < kWritten; ++k) entry.written[k].store(index, count, out.values[k]);
      entry.rounded.store(index, count, out.values[0]);
    }
  }

  /// Where the parameter is no longer the master's rounding, somebody has changed it, and the master follows.
  SPOOL_DEVICE static void follow(Several<T, kPack>& master, const Several<T, kPack>& parameter, Dtype dtype) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (from_16_bits(to_16_bits(static_cast<float>(master.values[i]), dtype), dtype) != parameter.values[i])
        master.values[i] = parameter.values[i];
    }
  }

  static void run(const KernelCall& call) {
    std::vector<Entry> entries(call.outputs.size() / (kWritten + 1));
    for (size_t at = 0; at < entries.size(); ++at) {
      const Views outputs = call.outputs.subspan(at * (kWritten + 1));
      const Views inputs = call.inputs.subspan(at * (Formula::kInputs + 1));
      for (int k = 0; k < kWritten; ++k) entries[at].written[k] = Dense<T>(outputs[k]);
      entries[at].rounded = Dense<T>(outputs[kWritten]);
      entries[at].gradient = Dense<T>(inputs[kWritten]);
      for (int k = 0; k < kRates; ++k) entries[at].rates[k] = Operand<T>(inputs[kWritten + 1 + k]);
      entries[at].numel = outputs[0]->numel;
    }
    launch_list(Work(call), Update{Formula::template prepare<Formula, T>(call.attributes)}, entries,
                any_overlap(call.outputs));
  }
};

template <class T>
struct OneTensor {
  Dense<T> elements;
  int64_t numel;

  static std::vector<OneTensor> each_of(Views views) {
    std::vector<OneTensor> entries;
    for (const View* view : views) entries.push_back({Dense<T>(view), view->numel});
    return entries;
  }
};

/// The 2-norm of what the threads of a block hold. `for_each(visit)` goes through one thread's values. They are scaled
/// by a power of two, so that no square leaves the range.
template <class T, class ForEach>
SPOOL_DEVICE double norm_in_block(const Teams& everyone, const ForEach& for_each) {
  constexpr T kLeast = math::Format<T>::kLeastNormal;
  T largest = kLeast;
  for_each([&](T x) { largest = fmax(largest, fabs(x)); });
  const T unit = inverse_binade(fmin(everyone.reduce(largest, [](T a, T b) { return fmax(a, b); }), 1 / kLeast));
  T squares = 0;
  for_each([&](T x) { squares = math::fma(x * unit, x * unit, squares); });
  return double{math::sqrt(everyone.reduce(squares, [](T a, T b) { return a + b; }))} * inverse_binade(unit);
}

template <class T>
struct ChunkNorms {
  using Entry = OneTensor<T>;

  Teams everyone;
  double* norms;

  SPOOL_DEVICE void operator()(const Entry& entry, Chunk<T> chunk, int64_t number) const {
    Packed<T, Chunk<T>::kPack> packs[Chunk<T>::kPacks];
#pragma unroll
    for (int p = 0; p < chunk.kPacks; ++p) packs[p] = entry.elements.fetch(chunk.index(p), chunk.count(p));
#pragma unroll
    for (auto& pack : packs) pack = pack.of(pack.values());
    const double norm = norm_in_block<T>(everyone, [&](const auto& visit) {
#pragma unroll
      for (const auto& pack : packs) {
        const auto values = pack.values();
#pragma unroll
        for (const T x : values.values) visit(x);
      }
    });
    if (threadIdx.x == 0) norms[number] = norm;
  }
};

SPOOL_KERNEL joint_norm_kernel(SPOOL_SHARED_ARGUMENT Teams everyone, const double* norms, int64_t count, double limit,
                               double least, double* total, double* scale) {
  const double norm = norm_in_block<double>(everyone, [&](const auto& visit) {
#pragma unroll 8
    for (int64_t chunk = threadIdx.x; chunk < count; chunk += kBlock) visit(norms[chunk]);
  });
  if (threadIdx.x != 0) return;
  *total = norm;
  *scale = math::min(limit / (norm + least), 1.0);
}

template <class T>
void joint_norm(const KernelCall& call) {
  Work work(call);
  int64_t chunks = 0;
  for (const View* view : call.inputs) chunks += divide_up(view->numel, kChunk);
  const ChunkNorms<T> job{Teams::whole_block(), work.scratch<double>(chunks)};
  launch_list(work, job, OneTensor<T>::each_of(call.inputs), false);
  launch_blocks(work, joint_norm_kernel, 1, job.everyone, job.norms, chunks, call.attributes.as<NormLimit>().most,
                call.attributes.as<NormLimit>().least, reinterpret_cast<double*>(call.outputs[0]->data),
                reinterpret_cast<double*>(call.outputs[1]->data));
}

template <class T>
struct Scale {
  using Entry = OneTensor<T>;

  const double* scale;

  SPOOL_DEVICE void operator()(const Entry& entry, Chunk<T> chunk, int64_t /*number*/) const {
    const auto factor = static_cast<T>(*scale);
    if (factor == 1) return;
    Packed<T, Chunk<T>::kPack> packs[Chunk<T>::kPacks];
#pragma unroll
    for (int p = 0; p < chunk.kPacks; ++p) packs[p] = entry.elements.fetch(chunk.index(p), chunk.count(p));
#pragma unroll
    for (int p = 0; p < chunk.kPacks; ++p) {
      auto values = packs[p].values();
#pragma unroll
      for (T& x : values.values) x *= factor;
      entry.elements.store(chunk.index(p), chunk.count(p), values);
    }
  }

  static void run(const KernelCall& call) {
    launch_list(Work(call), Scale{reinterpret_cast<const double*>(call.inputs.back()->data)},
                OneTensor<T>::each_of(call.outputs), any_overlap(call.outputs));
  }
};

template <class T>
void add_for(KernelTable& table) {
  table.add(KernelId::kAdamOfList, kDtypeOf<T>, Update<math::Adam, T>::run);
  table.add(KernelId::kSgdOfList, kDtypeOf<T>, Update<math::Sgd, T>::run);
  table.add(KernelId::kNormOfList, kDtypeOf<T>, joint_norm<T>);
  table.add(KernelId::kScaleOfList, kDtypeOf<T>, Scale<T>::run);
}

}  // namespace

void add_list_kernels(KernelTable& table) {
  add_for<float>(table);
  add_for<double>(table);
}

}  // namespace spool::detail::gpu
