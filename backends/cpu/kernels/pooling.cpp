// Pooling and resampling of dense images. Each lane of a vector is a plane, so the loops are those for one plane, and
// full whatever its size and the strides.
#include <spool/backends/cpu/kernels/images.h>
#include <spool/backends/cpu/kernels/kernels.h>
#include <spool/core/resampling.h>

#include <bit>
#include <span>

namespace spool::detail::cpu {
namespace {

/// For each element of a result along one axis, the elements of the input that it draws on, in their order.
struct Sources {
  struct Term {
    int64_t index;
    double weight;
  };

  std::vector<Term> terms;
  std::vector<int64_t> ends{0};

  std::span<const Term> operator[](int64_t i) const { return {terms.data() + ends[i], terms.data() + ends[i + 1]}; }
  int64_t size() const { return std::ssize(ends) - 1; }

  /// Adds to the element that `close` will end. An infinite pixel with no weight stays out.
  void add(int64_t index, double weight) {
    if (weight > 0) terms.push_back({index, weight});
  }
  void close() { ends.push_back(std::ssize(terms)); }

  /// For an input of that length.
  Sources transposed(int64_t length) const {
    Sources other{std::vector<Term>(terms.size()), std::vector<int64_t>(length + 2)};
    for (const Term& term : terms) ++other.ends[term.index + 2];
    for (int64_t i = 2; i < length + 2; ++i) other.ends[i] += other.ends[i - 1];
    for (int64_t i = 0; i < size(); ++i) {
      for (const Term& term : (*this)[i]) other.terms[other.ends[term.index + 1]++] = {i, term.weight};
    }
    other.ends.pop_back();
    return other;
  }
};

/// Some rows of the result, of as many planes as a vector has lanes, with the rows of the input that they draw on.
struct Patch {
  int64_t top, bottom;  // of the result
  int64_t first, last;  // of the input
};

/// Calls `compute(patch, in, out, room)` with the lanes of a patch, and room for a row of the input.
template <class In, class Out, class Compute>
void for_each_patch(const View& x, const View& y, const Sources& rows, const Compute& compute) {
  constexpr int64_t kLane = kWidth<In>;
  constexpr int64_t kPatchLanes = 2048;
  const int64_t width = x.sizes[3];
  const int64_t per_row = std::max(y.sizes[3], width * divide_up(x.sizes[2], y.sizes[2]));
  const int64_t height = std::min(std::max<int64_t>(kPatchLanes / per_row, 4), y.sizes[2]);
  std::vector<Patch> patches;
  int64_t most_rows = 0;
  for (int64_t top = 0; top < y.sizes[2]; top += height) {
    Patch patch{top, std::min(top + height, y.sizes[2]), x.sizes[2], 0};
    for (int64_t k = rows.ends[top]; k < rows.ends[patch.bottom]; ++k) {
      patch.first = std::min(patch.first, rows.terms[k].index);
      patch.last = std::max(patch.last, rows.terms[k].index + 1);
    }
    patch.first = std::min(patch.first, patch.last);
    most_rows = std::max(most_rows, patch.last - patch.first);
    patches.push_back(patch);
  }
  const int64_t planes = x.sizes[0] * x.sizes[1];
  const auto planes_of = [&](const View& view, int64_t bundle, int64_t row) {
    Planes some(view, 0, 0, std::min(kLane, planes - bundle * kLane));
    const int64_t bytes = element_size(view.dtype);
    some.distance = view.sizes[2] * view.sizes[3] * bytes;
    some.first = Grid{view.data + bundle * kLane * some.distance, view.dtype, view.sizes[3] * bytes, bytes}.at(row, 0);
    return some;
  };
  const Partition items(divide_up(planes, kLane) * std::ssize(patches), height * per_row * kLane, 1, 32);
  parallel_for(items, [&](int64_t begin, int64_t end) {
    const Filled<In> in((most_rows + 1) * width);
    const Scratch<Out> out(height * y.sizes[3]);
    for (int64_t item = begin; item < end; ++item) {
      const auto [bundle, part] = std::div(item, std::ssize(patches));
      const Patch& patch = patches[part];
      planes_of(x, bundle, patch.first).exchange_lanes(in.data(), patch.last - patch.first, width, true);
      compute(patch, in.data(), out.data(), &in[most_rows * width]);
      planes_of(y, bundle, patch.top).exchange_lanes(out.data(), patch.bottom - patch.top, y.sizes[3], false);
    }
  });
}

Sources windows_of(Slide slide, int64_t length, int64_t count) {
  const bool adapts = slide.size == kAdaptiveWindow.down.size;
  if (adapts) slide.dilation = 1;
  Sources windows;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t start = adapts ? i * length / count : i * slide.stride - slide.padding;
    if (adapts) slide.size = divide_up((i + 1) * length, count) - start;
    for (int64_t k = divide_up(std::max<int64_t>(-start, 0), slide.dilation);
         k < slide.size && start + k * slide.dilation < length; ++k) {
      windows.add(start + k * slide.dilation, 1);
    }
    windows.close();
  }
  return windows;
}

/// The first of the greatest, or the last NaN. A window that meets only padding has -1.
template <class T>
void window_argmax(const KernelCall& call) {
  using L = LaneOf<T>;
  using Position = std::make_signed_t<math::Bits<T>>;
  using Positions = decltype(L{} < L{});
  const View& x = *call.inputs[0];
  const View& out = *call.outputs[0];
  const Window window = Window::of(call.attributes);
  const int64_t width = x.sizes[3];
  const Sources rows = windows_of(window.down, x.sizes[2], out.sizes[2]);
  const Sources columns = windows_of(window.across, width, out.sizes[3]);
  for_each_patch<L, Positions>(x, out, rows, [&](const Patch& patch, const L* in, Positions* winner, L* /*room*/) {
    const int64_t skipped = patch.first * width;
    for (int64_t i = patch.top; i < patch.bottom; ++i) {
      const auto down = rows[i];
      for (int64_t j = 0; j < columns.size(); ++j) {
        const auto across = columns[j];
        L top = math::splat<L>(-std::numeric_limits<T>::infinity());
        const int64_t corner = down.empty() || across.empty() ? -1 : down[0].index * width + across[0].index;
        Positions best = Positions{} + static_cast<Position>(corner);
        for (const Sources::Term& row : down) {
          for (const Sources::Term& column : across) {
            const int64_t at = row.index * width + column.index;
            const L value = in[at - skipped];
            const auto wins = (value > top) | math::is_nan(value);
            top = wins ? value : top;
            best = wins ? Positions{} + static_cast<Position>(at) : best;
          }
        }
        *winner++ = best;
      }
    }
  });
}

/// Of dense operands.
template <class T>
void max_pool_grad(const KernelCall& call) {
  const View& dx = *call.outputs[0];
  const int64_t pixels = dx.sizes[2] * dx.sizes[3];
  const int64_t places = call.inputs[0]->sizes[2] * call.inputs[0]->sizes[3];
  parallel_for(Partition(dx.sizes[0] * dx.sizes[1], pixels + 2 * places), [&](int64_t begin, int64_t end) {
    const T* g = reinterpret_cast<const T*>(call.inputs[0]->data) + begin * places;
    const int32_t* winner = reinterpret_cast<const int32_t*>(call.inputs[1]->data) + begin * places;
    T* plane = reinterpret_cast<T*>(dx.data) + begin * pixels;
    std::fill_n(plane, (end - begin) * pixels, T{});
    for (int64_t k = begin; k < end; ++k, plane += pixels, g += places, winner += places) {
      for (int64_t i = 0; i < places; ++i) plane[winner[i]] += g[i];
    }
  });
}

/// A `Sampling`, worked out. A mean has a power of two for its weights, so small that no sum overflows, and then a
/// divisor: so it is rounded as a sum over a count is.
struct AxisMap {
  Sources sources;
  std::vector<double> divisors;  // for each element of the result
  bool divides = false;

