#include <spool/core/held.h>
#include <spool/ops/common/batching.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

#include <atomic>

namespace spool::detail {
namespace {

struct Place {
  std::atomic<uint64_t> seed{0}, counter{0};
};

constinit Place process_place;
constinit std::atomic<uint64_t> stream_key{0};  // is added to the process's seed
constinit thread_local const GeneratorGuard* innermost_guard = nullptr;

struct Reserving {
  int64_t count;             // of the numbers for each key
  RandomSequence* sequence;  // null for whichever generator is the thread's when the op runs
};

RandomKey reserve_in(RandomSequence* sequence, int64_t count);

/// int64 [steps of a scan, examples of a batch, 2]. The keys of one step follow each other in the sequence, so that one
/// kernel can draw for all its examples.
constexpr Op kKeys{
    .name = "random_keys",
    .kind = Kind::kKeys,
    .forward =
        [](const Call& call) {
          Tensor keys = allocate_tensor(call.op.name, *call.shape, kInt64, kCPU);
          const auto [each, sequence] = call.as<Reserving>();
          const RandomKey first = reserve_in(sequence, checked_numel(call.op.name, {keys.numel() / 2, each}));
          auto* filled = reinterpret_cast<RandomKey*>(view_of(keys)->data);
          for (int64_t k = 0; k < keys.numel() / 2; ++k) filled[k] = {first.seed, first.counter + k * each};
          return keys;
        },
    .batch =
        [](const Batch& batch) {
          const Shape& one = *batch.call.shape;
          const Tensor keys = batch.again({}, batch.call.attributes, {one[0], batch.size * one[1], 2})[0];
          return Tensors{transpose(view(keys, {one[0], batch.size, one[1], 2}), 0, 1)};
        },
};

struct Draw {
  Word<KernelId> kernel;
  Word<Dtype> dtype;
  Word<Device> device;
  double first, second;
  uint64_t values;
};

/// Of (keys, parameters...). Each key fills an equal share of the result, with a counter for each element, which is as
/// many as any kernel uses.
constexpr Op kDraw{
    .name = "draw",
    .kind = Kind::kStacked,
    .forward =
        [](const Call& call) {
          const auto settings = call.as<Draw>();
          Tensor result = allocate_tensor(call.op.name, *call.shape, settings.dtype, settings.device);
          const Tensor dense = contiguous(call.input(0));
          settle(*view_of(dense), false);
          const std::span keys(reinterpret_cast<const RandomKey*>(view_of(dense)->data), dense.numel() / 2);
          const int64_t each = keys.empty() ? 0 : result.numel() / std::ssize(keys);
          const auto has_gap = [&](RandomKey a, RandomKey b) {
            return a.seed != b.seed || a.counter + each != b.counter;
          };
          const bool is_one_run =
              settings.kernel != KernelId::kRandperm && std::ranges::adjacent_find(keys, has_gap) == keys.end();
          const int64_t runs = is_one_run ? std::min<int64_t>(std::ssize(keys), 1) : std::ssize(keys);
          for (int64_t run = 0; run < runs; ++run) {
            const auto share = [&](const Tensor& x) {
              return runs == 1 ? x : select(reshape(x, {runs, each}), 0, run);
            };
            const Tensor target = share(result);
            Tensors inputs;
            if (call.inputs.size() > 1)
              inputs.push_back(view(arange(target.numel(), target.options()), target.sizes()));
            for (const Input& parameter : call.inputs.subspan(1)) inputs.push_back(share(*parameter));
            std::vector<const View*> views;
            for (const Tensor& input : inputs) views.push_back(view_of(input));
            launch(settings.kernel, settings.dtype,
                   {call.op.name, std::array{view_of(target)}, views,
                    Drawing{keys[run], settings.first, settings.second, settings.values}});
          }
          return result;
        },
    .needs_host = true,
};

struct Precision {
  Word<Dtype> dtype;
};

/// Of (a, the logs of draws). Its gradient is not that of its forward function, which only passes the draws on, so it
/// is not in the registry, and gradcheck does not call it again.
struct Reparameterise : RuntimeOp {
  Reparameterise() {
    name = "gamma_draw";
    kind = Kind::kStacked;
    forward_many = [](const Call& call) { return Outputs{{call.input(1).detach()}, {0, 2}}; };
    gradient = [](const Context& e, const Tensor& g) -> Gradients {
      const Tensors saved = e.chosen();
      return {log_gamma_quantile_grad(saved[0], saved[1], g, e.as<Precision>().dtype), Tensor()};
    };
    is_repeatable = false;
  }
};

Tensor draw_each(const char* op, KernelId kernel, const Tensors& parameters) {
  const OpScope scope(op);
  return draw(kernel, parameters[0].sizes(), parameters[0].options(), {}, parameters);
}

}  // namespace

/// A Generator is an op of its own for keys, so that a graph that has drawn from it keeps it.
struct RandomSequence : RuntimeOp {
  RandomSequence() {
    name = kKeys.name;
    kind = kKeys.kind;
    forward = kKeys.forward;
    batch = kKeys.batch;
  }

