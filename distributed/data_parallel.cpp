// Before each backward pass the ranks add up their samples, and the parameters that they will have gradients for.
// A rank then weighs its loss by its share of the samples, so the plain mean of the ranks' gradients is the right one.
#include <spool/autograd/tape/sweep.h>
#include <spool/core/grad_mode.h>
#include <spool/core/log.h>
#include <spool/core/observer.h>
#include <spool/distributed/buckets.h>
#include <spool/distributed/data_parallel.h>
#include <spool/ops/ops.h>

#include <set>
#include <unordered_map>
#include <unordered_set>

namespace spool {
namespace detail {

class Replica {
 public:
  Replica(const distributed::World& world, const NamedTensors& parameters, NamedTensors shared, int64_t bucket_bytes)
      : ranks_(Ranks::of(world)), bucket_bytes_(bucket_bytes) {
    constexpr const char* kName = "DataParallel";
    const OpScope scope(kName);
    if (bucket_bytes < 1) fail(kName, "bucket_bytes is ", bucket_bytes);
    std::unordered_set<const TensorImpl*> seen;
    for (const auto& [name, parameter] : parameters) {
      if (!parameter.is_leaf()) fail(kName, "parameter ", name, " is the result of an op, not a leaf");
      if (!seen.insert(&parameter.impl()).second) fail(kName, "parameter ", name, " is in the list twice");
      parameters_.push_back(parameter);
    }
    shared.insert(shared.begin(), parameters.begin(), parameters.end());
    for (const auto& [name, values] : shared) {
      ranks_->agree(kName, concat("the model's tensor '", name, "', ", kind_of(values)));
      model_hash_ = model_hash_ * 31 + std::hash<std::string>()(name);
    }
    ranks_->agree(kName, concat("the end of the model, with buckets of ", bucket_bytes, " bytes"));
    for (const auto& [name, values] : shared) world.broadcast(values.detach());
    number_ = ++ranks_->models_made;
    ranks_->models.push_back(&parameters_);
  }

  ~Replica() {
    std::erase(ranks_->models, &parameters_);
    const auto has_gradient = [](const Tensor& parameter) { return parameter.grad().defined(); };
    if (ranks_->size > 1 && !buckets_ && std::uncaught_exceptions() == 0 &&
        std::any_of(parameters_.begin(), parameters_.end(), has_gradient)) {
      write_log(LogLevel::kWarn, "DataParallel: the gradients were never averaged; ",
                "call its backward(loss) in place of loss.backward()");
    }
  }
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;

  void run(const char* op, const Tensor& loss, const distributed::Samples& samples, bool retain_graph, bool sends) try {
    const OpScope scope(op);
    const NoGradGuard off_the_tape;
    sends = sends && ranks_->size > 1;
    std::optional<BackwardPass> pass;
    const Tensors outputs{loss};
    tell_side_effect(op);
    const auto count = count_of(op, samples).item<double>();
    if (count != 0) {
      checked_seeds(op, outputs, {});
      pass.emplace(outputs);
    }
    std::unordered_map<const Leaf*, size_t> indices;  // anew each time, since `to` gives a parameter another Leaf
    for (size_t k = 0; k < parameters_.size(); ++k) indices[parameters_[k].impl().leaf.get()] = k;
    std::vector<bool> reached(parameters_.size());
    std::vector<std::weak_ptr<Leaf>> strangers;
    for (const Sweep::WantedLeaf& each : pass ? pass->leaves() : std::span<const Sweep::WantedLeaf>()) {
      const auto found = indices.find(each.leaf.get());
      found != indices.end() ? void(reached[found->second] = true) : strangers.push_back(each.leaf);
    }
    if (sends) warn_of_lasting(std::move(strangers));

    const uint64_t layout = layout_hash();
    std::vector<double> votes = sends ? own_votes(reached) : std::vector<double>();
    const double weight = vote(op, layout, count, votes);
    ranks_->is_mid_step = sends;
    const Tensors seeds{pass ? full_like(loss, weight) : Tensor()};
    if (!sends) return pass ? pass->run(seeds, retain_graph) : void();

    std::vector<bool> active(parameters_.size());
    for (size_t k = 0; k < active.size(); ++k) active[k] = votes[k] > 0;
    if (!buckets_ || active != active_ || layout != layout_) {
      buckets_.emplace(ranks_, parameters_, active, bucket_bytes_);
      std::tie(active_, layout_) = std::pair(active, layout);
    }
    buckets_->begin_step();
    for (size_t k = 0; k < active.size(); ++k) {
      if (active[k] && !reached[k]) buckets_->add(k);
    }
    const auto on_complete = [&](const Leaf& leaf) {
      if (const auto found = indices.find(&leaf); found != indices.end()) buckets_->add(found->second);
    };
    if (pass) pass->run(seeds, retain_graph, on_complete);
    buckets_->finish_step();
  } catch (const std::exception& error) {
    if (ranks_->is_mid_step && ranks_->step_error.empty()) ranks_->step_error = concat("'", error.what(), "'");
    throw;
  }

