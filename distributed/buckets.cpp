#include <spool/core/grad_mode.h>
#include <spool/core/held.h>
#include <spool/core/op.h>
#include <spool/distributed/buckets.h>
#include <spool/ops/ops.h>

#include <map>

namespace spool::detail {
namespace {

constexpr const char* kName = "backward";

Tensors pieces_of(const Tensor& flat) {
  const Tensor reals = flat.is_complex() ? flatten(view_as_real(flat)) : flat;
  return reals.numel() > 0 ? split(reals, kPieceBytes / element_size(reals.dtype())) : Tensors();
}

}  // namespace

// Backward reaches the last parameters first, as a rule. A bucket is sent in the order in which it was filled up.
Buckets::Buckets(std::shared_ptr<Ranks> ranks, const Tensors& parameters, const std::vector<bool>& active,
                 int64_t bytes)
    : ranks_(std::move(ranks)), places_(parameters.size()) {
  struct Open {
    std::vector<size_t> members;
    int64_t elements = 0;
  };
  const auto close = [&](Open& open, Dtype dtype) {
    if (open.members.empty()) return;
    const Tensor terms = empty({open.elements}, TensorOptions(dtype).device(parameters[open.members[0]].device()));
    for (const size_t member : open.members) places_[member].bucket = buckets_.size();
    buckets_.push_back({terms, terms.is_cpu() ? empty_like(terms) : terms, static_cast<int>(open.members.size())});
    open = {};
  };
  std::map<std::pair<Dtype, bool>, Open> kinds;
  for (size_t k = parameters.size(); k-- > 0;) {
    if (!active[k]) continue;
    const Dtype dtype = compute_dtype(parameters[k].dtype());
    Open& open = kinds[{dtype, parameters[k].is_cpu()}];
    places_[k] = {parameters[k], 0, open.elements};
    open.members.push_back(k);
    open.elements += parameters[k].numel();
    if (open.elements * element_size(dtype) >= bytes) close(open, dtype);
  }
  for (auto& [kind, open] : kinds) close(open, kind.first);
}

Tensor Buckets::part_of(const Tensor& flat, const Place& place) {
  return reshape(narrow(flat, 0, place.start, place.parameter.numel()), place.parameter.sizes());
}

void Buckets::begin_step() {
  for (Bucket& bucket : buckets_) bucket.missing = bucket.members;
  sent_ = 0;
}

void Buckets::add(size_t parameter) {
  const NoGradGuard off_the_tape;
  const Place& place = places_[parameter];
  Bucket& bucket = buckets_[place.bucket];
  const Tensor gradient = std::exchange(place.parameter.mutable_grad(), Tensor());
  gradient.defined() ? part_of(bucket.terms, place).copy_(gradient) : part_of(bucket.terms, place).zero_();
  --bucket.missing;
  while (sent_ < buckets_.size() && buckets_[sent_].missing == 0) send(buckets_[sent_++]);
}

void Buckets::send(const Bucket& bucket) const {
  settle(*view_of(bucket.terms), false);
  settle(*view_of(bucket.sums), true);
  ranks_->gpu_buckets_sent += bucket.terms.is_cpu() ? 0 : 1;
  const Tensors from = pieces_of(bucket.terms);
  const Tensors to = pieces_of(bucket.sums);
  for (size_t k = 0; k < from.size(); ++k) ranks_->transport(kName, bucket.terms.device()).start_sum(to[k], from[k]);
}

void Buckets::finish_step() {
  const NoGradGuard off_the_tape;
  for (const Bucket& bucket : buckets_) ranks_->transport(kName, bucket.sums.device()).finish_sums();
  ranks_->is_mid_step = false;
  ranks_->gpu_buckets_sent = 0;
  for (const Place& place : places_) {
    if (!place.parameter.defined()) continue;
    place.parameter.mutable_grad() =
        to(part_of(buckets_[place.bucket].sums, place) / ranks_->size, place.parameter.dtype());
  }
}

}  // namespace spool::detail
