#include <spool/core/cuda.h>
#include <spool/core/grad_mode.h>
#include <spool/data/example_draws.h>
#include <spool/data/loader.h>
#include <spool/data/workers.h>
#include <spool/ops/ops.h>
#include <spool/ops/random/draws.h>

namespace spool::detail {
namespace {

constexpr const char* kLoader = "DataLoader";
constexpr size_t kMostWorkers = 1024;

/// What a place in an epoch depends on, apart from the seed.
Tensor layout_of(const Dealing& dealing) {
  return tensor({dealing.samples, dealing.batch_size, int64_t{dealing.shuffle}, int64_t{dealing.drop_last}});
}

std::string describe_layout(const Tensor& layout) {
  const auto at = [&](int64_t k) { return layout[k].item<int64_t>(); };
  return concat(at(0), at(2) != 0 ? " shuffled" : "", " examples in ", at(3) != 0 ? "whole " : "", "batches of ",
                at(1));
}

/// Workers queue their work on a GPU's default stream.
void wait_for_default_stream(Device device) {
  const cuda::Stream own = cuda::current_stream(device);
  if (own.handle() != nullptr) own.wait({device, nullptr});
}

}  // namespace

/// The fetching for one loop.
class Loader::Epoch {
 public:
  explicit Epoch(const Loader& loader)
      : loader_(loader),
        seed_(derived_seed(loader.dealing_.seed, loader.epoch_)),
        order_(loader.dealing_.order(loader.epoch_)) {
    const auto count = static_cast<int64_t>(loader.options_.workers_);
    if (count == 0) return;
    const auto most_ahead =
        static_cast<int64_t>(std::min<size_t>(loader.options_.max_jobs_.value_or(2 * count), INT64_MAX));
    const int gpu = cuda::is_available() ? cuda::current_device() : 0;
    workers_.emplace(count, loader.step_, loader.steps_per_epoch(), most_ahead,
                     [this, gpu](int64_t worker, int64_t step) {
                       if (gpu != 0) cuda::set_device(gpu);  // so that kCUDA means what it does to the loop
                       return fetch(worker, step);
                     });
  }

  Fetched take(int64_t step) {
    if (!workers_) return fetch(0, step);
    Fetched fetched = workers_->take();
    Device last = kCPU;
    for (const Tensor* x : fetched.tensors) {
      if (x->is_cuda() && x->device() != last) wait_for_default_stream(last = x->device());
    }
    return fetched;
  }

 private:
  Fetched fetch(int64_t worker, int64_t step) const {
    const Tensor share = loader_.dealing_.share(order_, step);
    const auto* first = reinterpret_cast<const int64_t*>(host_data(share));
    const std::vector<size_t> indices(first, first + share.numel());
    const AutoGradMode as_on_a_new_thread(true);
    const BatchDraws draws(seed_, indices);
    Fetched fetched = loader_.fetches_[worker](indices);
    if (const std::optional<Device> device = loader_.options_.device_) {
      if (!fetched.has_no_others)
        fail(kLoader, "device() cannot find the tensors in a type of your own; move them in a transform");
      for (Tensor* x : fetched.tensors) *x = to(*x, *device);
    }
    return fetched;
  }

  const Loader& loader_;
  uint64_t seed_;
  Tensor order_;
  std::optional<Workers> workers_;
};

Dealing Loader::dealing_for(size_t size, bool shuffles, const data::DataLoaderOptions& options) {
  Dealing dealing{static_cast<int64_t>(size), static_cast<int64_t>(options.batch_size()), options.seed_.value_or(0),
                  shuffles, options.drop_last_.value_or(false)};
  dealing.check(kLoader);
  if (!options.seed_) {
    tell_side_effect(kLoader);
    const RandomKey key = reserve_draws(1);
    dealing.seed = derived_seed(key.seed, key.counter);
  }
  return dealing;
}

Loader::Loader(Fetch fetch, bool is_copied, std::optional<size_t> size, const Dealing& dealing,
               const data::DataLoaderOptions& options)
    : dealing_(dealing), options_(options) {
  if (!size) fail(kLoader, "the data set has no size");
  if (static_cast<size_t>(dealing.samples) > *size)
    fail(kLoader, "the sampler is for ", dealing.samples, " examples, but the data set has ", *size);
  if (dealing.steps() == 0) fail(kLoader, "there is no batch in ", describe_layout(layout_of(dealing)));
  if (std::cmp_not_equal(options.batch_size_.value_or(dealing.batch_size), dealing.batch_size) ||
      options.drop_last_.value_or(dealing.drop_last) != dealing.drop_last ||
      options.seed_.value_or(dealing.seed) != dealing.seed) {
    fail(kLoader, "the options' batch_size, drop_last or seed is not the sampler's");
  }
  if (options.workers_ > kMostWorkers)
    fail(kLoader, static_cast<int64_t>(options.workers_), " workers are not from 0 to ", kMostWorkers);
  if (options.workers_ > 0 && options.max_jobs_ == 0U)
    fail(kLoader, "with max_jobs 0, the workers could fetch nothing");
  if (options.workers_ > 1 && !is_copied)
    fail(kLoader, "each of ", options.workers_, " workers needs a copy of the data set, which cannot be copied");
  if (options.device_) options_.device_ = resolved(*options.device_);
  for (size_t worker = 1; worker < options.workers_; ++worker) fetches_.push_back(fetch);
  fetches_.push_back(std::move(fetch));
}

Loader::~Loader() = default;

void Loader::move_to(const char* op, int64_t epoch, int64_t step) {
  if (epoch < 0 || epoch == INT64_MAX || step < 0 || step > steps_per_epoch())
    fail(op, "there is no place after ", step, " batches of epoch ", epoch);
  running_.reset();
  epoch_ = epoch;
  step_ = step;
  ++loop_;
}

uint64_t Loader::start_loop() {
  tell_side_effect(kLoader);
  if (running_ != nullptr) move_to(kLoader, epoch_ + 1, 0);
  running_ = std::make_unique<Epoch>(*this);
  return loop_;
}

std::shared_ptr<void> Loader::next(uint64_t loop) {
  tell_side_effect(kLoader);
  if (loop != loop_) fail(kLoader, "another loop, set_epoch or a load has ended this loop");
  if (step_ == steps_per_epoch()) {
    move_to(kLoader, epoch_ + 1, 0);
    return nullptr;
  }
  std::shared_ptr<void> batch = running_->take(step_).batch;
  ++step_;
  return batch;
}

StateDict Loader::state_dict() const {
  return {{"seed", full({}, static_cast<int64_t>(dealing_.seed))},
          {"epoch", full({}, epoch_)},
          {"step", full({}, step_)},
          {"layout", layout_of(dealing_)}};
}

void Loader::load_state_dict(const StateDict& state) {
  constexpr const char* kName = "load_state_dict";
  const StateDict own = state_dict();
  for (const auto& [name, like] : own) {
    const Tensor found = state.contains(name) ? state.at(name) : Tensor();
    if (state.size() != own.size() || !found.defined() || found.dtype() != kInt64 || found.sizes() != like.sizes())
      fail(kName, "the state is not that of a data loader");
  }
  const auto number = [&](const char* name) { return state.at(name).item<int64_t>(); };
  if (number("step") != 0 && !equal(state.at("layout").cpu(), own.at("layout"))) {
    fail(kName, "the state is from within an epoch of ", describe_layout(state.at("layout")), ", and this loader has ",
         describe_layout(own.at("layout")));
  }
  move_to(kName, number("epoch"), number("step"));
  dealing_.seed = static_cast<uint64_t>(number("seed"));
}

}  // namespace spool::detail
