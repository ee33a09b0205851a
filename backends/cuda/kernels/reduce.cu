#include <spool/backends/cuda/kernels/fold.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/kernels/operand.h>
#include <spool/backends/math/reducers.h>

namespace spool::detail::gpu {
namespace {

constexpr int kOut = 0;
constexpr int kIn = 1;

/// Sums both ways at once, since a second try would have to wait for the first.
struct GuardedSumReducer {
  using Plain = math::SumReducer;
  using Shrunk = math::ShrunkSumReducer;
  struct State {
    math::Partial<double> plain, shrunk;
  };

  template <class>
  SPOOL_DEVICE static State identity() {
    return {};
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

template <class Reducer, class T>
struct Reduction {
  using A = Wide<T>;
  using State = decltype(Reducer::template identity<A>());
  static constexpr int kBatch = 4;

  Operand<A> out;
  Operand<T> in;
  Layout<2> rows;
  Layout<1> steps;
  double divisor;

  SPOOL_DEVICE static State identity() { return Reducer::template identity<A>(); }
  SPOOL_DEVICE static State merge(State a, State b) { return Reducer::merge(a, b); }
  SPOOL_DEVICE Offsets<2> open(int64_t row) const { return rows(row); }
  SPOOL_DEVICE T read(const Offsets<2>& row, int64_t step) const { return in.read(steps(step, {{row.of[kIn]}}).of[0]); }
  SPOOL_DEVICE State add(State state, T x, int64_t step) const { return Reducer::add(state, A(x), cast<A>(step)); }
  SPOOL_DEVICE void finish(const Offsets<2>& row, State state) const {
    out.write(row.of[kOut], Reducer::finish(state, divisor));
  }
};

struct Reduce {
  template <class Reducer, class T>
  static void run(const KernelCall& call) {
    Work work(call);
    const View& in = *call.inputs[0];
    const Walk rows = kept_axes(in, call.outputs[0]->dtype, call.attributes.ints[0]);
    const Walk steps = walk_of(call.inputs, in.sizes, call.attributes.ints[0]);
    using Chosen = std::conditional_t<math::kMayOverflow<Reducer, T>, GuardedSumReducer, Reducer>;
    const Reduction<Chosen, T> job{Operand<Wide<T>>(call.outputs[0]), Operand<T>(&in), Layout<2>(rows),
                                   Layout<1>(steps), call.attributes.reals[0]};
    fold(work, job, rows.count(), steps.count(), is_denser(steps.columns().strides[0], rows.columns().strides[kIn]));
  }
};

}  // namespace

void add_reduce_kernels(KernelTable& table) { math::add_reducers<Reduce>(table); }

}  // namespace spool::detail::gpu
