#include <spool/autograd/plan/held.h>
#include <spool/core/observer.h>

#include <bit>

namespace spool::detail {

using namespace plan;

namespace {

constexpr size_t kMostPlans = 64;
constexpr size_t kMostWords = 1 << 17;
constexpr int64_t kMostAbandonedBytes = 1 << 26;
/// To hold a kernel costs about a twentieth of the time that this many elements take.
constexpr int64_t kElementsPerCredit = 4096;

/// The place of a thread that is holding kernels. Others reach those through it.
struct alignas(64) Seat {
  std::mutex mutex;
  HeldKernels* held = nullptr;
};
constinit std::array<Seat, 8> seats;

constinit thread_local bool is_running_held = false;

/// Calls `visit(held, lock)` for the seats that have their bits set.
template <class Visit>
void for_each_holder(unsigned bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) {
    Seat& seat = seats[std::countr_zero(bits)];
    std::unique_lock lock(seat.mutex);
    if (seat.held != nullptr) visit(*seat.held, lock);
  }
}

template <class Visit>
void for_each_operand(const KernelCall& call, const Visit& visit) {
  for (const View* view : call.inputs) visit(*view, false);
  for (const View* view : call.outputs) {
    if (view != nullptr) visit(*view, true);
  }
}

/// The head of a kernel's words.
struct Header {
  const char* op;
  Kernel kernel;
  Word<KernelId> id;
  Word<Dtype> dtype;
  size_t outputs, inputs;
  Attributes attributes;
};
using HeaderWords = std::array<int64_t, sizeof(Header) / sizeof(int64_t)>;

}  // namespace

bool HeldKernels::wants(KernelId id, const KernelCall& call) {
  int64_t elements = 0;
  bool is_entangled = false;
  bool is_private = true;
  for_each_operand(call, [&](const View& view, bool /*is_written*/) {
    elements = std::max(elements, view.numel);
    is_private = is_private && view.storage != nullptr && !view.storage->is_exposed();
    is_entangled = is_entangled || (is_private && seat_ >= 0 && (view.storage->holders() >> seat_ & 1) != 0);
  });
  const bool is_on_gpu = !call.output().device.is_cpu();
  const bool is_large = is_on_gpu || elements >= least_held_elements.load(std::memory_order_relaxed);
  if (!is_private || !(is_large || (is_entangled && credit_ > 0))) return false;
  // On the CPU a bad index throws, and that must happen in its own op. A tool that watches kernels may be timing them.
  if (!is_on_gpu && (id == KernelId::kGather || id == KernelId::kScatterAdd)) return false;
  if (Observer::any() && !tracing.is_active) return false;
  credit_ += is_large ? std::max<int64_t>(elements / kElementsPerCredit, 1) : -1;
  return seat_ >= 0 || take_seat();
}

bool HeldKernels::take_seat() {
  for (uint8_t taken = all_holders; taken != UINT8_MAX;) {
    const int free = std::countr_one(taken);
    if (!all_holders.compare_exchange_weak(taken, taken | 1U << free)) continue;
    const std::lock_guard lock(seats[free].mutex);
    seats[seat_ = free].held = this;
    return true;
  }
  return false;
}

void HeldKernels::hold(KernelId id, Dtype dtype, Kernel kernel, const KernelCall& call) {
  std::unique_lock lock(seats[seat_].mutex);
  const Device device = call.output().device;
  if (!device.is_cpu() && std::ranges::find(streams_, device, &cuda::Stream::device) == streams_.end())
    streams_.push_back(cuda::current_stream(device));
  if (is_random(id)) draws_.push_back(call.attributes);
  const auto header =
      std::bit_cast<HeaderWords>(Header{blamed_op(call.op), kernel, id, dtype, call.outputs.size(), call.inputs.size(),
                                        is_random(id) ? Attributes() : call.attributes});
  words_.insert(words_.end(), header.begin(), header.end());
  for (const View* view : call.inputs) add_operand(view, false, false);
  for (const View* view : call.outputs) add_operand(view, true, !reads_outputs(id));
  if (words_.size() > kMostWords || abandoned_bytes_ > kMostAbandonedBytes) run(lock);
}

