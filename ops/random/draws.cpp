#include <spool/core/held.h>
#include <spool/ops/common/batching.h>
#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

#include <atomic>

namespace spool::detail {
namespace {

constinit std::atomic<uint64_t> current_seed{0};
constinit std::atomic<uint64_t> next_counter{0};
constinit std::atomic<uint64_t> stream_key{0};  // is added to the seed

struct Reserving {
  int64_t count;  // of the numbers for each key
};

/// int64 [steps of a scan, examples of a batch, 2]. The keys of one step follow each other in the sequence, so that one
/// kernel can draw for all its examples.
constexpr Op kKeys{
    .name = "random_keys",
    .kind = Kind::kKeys,
    .forward =
        [](const Call& call) {
          Tensor keys = allocate_tensor(call.op.name, *call.shape, kInt64, kCPU);
          const int64_t each = call.as<Reserving>().count;
          const RandomKey first = reserve_draws(checked_numel(call.op.name, {keys.numel() / 2, each}));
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

RandomKey reserve_draws(int64_t count) {
  return {current_seed.load() + stream_key.load(), next_counter.fetch_add(count)};
}

RandomKey generator_state() { return {current_seed, next_counter}; }

void set_generator_state(RandomKey state) {
  current_seed = state.seed;
  next_counter = state.counter;
}

// The step is far from small, so that seeds such as 42 + rank do not meet. Nor is it Philox's own step between rounds.
void set_random_stream(uint64_t stream) { stream_key = stream * 0xD1342543DE82EF95; }

Tensor keys_for_steps(const Attributes& attributes, const Shape& shape, int64_t steps) {
  return reshape(call_op(kKeys, {}, attributes, {steps * shape[0], shape[1], 2}), {steps, shape[0], shape[1], 2});
}

Tensor draw(KernelId kernel, const Shape& shape, const TensorOptions& options, const Drawing& drawing,
            const Tensors& parameters) {
  Tensors inputs{call_op(kKeys, {}, Reserving{checked_numel("draw", shape)}, {1, 1, 2})};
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
