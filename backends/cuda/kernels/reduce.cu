#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/reduction.h>

namespace spool::detail::gpu {
namespace {

/// Sums both ways at once, since a second try would have to wait for the first.
struct GuardedSumReducer {
  using Plain = math::SumReducer;
  using Shrunk = math::ShrunkSumReducer;
  struct State {
    math::Partial<double> plain, shrunk;
  };

  template <class>
  SPOOL_DEVICE static State identity() {
    return {Plain::identity<double>(), Shrunk::identity<double>()};
  }
  SPOOL_DEVICE static State add(State a, double x, double position) {
    return {Plain::add(a.plain, x, position), Shrunk::add(a.shrunk, x, position)};
  }
  SPOOL_DEVICE static State merge(State a, State b) {
    return {Plain::merge(a.plain, b.plain), Shrunk::merge(a.shrunk, b.shrunk)};
  }
  SPOOL_DEVICE static double finish(State a, double divisor) {
    const double plain = Plain::finish(a.plain, divisor);
    return math::is_finite(plain) ? plain : Shrunk::finish(a.shrunk, divisor);
  }
};

template <class Reducer>
constexpr bool kIsExtreme = std::same_as<Reducer, math::ExtremeReducer<true, false>> ||
                            std::same_as<Reducer, math::ExtremeReducer<false, false>>;

struct Reduce {
  template <class Reducer, class T>
  static void run(const KernelCall& call) {
    Work work(call);
    const View& in = *call.inputs[0];
    const AxisMask axes = call.attributes.as<Reducing>().axes;
    const double divisor = call.attributes.as<Reducing>().divisor;
    View out = *call.outputs[0];  // with the rank of the input
    out.sizes = in.sizes;
    for (int64_t axis = 0; axis < in.sizes.rank(); ++axis) out.sizes[axis] = has_axis(axes, axis) ? 1 : in.sizes[axis];
    out.strides = dense_strides(out.sizes);

    const Rows rows(in, in.sizes, axes);
    const View* const views[] = {&out, &in};
    const Map<Identity, T> map(views, {}, in.sizes, rows.inner);
    if constexpr (std::same_as<T, float> && std::same_as<Reducer, math::SumReducer>) {
      if (is_half(in.dtype)) return reduce_rows<8, 4>(work, map, PairAccumulator(divisor), 1, rows);
      reduce_rows<4, 4>(work, map, PairAccumulator(divisor), 1, rows);
    } else if constexpr (std::same_as<T, float> && kIsExtreme<Reducer>) {
      reduce_rows<4, 4>(work, map, Accumulator<Reducer, float>{divisor}, 1, rows);
    } else {
      using Chosen = std::conditional_t<math::kMayOverflow<Reducer, T>, GuardedSumReducer, Reducer>;
      reduce_rows<1, 1>(work, map, Accumulator<Chosen, Wide<T>>{divisor}, 1, rows);
    }
  }
};

}  // namespace

void add_reduce_kernels(KernelTable& table) { math::add_reducers<Reduce>(table); }

}  // namespace spool::detail::gpu