void HeldKernels::add_operand(const View* view, bool is_written, bool overwrites) {
  if (view == nullptr) return words_.push_back(-1);
  const auto [found, is_new] = indices_.try_emplace(view->storage, memories_.size());
  if (is_new) {
    const int64_t bytes = view->numel * element_size(view->dtype);
    const bool is_all_new = overwrites && view->contiguous && std::cmp_equal(bytes, view->storage->bytes());
    memories_.push_back({view->storage, view->data, view->device, is_all_new ? bytes : 0});
    view->storage->add_holder(1U << seat_);
  }
  Memory& memory = memories_[found->second];
  memory.is_written = memory.is_written || is_written;
  words_.insert(words_.end(),
                {found->second, view->data - memory.origin, static_cast<int64_t>(view->dtype), view->sizes.rank()});
  for (int64_t axis = 0; axis < view->sizes.rank(); ++axis)
    words_.insert(words_.end(), {view->sizes[axis], view->strides[axis]});
}

bool HeldKernels::conflicts(const Storage& storage, bool will_write) const {
  const auto found = indices_.find(&storage);
  return found != indices_.end() && (will_write || memories_[found->second].is_written);
}

Plan HeldKernels::make_plan() const {
  Plan plan;
  for (const Memory& memory : memories_) {
    const Buffer::Kind kind = memory.storage == nullptr ? Buffer::kTemporary : Buffer::kResult;
    plan.add({memory.bytes == 0 ? Buffer::kOuter : kind, memory.device, memory.bytes});
  }
  const int64_t* word = words_.data();
  const auto read_operand = [&](Operand& operand) {
    if ((operand.buffer = static_cast<int>(*word++)) < 0) return;
    operand.offset = *word++;
    operand.view.dtype = static_cast<Dtype>(*word++);
    operand.view.device = memories_[operand.buffer].device;
    for (int64_t rank = *word++; rank > 0; --rank) {
      operand.view.sizes.push_back(*word++);
      operand.view.strides.push_back(*word++);
    }
    operand.view.refresh();
  };
  for (int draws = 0; word != words_.data() + words_.size() - 2 * memories_.size();) {
    HeaderWords head;
    for (int64_t& each : head) each = *word++;
    const auto [op, kernel, id, dtype, outputs, inputs, attributes] = std::bit_cast<Header>(head);
    Step& step = plan.steps.emplace_back(Step{op, id, dtype, kernel, nullptr, attributes, {}, outputs});
    if (is_random(id)) step.draw = draws++;
    step.operands.resize(outputs + inputs);
    std::ranges::for_each(std::span(step.operands).last(inputs), read_operand);
    std::ranges::for_each(std::span(step.operands).first(outputs), read_operand);
  }
  plan.recorded_steps = std::ssize(plan.steps);
  plan::finish(plan);
  return plan;
}

Plan& HeldKernels::find_plan() {
  for (const Memory& memory : memories_) {
    words_.push_back(memory.storage == nullptr ? -memory.bytes : memory.bytes);
    words_.push_back(memory.device.is_cpu() ? -1 : memory.device.index());
  }
  const auto found = std::ranges::find_if(
      plans_, [&](const Known& known) { return known.words == words_ && known.plan.threads == get_num_threads(); });
  ++(found != plans_.end() ? counts_.replayed : counts_.planned);
  found != plans_.end() ? plans_.splice(plans_.begin(), plans_, found) : plans_.push_front({words_, make_plan()});
  if (plans_.size() > kMostPlans) plans_.pop_back();
  return plans_.front().plan;
}

