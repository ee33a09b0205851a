// The collectives, as ops round a transport's calls: so they take any dtype, layout and size, and can be captured.
#include <spool/core/grad_mode.h>
#include <spool/core/held.h>
#include <spool/core/observer.h>
#include <spool/core/op.h>
#include <spool/distributed/ranks.h>
#include <spool/ops/ops.h>

#include <iostream>

namespace spool::distributed {

using namespace detail;

namespace {

using SharedRanks = std::shared_ptr<Ranks>;

/// NCCL pairs calls by their order, and a call from a hook has its place among the buckets.
void agree(const SharedRanks& ranks, const char* op, const std::string& call, Device device = kCPU) {
  tell_side_effect(op);
  const int buckets = device.is_cpu() ? 0 : ranks->gpu_buckets_sent;
  ranks->agree(op, buckets == 0 ? call : concat(call, ", after ", buckets, " buckets of gradients"));
}

/// Calls `run(transport, output, input)`.
template <class Exchange>
void exchange(const SharedRanks& ranks, const char* op, const Tensor& output, const Tensor& input, Exchange run) {
  settle(*view_of(output), true);
  settle(*view_of(input), false);
  run(ranks->transport(op, output.device()), *view_of(output), *view_of(input));
}

/// Calls `visit` with dense vectors of at most `most` elements that cover `values`, and keeps what it writes to them.
void update_in_pieces(const Tensor& values, int64_t most, const std::function<void(const Tensor&)>& visit) {
  if (values.numel() == 0) return;
  const Tensor dense = contiguous(values.detach());
  for (const Tensor& piece : split(flatten(dense), most)) visit(piece);
  if (!values.is_contiguous()) values.detach().copy_(dense);
  values.impl().storage->mark_written();
}

const char* name_of(ReduceOp op) {
  constexpr std::array kNames{"Sum", "Mean", "Product", "Min", "Max"};
  if (static_cast<size_t>(op) >= kNames.size()) fail("all_reduce", static_cast<int>(op), " is not a ReduceOp");
  return kNames[static_cast<size_t>(op)];
}

void reduce_piece(const SharedRanks& ranks, const Tensor& piece, ReduceOp op) {
  const auto reduced = [&](const Tensor& own, ReduceOp how) {
    exchange(ranks, "all_reduce", own, own, [how](Transport& transport, const View& values, const View& /*same*/) {
      transport.all_reduce(values, how);
    });
    return own;
  };
  // MPI has no 16-bit floats, NCCL has no bools, and some of Open MPI's vector loops saturate a sum of bytes.
  const bool is_small_integer = piece.dtype() == kBool || piece.dtype() == kUInt8;
  Tensor wide = is_small_integer ? to(piece, kInt32) : widened(piece);
  if (piece.is_complex()) wide = view_as_real(wide);

  if ((op == ReduceOp::Min || op == ReduceOp::Max) && !is_integral(wide.dtype())) {
    const Tensor nans = reduced(to(isnan(wide), kInt32), ReduceOp::Max);  // neither library says what NaN does
    wide.copy_(where(nans > 0, std::numeric_limits<double>::quiet_NaN(), reduced(wide, op)));
  } else {
    reduced(wide, op == ReduceOp::Mean ? ReduceOp::Sum : op);
  }
  if (op == ReduceOp::Mean) wide.div_(ranks->size);
  if (is_small_integer || is_half(piece.dtype())) piece.copy_(wide);
}

}  // namespace

World::World(const WorldOptions& options) : ranks_(Ranks::join(options)) {}

int World::rank() const { return Ranks::of(*this)->rank; }
int World::size() const { return Ranks::of(*this)->size; }
int World::local_rank() const { return Ranks::of(*this)->local_rank; }
int World::local_size() const { return Ranks::of(*this)->local_size; }
Device World::device() const { return Ranks::of(*this)->device; }

std::ostream& World::log() const {
  thread_local std::ostream nowhere(nullptr);
  return is_root() ? std::cout : nowhere;
}

void World::barrier() const { agree(Ranks::of(*this), "barrier", "barrier"); }

Tensor World::all_reduce(const Tensor& values, ReduceOp op) const {
  constexpr const char* kName = "all_reduce";
  const OpScope scope(kName);
  const SharedRanks& ranks = Ranks::of(*this);
  check_writable(kName, values, {}, "World::average, or a clone of detach()");
  const bool is_sum = op == ReduceOp::Sum || op == ReduceOp::Mean;
  if ((values.is_complex() && !is_sum) || (is_integral(values.dtype()) && op == ReduceOp::Mean))
    fail(kName, "there is no ", name_of(op), " of ", values.dtype());
  agree(ranks, kName, concat(kName, " (", name_of(op), ") of ", kind_of(values)), values.device());
  if (ranks->is_alone()) return values;
  update_in_pieces(values, kPieceBytes / std::max<int64_t>(element_size(values.dtype()), 4),
                   [&](const Tensor& piece) { reduce_piece(ranks, piece, op); });
  return values;
}

Tensor World::broadcast(const Tensor& values, int root) const {
  constexpr const char* kName = "broadcast";
  const OpScope scope(kName);
  const SharedRanks& ranks = Ranks::of(*this);
  check_writable(kName, values, {}, "a NoGradGuard");
  if (root < 0 || root >= ranks->size) fail(kName, "there is no rank ", root, " in a world of ", ranks->size);
  agree(ranks, kName, concat(kName, " from rank ", root, " of ", kind_of(values)), values.device());
  if (ranks->is_alone()) return values;
  update_in_pieces(values, kPieceBytes / element_size(values.dtype()), [&](const Tensor& piece) {
    exchange(ranks, kName, piece, piece,
             [root](Transport& transport, const View& own, const View& /*same*/) { transport.broadcast(own, root); });
  });
  return values;
}

Tensor World::all_gather(const Tensor& values) const {
  constexpr const char* kName = "all_gather";
  const OpScope scope(kName);
  const SharedRanks& ranks = Ranks::of(*this);
  if (values.requires_grad() && GradMode::is_enabled())
    fail(kName, "no gradient passes between ranks, and this ", kind_of(values), " needs one; detach() it");
  const Tensor own = unsqueeze(values.detach(), 0);
  agree(ranks, kName, concat(kName, " of ", kind_of(values)), values.device());
  if (ranks->is_alone()) return clone(own);

  Shape shape = own.sizes();
  shape[0] = ranks->size;
  Tensor all = empty(shape, own.options());
  if (own.numel() == 0) return all;
  const Tensor rows = reshape(all, {ranks->size, -1});
  const int64_t most = std::max<int64_t>(kPieceBytes / element_size(own.dtype()) / ranks->size, 1);
  int64_t start = 0;
  for (const Tensor& piece : split(flatten(contiguous(own)), most)) {
    const Tensor place = narrow(rows, 1, std::exchange(start, start + piece.numel()), piece.numel());
    const Tensor dense = place.is_contiguous() ? place : empty(place.sizes(), place.options());
    exchange(ranks, kName, dense, piece, std::mem_fn(&Transport::all_gather));
    if (!place.is_contiguous()) place.copy_(dense);
  }
  return all;
}

Tensor World::average(const Tensor& mean, const Samples& samples) const {
  constexpr const char* kName = "average";
  const OpScope scope(kName);
  const NoGradGuard off_the_tape;
  if (is_integral(mean.dtype())) fail(kName, "the mean has dtype ", mean.dtype());
  const Tensor own_count = count_of(kName, samples);
  check_count(kName, own_count.item<double>());
  const Tensor count = to(own_count, mean.device());
  // The mean of no samples is NaN, and must count for nothing.
  const Tensor total = where(count > 0, to(mean, promote_types(mean.dtype(), kFloat64)) * count, 0);
  agree(Ranks::of(*this), kName, concat(kName, " of ", kind_of(mean)));
  const Tensor sums = all_reduce(cat({flatten(total), reshape(to(count, total.dtype()), {1})}));
  return to(reshape(narrow(sums, 0, 0, mean.numel()) / sums[-1], mean.sizes()), mean.dtype());
}

}  // namespace spool::distributed
