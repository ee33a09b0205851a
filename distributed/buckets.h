// Gradients travel in flat buckets, in an order that all ranks know.
#pragma once

#include <spool/distributed/ranks.h>

namespace spool::detail {

class Buckets {
 public:
  /// For those of the parameters that are `active`.
  Buckets(std::shared_ptr<Ranks> ranks, const Tensors& parameters, const std::vector<bool>& active, int64_t bytes);

  void begin_step();
  /// Takes the parameter's gradient from it, or zeros if it has none, and sends the buckets whose turn that makes it.
  void add(size_t parameter);
  /// Waits for the sums, and gives each parameter the mean as its gradient.
  void finish_step();

 private:
  struct Bucket {
    Tensor terms, sums;  // one tensor on a GPU
    int members = 0, missing = 0;
  };
  struct Place {
    Tensor parameter;  // undefined if it is not active
    size_t bucket = 0;
    int64_t start = 0;
  };

  static Tensor part_of(const Tensor& flat, const Place& place);
  void send(const Bucket& bucket) const;

  std::shared_ptr<Ranks> ranks_;
  std::vector<Bucket> buckets_;
  std::vector<Place> places_;
  size_t sent_ = 0;
};

}  // namespace spool::detail
