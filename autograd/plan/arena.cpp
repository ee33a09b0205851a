// Gives each temporary a place that no other has while it is in use.
#include <spool/autograd/plan/plan.h>

#include <map>

namespace spool::detail::plan {
namespace {

constexpr int64_t kSmallBytes = 16384;

struct Life {
  int buffer;
  int64_t bytes;
  int64_t first, last;
  int64_t place = 0;
};

/// Lives in order of their start.
class Lives {
 public:
  explicit Lives(size_t buffers) : positions_(buffers, -1) {}

  void note(int buffer, int64_t bytes, int64_t time) {
    if (positions_[buffer] < 0) {
      positions_[buffer] = static_cast<int>(all_.size());
      all_.push_back({buffer, bytes, time, time});
    }
    all_[positions_[buffer]].last = time;
  }

  std::vector<Life> take() {
    for (const Life& life : all_) positions_[life.buffer] = -1;
    return std::exchange(all_, {});
  }

 private:
  std::vector<int> positions_;
  std::vector<Life> all_;
};

/// The lowest place at which `life` meets none of `placed`, which are in the order of their places.
int64_t lowest_gap(const std::vector<Life>& placed, const Life& life) {
  int64_t place = 0;
  for (const Life& other : placed) {
    if (other.first > life.last || other.last < life.first) continue;
    if (place + life.bytes <= other.place) break;
    place = std::max(place, other.place + other.bytes);
  }
  return place;
}

/// Memory that is free until some time: a result, or the arena itself.
struct Room {
  int home;
  int64_t bytes, until;
  std::vector<Life> placed{};
};

/// Large buffers go first, each as low as it fits (Pisarchyk and Lee, 2020). That takes quadratic time, so small ones
/// reuse the place of one of their own size. Returns the size of the arena.
int64_t pack(Plan& plan, std::vector<Life> lives, std::vector<Room> rooms) {
  const auto small =
      std::stable_partition(lives.begin(), lives.end(), [](const Life& life) { return life.bytes > kSmallBytes; });
  std::stable_sort(lives.begin(), small, [](const Life& a, const Life& b) { return a.bytes > b.bytes; });
  rooms.push_back({Buffer::kInArena, INT64_MAX, INT64_MAX});
  int64_t size = 0;
  for (Life& life : std::span(lives.begin(), small)) {
    for (Room& room : rooms) {
      if (life.last >= room.until || life.bytes > room.bytes) continue;
      life.place = lowest_gap(room.placed, life);
      if (life.place + life.bytes > room.bytes) continue;
      const auto is_lower = [](const Life& a, const Life& b) { return a.place < b.place; };
      room.placed.insert(std::upper_bound(room.placed.begin(), room.placed.end(), life, is_lower), life);
      std::tie(plan.buffers[life.buffer].home, plan.buffers[life.buffer].place) = std::pair(room.home, life.place);
      if (room.home == Buffer::kInArena) size = std::max(size, life.place + life.bytes);
      break;
    }
  }
  std::map<std::pair<int64_t, int64_t>, std::vector<int64_t>> places;  // by size, and by when they come free
  for (const Life& life : std::span(small, lives.end())) {
    auto free = places.lower_bound({life.bytes, life.first});  // the one that came free last is the warmest
    int64_t place = size;
    if (free != places.begin() && (--free)->first.first == life.bytes) {
      place = free->second.back();
      free->second.pop_back();
      if (free->second.empty()) places.erase(free);
    } else {
      size += life.bytes;
    }
    places[{life.bytes, life.last}].push_back(place);
    std::tie(plan.buffers[life.buffer].home, plan.buffers[life.buffer].place) = std::pair(Buffer::kInArena, place);
  }
  return size;
}

/// cuBLAS picks its kernels by alignment, and the allocator's is 256.
int64_t aligned(int64_t bytes, Device device) {
  return round_up(std::max<int64_t>(bytes, 1), device.is_cpu() ? 64 : 256);
}

/// The last tile also takes the rows that are too few for a tile of their own.
int64_t place_tiles(Plan& plan, const Stage& stage, Lives& lives) {
  const int64_t most_rows = stage.tile_rows + stage.rows % stage.granule;
  for (const Step& step : stage.steps) {
    for (const Operand& operand : step.operands) {
      if (operand.buffer < 0 || !plan.buffers[operand.buffer].is_private) continue;
      lives.note(operand.buffer, aligned(plan.buffers[operand.buffer].bytes / stage.rows * most_rows, kCPU),
                 &step - stage.steps.data());
    }
  }
  return pack(plan, lives.take(), {});
}

}  // namespace

void place_temporaries(Plan& plan) {
  Lives lives(plan.buffers.size() + plan.stages.size());
  for (Stage& stage : plan.stages) {
    if (stage.workers > 0)
      stage.scratch = plan.add({Buffer::kTemporary, kCPU, place_tiles(plan, stage, lives) * stage.workers});
  }
  for (const Stage& stage : plan.stages) {
    const auto note = [&](int index) {
      if (index < 0 || plan.buffers[index].kind > Buffer::kResult || plan.buffers[index].is_private) return;
      lives.note(index, aligned(plan.buffers[index].bytes, plan.buffers[index].device), &stage - plan.stages.data());
    };
    note(stage.scratch);
    for (const Step& step : stage.chain ? std::span(&*stage.chain, 1) : std::span(stage.steps)) {
      for (const Operand& operand : step.operands) note(operand.buffer);
    }
  }
  for (std::vector<Life> left = lives.take(); !left.empty();) {
    const Device device = plan.buffers[left[0].buffer].device;
    std::vector<Life> temporaries;
    std::vector<Room> rooms;
    std::erase_if(left, [&](const Life& life) {
      const Buffer& buffer = plan.buffers[life.buffer];
      if (buffer.device != device) return false;
      if (buffer.kind == Buffer::kTemporary) temporaries.push_back(life);
      // On a GPU, the address of a result changes more often than a CUDA Graph likes.
      if (buffer.kind == Buffer::kResult && device.is_cpu() && buffer.bytes > kSmallBytes)
        rooms.push_back({life.buffer, buffer.bytes, life.first});
      return true;
    });
    plan.arena_bytes.emplace_back(device, pack(plan, temporaries, rooms));
  }
}

}  // namespace spool::detail::plan