void HeldKernels::run(std::unique_lock<std::mutex>& lock) noexcept {
  try {
    const std::lock_guard own_plans(plans_mutex_);
    const ScopedValue running(is_running_held, true);
    const ScopedValue plain(own_held_kernels, nullptr);
    const auto unseen = Observer::mute();
    std::list<cuda::StreamGuard> on_streams;  // this may be another thread
    for (const cuda::Stream& stream : streams_) on_streams.emplace_back(stream);
    if (!words_.empty()) {
      Plan& plan = find_plan();
      for (size_t k = 0; k < memories_.size(); ++k) plan.buffers[k].data = memories_[k].origin;
      Runner(plan).run(draws_);
    }
  } catch (...) {
    error_ = std::current_exception();
  }
  std::vector<Storage*> abandoned;
  for (const Memory& memory : memories_) {
    if (memory.is_abandoned) abandoned.push_back(memory.storage);
    if (memory.storage != nullptr) memory.storage->remove_holder(1U << seat_);
  }
  words_.clear();
  draws_.clear();
  memories_.clear();
  indices_.clear();
  streams_.clear();
  abandoned_bytes_ = 0;
  lock.unlock();  // first, since another thread's kernels may hold them too
  for (Storage* storage : abandoned) destroy(storage);
}

HeldKernels::Counts HeldKernels::finish() {
  credit_ = 0;
  if (seat_ < 0) return {};
  std::unique_lock lock(seats[seat_].mutex);
  run(lock);
  lock.lock();
  seats[seat_].held = nullptr;
  all_holders &= static_cast<uint8_t>(~(1U << std::exchange(seat_, -1)));
  const Counts counts = std::exchange(counts_, {});
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  return counts;
}

std::unique_ptr<Plan> HeldKernels::last_plan() const {
  const std::lock_guard lock(plans_mutex_);
  return plans_.empty() ? nullptr : std::make_unique<Plan>(plans_.front().plan);
}

void hold_or_run(KernelId id, Dtype dtype, Kernel kernel, const KernelCall& call) {
  HeldKernels* own = own_held_kernels;
  const bool is_held = own != nullptr && own->wants(id, call);
  const unsigned others = is_held ? ~(1U << own->seat_) : ~0U;
  for_each_operand(call, [&](const View& view, bool is_written) {
    if (view.storage == nullptr) return;
    for_each_holder(view.storage->holders() & others, [&](HeldKernels& held, std::unique_lock<std::mutex>& lock) {
      if (held.conflicts(*view.storage, is_written)) held.run(lock);
    });
  });
  is_held ? own->hold(id, dtype, kernel, call) : kernel(call);
}

void run_held(const Storage& storage, bool will_write) {
  for_each_holder(storage.holders(), [&](HeldKernels& held, std::unique_lock<std::mutex>& lock) {
    if (held.conflicts(storage, will_write)) held.run(lock);
  });
  // The elements that the host is about to read may never have been written.
  if (HeldKernels* own = own_held_kernels; own != nullptr && own->seat_ >= 0) {
    const std::lock_guard lock(seats[own->seat_].mutex);
    if (own->error_) std::rethrow_exception(own->error_);
  }
}

void run_all_held(bool of_every_thread) noexcept {
  if (is_running_held) return;
  const HeldKernels* own = own_held_kernels;
  const unsigned own_bit = own != nullptr && own->seat_ >= 0 ? 1U << own->seat_ : 0;
  for_each_holder(of_every_thread ? all_holders.load() : own_bit,
                  [](HeldKernels& held, std::unique_lock<std::mutex>& lock) { held.run(lock); });
}

bool is_kept_for_held(Storage& storage) noexcept {
  for (unsigned bits = storage.holders(); bits != 0; bits &= bits - 1) {
    Seat& seat = seats[std::countr_zero(bits)];
    const std::lock_guard lock(seat.mutex);
    if (seat.held == nullptr || !seat.held->indices_.contains(&storage)) continue;
    HeldKernels& held = *seat.held;
    HeldKernels::Memory& memory = held.memories_[held.indices_[&storage]];
    if (memory.bytes == 0) {
      held.abandoned_bytes_ += static_cast<int64_t>(storage.bytes());
      return memory.is_abandoned = true;
    }
    memory.storage = nullptr;
    held.indices_.erase(&storage);
    storage.remove_holder(1U << held.seat_);
  }
  return false;
}

}  // namespace spool::detail