  static RandomSequence* of_thread() { return innermost_guard != nullptr ? innermost_guard->sequence_.get() : nullptr; }
  static bool is_guarded_in_graph() { return innermost_guard != nullptr && innermost_guard->is_in_graph_; }

  Place place;
};

namespace {

Place& place_of(RandomSequence* sequence) { return sequence != nullptr ? sequence->place : process_place; }

RandomKey reserve_in(RandomSequence* sequence, int64_t count) {
  if (sequence == nullptr && RandomSequence::is_guarded_in_graph()) {
    fail("draw", "a GeneratorGuard in a function that is being recorded cannot reach into another graph or an op of ",
         "your own; put the guard inside that");
  }
  if (sequence == nullptr) sequence = RandomSequence::of_thread();
  Place& place = place_of(sequence);
  return {place.seed.load() + (sequence == nullptr ? stream_key.load() : 0), place.counter.fetch_add(count)};
}

Tensor take_keys(const Reserving& reserving, const Shape& shape) {
  return call_op(reserving.sequence != nullptr ? *reserving.sequence : kKeys, {}, reserving, shape);
}

}  // namespace

RandomKey reserve_draws(int64_t count) { return reserve_in(nullptr, count); }

RandomKey generator_state() {
  const Place& place = place_of(RandomSequence::of_thread());
  return {place.seed, place.counter};
}

void set_generator_state(RandomKey state) {
  Place& place = place_of(RandomSequence::of_thread());
  place.seed = state.seed;
  place.counter = state.counter;
}

// The step is far from small, so that seeds such as 42 + rank do not meet. Nor is it Philox's own step between rounds.
void set_random_stream(uint64_t stream) { stream_key = stream * 0xD1342543DE82EF95; }

Tensor keys_for_steps(const Attributes& attributes, const Shape& shape, int64_t steps) {
  return reshape(take_keys(attributes.as<Reserving>(), {steps * shape[0], shape[1], 2}),
                 {steps, shape[0], shape[1], 2});
}

Tensor draw(KernelId kernel, const Shape& shape, const TensorOptions& options, const Drawing& drawing,
            const Tensors& parameters) {
  const bool is_unseen = RandomSequence::is_guarded_in_graph() && !tracing.sees_ops;  // which reserve_in refuses
  Tensors inputs{
      take_keys({checked_numel("draw", shape), is_unseen ? nullptr : RandomSequence::of_thread()}, {1, 1, 2})};
  inputs.insert(inputs.end(), parameters.begin(), parameters.end());
  const Draw settings{kernel,        options.dtype(), resolved(options.device()),
                      drawing.first, drawing.second,  drawing.values};
  return call_many(kDraw, inputs, settings, &shape)[0];
}

Tensor permutation_at(RandomKey key, int64_t n) {
  const Tensor keys = tensor({static_cast<int64_t>(key.seed), static_cast<int64_t>(key.counter)});
  return call_op(kDraw, {keys}, Draw{KernelId::kRandperm, kInt64, Device(kCPU), 0, 0, 0}, {n});
}

Tensor draw_log_gamma(const Tensor& a, Dtype dtype) {
  static const auto* const op = new std::shared_ptr(std::make_shared<const Reparameterise>());
  return call_many(**op, {a, draw_each("gamma_draw", KernelId::kLogGammaDraw, {a})}, Precision{dtype})[0];
}

Tensor draw_poisson(const Tensor& rate) { return draw_each("poisson_draw", KernelId::kPoissonDraw, {rate}); }

Tensor draw_binomial(const Tensor& count, const Tensor& p) {
  return draw_each("binomial_draw", KernelId::kBinomialDraw, {count, p});
}

}  // namespace spool::detail

namespace spool {

Generator::Generator(uint64_t seed) : sequence_(std::make_shared<detail::RandomSequence>()) {
  detail::tell_side_effect("Generator");  // a graph would not start it again at each call
  sequence_->place.seed = seed;
}

GeneratorGuard::GeneratorGuard(const std::optional<Generator>& generator)
    : sequence_(generator ? generator->sequence_ : nullptr),
      outer_(detail::innermost_guard),
      is_in_graph_(detail::tracing.sees_ops && detail::tracing.general != 0) {
  if (generator && sequence_ == nullptr) detail::fail("Generator", "it has been moved from");
  if (generator) detail::innermost_guard = this;
}

GeneratorGuard::~GeneratorGuard() { detail::innermost_guard = outer_; }

}  // namespace spool
