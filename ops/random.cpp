#include <spool/core/op.h>
#include <spool/core/recorder.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/in_place.h>
#include <spool/ops/random.h>
#include <spool/ops/views.h>

#include <atomic>
#include <cmath>
#include <numbers>

namespace spool {

using namespace detail;

namespace {

constinit std::atomic<uint64_t> current_seed{0};
constinit std::atomic<uint64_t> next_counter{0};
constinit std::atomic<uint64_t> stream_key{0};  // is added to the seed

constinit thread_local RandomLog* innermost_log = nullptr;

/// Fills a dense tensor. A draw reserves a counter for each element, which is as many as any kernel uses.
void draw(const char* op, KernelId kernel, const Tensor& out, Attributes attributes) {
  const RandomLog::Draw place = RandomLog::next(out.numel());
  attributes.ints[0] = static_cast<int64_t>(place.seed);
  attributes.ints[1] = static_cast<int64_t>(place.counter);
  launch(op, kernel, out.dtype(), {view_of(out)}, {}, attributes);
}

/// The two parts of a complex number are drawn independently.
void draw_reals(const char* op, KernelId kernel, const Tensor& target, double first, double second) {
  check_writable(op, target, {});
  const Tensor dense = target.is_contiguous() ? target.detach() : empty_like(target);
  draw(op, kernel, dense.is_complex() ? view_as_real(flatten(dense)) : dense, {{}, {first, second}});
  if (!target.is_contiguous()) copy_elements(op, *view_of(target), *view_of(dense));
  target.impl().storage->mark_written();
}

/// Whether every integer from `low` to `high` is a value of `dtype`.
bool holds_integers(Dtype dtype, int64_t low, int64_t high) {
  return visit_dtype(dtype, [&]<class T>(T) {
    const auto exact = [](int64_t value) { return convert<int64_t>(convert<T>(value)) == value; };
    return exact(low) && exact(high) && (low == high || (exact(low + 1) && exact(high - 1)));
  });
}

Tensor finish_integers(const char* op, const Tensor& values, int64_t low, int64_t high, const TensorOptions& options) {
  const Dtype dtype = options.or_else(kInt64).dtype();
  if (low < high && !holds_integers(dtype, low, high - 1))
    fail(op, "the integers from ", low, " to ", high - 1, " do not fit dtype ", dtype);
  return finish(to(values, dtype), options);
}

}  // namespace

RandomLog::RandomLog(std::vector<Draw>& draws, bool replays)
    : draws_(draws), replays_(replays), outer_(std::exchange(innermost_log, this)) {}

RandomLog::~RandomLog() { innermost_log = outer_; }

RandomLog::Draw RandomLog::next(int64_t count) { return next(innermost_log, count); }

RandomLog::Draw RandomLog::next(RandomLog* log, int64_t count) {
  if (log == nullptr) {
    const Draw drawn{current_seed.load() + stream_key.load(), next_counter.fetch_add(count)};
    tell_recorder(&Recorder::on_draw, drawn.seed, drawn.counter, count);
    return drawn;
  }
  if (!log->replays_) return log->draws_.emplace_back(next(log->outer_, count));
  if (log->position_ == log->draws_.size()) fail("checkpoint", "the function draws more random numbers than at first");
  return log->draws_[log->position_++];
}

bool RandomLog::is_replaying() {
  const RandomLog* log = innermost_log;
  while (log != nullptr && !log->replays_) log = log->outer_;
  return log != nullptr;
}

// The step is far from small, so that seeds such as 42 + rank do not meet. Nor is it Philox's own step between rounds.
void detail::set_random_stream(uint64_t stream) { stream_key = stream * 0xD1342543DE82EF95; }

void manual_seed(uint64_t seed) {
  if (RandomLog::is_replaying()) return;
  change_on_host("manual_seed", [seed] {
    current_seed = seed;
    next_counter = 0;
  });
}

Tensor get_rng_state() {
  tell_recorder(&Recorder::refuse, "it reads the state of the generator");
  return tensor({static_cast<int64_t>(current_seed.load()), static_cast<int64_t>(next_counter.load())});
}

void set_rng_state(const Tensor& state) {
  const OpScope scope("set_rng_state");
  if (state.dtype() != kInt64 || state.sizes() != Shape{2}) {
    fail("set_rng_state", "the state is ", state.dtype(), " ", state.sizes(), ", not int64 [2]");
  }
  if (RandomLog::is_replaying()) return;
  current_seed = state[0].item<int64_t>();
  next_counter = state[1].item<int64_t>();
}

const Tensor& Tensor::uniform_(double low, double high) const {
  const Dtype real = real_dtype(impl("uniform_").view.dtype);
  const auto is_finite_in = [](Dtype dtype, double value) {
    return visit_dtype(dtype, [&]<class T>(T) { return std::isfinite(convert<double>(convert<T>(value))); });
  };
  if (!(low <= high) || !is_finite_in(real, low) || !is_finite_in(real, high) ||
      !is_finite_in(compute_dtype(real), high - low)) {
    fail("uniform_", "[", low, ", ", high, ") is not a finite range in ", real);
  }
  draw_reals("uniform_", KernelId::kUniform, *this, low, high);
  return *this;
}

const Tensor& Tensor::normal_(double mean, double deviation) const {
  if (!(deviation >= 0)) fail("normal_", "the standard deviation ", deviation, " is not zero or more");
  const bool has_two_parts = detail::is_complex(impl("normal_").view.dtype);
  draw_reals("normal_", KernelId::kNormal, *this, mean, has_two_parts ? deviation / std::numbers::sqrt2 : deviation);
  return *this;
}

Tensor rand(IntArrayRef sizes, const TensorOptions& options) {
  const OpScope scope("rand");
  return finish(empty(sizes, options.requires_grad(false)).uniform_(), options);
}

Tensor randn(IntArrayRef sizes, const TensorOptions& options) {
  const OpScope scope("randn");
  return finish(empty(sizes, options.requires_grad(false)).normal_(), options);
}

Tensor rand_like(const Tensor& x, const TensorOptions& options) {
  const OpScope scope("rand_like");
  return rand(x.sizes(), options.or_else(x.options()));
}

Tensor randn_like(const Tensor& x, const TensorOptions& options) {
  const OpScope scope("randn_like");
  return randn(x.sizes(), options.or_else(x.options()));
}

Tensor randint(int64_t high, IntArrayRef sizes, const TensorOptions& options) {
  return randint(0, high, sizes, options);
}

Tensor randint(int64_t low, int64_t high, IntArrayRef sizes, const TensorOptions& options) {
  const OpScope scope("randint");
  if (low >= high) fail("randint", "there is no integer from ", low, " up to ", high);
  const Tensor values = empty(sizes, TensorOptions(kInt64).device(options.device()));
  draw("randint", KernelId::kRandint, values,
       {{0, 0, static_cast<int64_t>(static_cast<uint64_t>(high) - static_cast<uint64_t>(low))}});
  return finish_integers("randint", values.add_(low), low, high, options);
}

Tensor randperm(int64_t n, const TensorOptions& options) {
  const OpScope scope("randperm");
  const Tensor order = empty(n, TensorOptions(kInt64).device(options.device()));
  draw("randperm", KernelId::kRandperm, order, {});
  return finish_integers("randperm", order, 0, n, options);
}

}  // namespace spool