  AxisMap(const Sampling& axis, int64_t length, int64_t size, bool is_adjoint) : divisors(size, 1) {
    for (int64_t i = 0; i < size; ++i) {
      if (axis.rule <= Sampling::kAdaptiveMean) {
        add_mean(axis, length, size, i);
      } else {
        add_sample(axis, length, size, i);
      }
      sources.close();
    }
    if (is_adjoint) sources = sources.transposed(length);
  }

 private:
  void add_mean(const Sampling& axis, int64_t length, int64_t size, int64_t i) {
    const bool adapts = axis.rule == Sampling::kAdaptiveMean;
    const int64_t start = adapts ? i * length / size : i * axis.stride - axis.padding;
    const int64_t end = adapts ? divide_up((i + 1) * length, size) : std::min(start + axis.size, length + axis.padding);
    const int64_t first = std::max<int64_t>(start, 0);
    const int64_t last = std::min(end, length);
    const double share = 1 / static_cast<double>(std::bit_ceil(static_cast<uint64_t>(end - start)));
    for (int64_t k = first; k < last; ++k) sources.add(k, share);
    const auto count = static_cast<double>(axis.rule == Sampling::kPaddedMean ? end - start : last - first);
    divisors[i] = share * (axis.scale > 0 ? axis.scale : count);
    divides |= divisors[i] != 1;
  }