 private:
  /// A leaf that gets a gradient step after step, and that no DataParallel has, is likely a forgotten parameter.
  void warn_of_lasting(std::vector<std::weak_ptr<Leaf>> strangers) {
    const std::set<std::weak_ptr<Leaf>, std::owner_less<>> now(strangers.begin(), strangers.end());
    std::unordered_set<const Leaf*> known;
    for (const Tensors* model : now.empty() ? std::vector<const Tensors*>() : ranks_->models) {
      for (const Tensor& parameter : *model) known.insert(parameter.impl().leaf.get());
    }
    for (const std::weak_ptr<Leaf>& earlier : std::exchange(strangers_, std::move(strangers))) {
      const std::shared_ptr<Leaf> leaf = earlier.lock();
      if (has_warned_ || leaf == nullptr || leaf->is_result || !now.contains(earlier) || known.contains(leaf.get()))
        continue;
      has_warned_ = true;
      write_log(LogLevel::kWarn, "DataParallel: a leaf of ", kind_of(leaf->alias),
                " is not among the parameters, so its gradient is not averaged");
    }
  }

  /// Of all that may change after the constructor's check.
  uint64_t layout_hash() {
    uint64_t hash = model_hash_;
    for (const Tensor& parameter : parameters_) {
      const int kind = static_cast<int>(parameter.dtype()) * 4 + (parameter.is_cpu() ? 2 : 0);
      hash = (hash * 1000003 + parameter.numel()) * 1000003 + kind + (parameter.requires_grad() ? 1 : 0);
    }
    return hash;
  }

  std::vector<double> own_votes(const std::vector<bool>& reached) const {
    std::vector<double> own(parameters_.size());
    for (size_t k = 0; k < own.size(); ++k) {
      if (!parameters_[k].requires_grad()) continue;
      own[k] = reached[k] || parameters_[k].grad().defined() ? 1 : 0;
    }
    return own;
  }

  /// Sums `votes` over the ranks. Returns this rank's samples, over the mean of all ranks'.
  double vote(const char* op, uint64_t layout, double samples, std::vector<double>& votes) const {
    const auto is_trained = [](const Tensor& parameter) { return parameter.requires_grad(); };
    const std::string call =
        concat(op, " of model ", number_, ", which trains ", std::ranges::count_if(parameters_, is_trained),
               " tensors, with the names and types ", std::hex, layout);
    check_count(op, samples);
    ranks_->agree(op, call);
    votes.push_back(samples);
    const View all{reinterpret_cast<std::byte*>(votes.data()), std::ssize(votes), kFloat64};
    if (ranks_->size > 1) ranks_->transport(op, kCPU).all_reduce(all, ReduceOp::Sum);
    return samples > 0 ? samples * ranks_->size / votes.back() : 0;
  }

  std::shared_ptr<Ranks> ranks_;
  int64_t bucket_bytes_;
  Tensors parameters_;
  uint64_t model_hash_ = 0;
  int number_ = 0;
  std::vector<std::weak_ptr<Leaf>> strangers_;  // of the last step
  bool has_warned_ = false;

  std::optional<Buckets> buckets_;  // made for these two
  std::vector<bool> active_;
  uint64_t layout_ = 0;
};

}  // namespace detail

namespace distributed {

using namespace detail;

namespace {

NamedTensors numbered(const Tensors& parameters) {
  NamedTensors named;
  for (const Tensor& parameter : parameters) named.emplace_back(std::to_string(named.size()), parameter);
  return named;
}

Replica& existing(const std::shared_ptr<Replica>& replica) {
  if (replica == nullptr) fail("DataParallel", "it was moved from");
  return *replica;
}

}  // namespace

DataParallel::DataParallel(const World& world, const Tensors& parameters, const DataParallelOptions& options)
    : DataParallel(world, numbered(parameters), {}, options) {}

DataParallel::DataParallel(const World& world, const NamedTensors& parameters, const NamedTensors& buffers,
                           const DataParallelOptions& options)
    : replica_(std::make_shared<Replica>(world, parameters, buffers, options.bucket_bytes)) {}

void DataParallel::backward(const Tensor& loss, const Samples& samples, bool retain_graph) const {
  existing(replica_).run("backward", loss, samples, retain_graph, true);
}

void DataParallel::accumulate(const Tensor& loss, const Samples& samples, bool retain_graph) const {
  existing(replica_).run("accumulate", loss, samples, retain_graph, false);
}

}  // namespace distributed
}  // namespace spool