  /// As ops/neural/resample.cpp composes them.
  void add_sample(const Sampling& axis, int64_t length, int64_t size, int64_t i) {
    const int64_t last = length - 1;
    const auto step = static_cast<double>(i);
    if (axis.rule == Sampling::kReflect) return sources.add(last - std::abs(last - std::abs(i - axis.padding)), 1);
    if (axis.rule == Sampling::kReplicate) return sources.add(std::clamp<int64_t>(i - axis.padding, 0, last), 1);
    if (size == length) return sources.add(i, 1);
    if (axis.rule == Sampling::kNearest) {
      return sources.add(axis.scale > 0
                             ? static_cast<int64_t>(std::min<double>(step * (Sampling::kNudge / axis.scale), last))
                             : i * length / size,
                         1);
    }
    const double centre = axis.scale > 0 ? (step + 0.5) / axis.scale : (step + 0.5) * length / size;
    const double place = axis.rule == Sampling::kAlignedLinear ? step * last / std::max<int64_t>(size - 1, 1)
                                                               : std::clamp<double>(centre - 0.5, 0, last);
    const auto below = static_cast<int64_t>(place);
    sources.add(below, below + 1 - place);
    sources.add(std::min(below + 1, last), place - below);
  }
};

template <class L>
void divide_rows(L* lanes, const AxisMap& down, const AxisMap& across, int64_t top, int64_t bottom) {
  if (!down.divides && !across.divides) return;
  for (int64_t i = top; i < bottom; ++i) {
    for (const double divisor : across.divisors) *lanes++ /= static_cast<math::Element<L>>(down.divisors[i] * divisor);
  }
}

/// The weights are positive and a sum starts from its first term, so final zeros stay final.
template <class T>
void resample(const KernelCall& call) {
  using L = LaneOf<T>;
  const View& x = *call.inputs[0];
  const View& y = *call.outputs[0];
  const auto settings = call.attributes.as<Resampling>();
  const bool is_adjoint = settings.is_adjoint != 0;
  const Shape& from = (is_adjoint ? y : x).sizes;
  const Shape& to = (is_adjoint ? x : y).sizes;
  const AxisMap down(settings.down, from[2], to[2], is_adjoint);
  const AxisMap across(settings.across, from[3], to[3], is_adjoint);
  const Sources& columns = across.sources;
  const Scratch<T> weights(std::ssize(columns.terms));
  std::ranges::transform(columns.terms, weights.data(), [](Sources::Term term) { return static_cast<T>(term.weight); });
  const int64_t width = x.sizes[3];
  const L nothing = math::splat<L>(settings.sets_marks != 0 ? -T{} : T{});
  for_each_patch<L, L>(x, y, down.sources, [&, width, nothing](const Patch& patch, L* in, L* out, L* row) {
    if (is_adjoint) divide_rows(in, down, across, patch.first, patch.last);
    const Sources::Term* const terms = columns.terms.data();
    const int64_t* const ends = columns.ends.data() + 1;
    const T* const shares = weights.data();
    const int64_t count = columns.size();
    for (int64_t i = patch.top; i < patch.bottom; ++i) {
      std::fill_n(row, width, down.sources[i].empty() ? nothing : -L{});
      for (const Sources::Term& term : down.sources[i]) {
        const L* const source = in + (term.index - patch.first) * width;
        const L weight = math::splat<L>(static_cast<T>(term.weight));
        for (int64_t j = 0; j < width; ++j) row[j] = math::fma(source[j], weight, row[j]);
      }
      L* const sums = out + (i - patch.top) * count;
      for (int64_t j = 0, k = 0; j < count; ++j) {
        const int64_t end = ends[j];
        L sum = k == end ? nothing : -L{};
        for (; k < end; ++k) sum = math::fma(row[terms[k].index], math::splat<L>(shares[k]), sum);
        sums[j] = sum;
      }
    }
    if (!is_adjoint) divide_rows(out, down, across, patch.top, patch.bottom);
  });
}

template <class T>
void add_pooling_kernels_for(KernelTable& table) {
  table.add(KernelId::kWindowArgmax, dtype_of<T>(), window_argmax<T>);
  table.add_exactly(KernelId::kMaxPoolGrad, dtype_of<T>(), max_pool_grad<T>);
  table.add(KernelId::kResample, dtype_of<T>(), resample<T>);
}

}  // namespace

void add_pooling_kernels(KernelTable& table) {
  add_pooling_kernels_for<float>(table);
  add_pooling_kernels_for<double>(table);
}

}  // namespace spool::detail::cpu
