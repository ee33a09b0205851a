#include <spool/autograd/plan/plan.h>
#include <spool/core/cuda.h>

#include <cstring>

namespace spool::detail::plan {

Runner::Runner(Plan& plan) : plan_(plan) {
  for (const auto& [device, bytes] : plan.arena_bytes) {
    if (!arenas_.emplace_back(Storage::allocate(device, bytes)))
      fail("plan", "out of memory on ", device, " for an arena of ", bytes, " bytes");
  }
}

void Runner::run(std::span<const Attributes> draws) {
  draws_ = draws;
  for (const int index : plan_.placed_buffers) {
    Buffer& buffer = plan_.buffers[index];
    const auto arena = [&] { return (*std::ranges::find(arenas_, buffer.device, &Storage::device))->data(); };
    buffer.data = (buffer.home >= 0 ? plan_.buffers[buffer.home].data : arena()) + buffer.place;
  }
  size_t next = 0;
  bool are_segments_good = true;
  for (Segment& segment : plan_.segments) {
    run_stages(next, segment.first);
    are_segments_good = run_segment(segment) && are_segments_good;
    next = segment.end;
  }
  run_stages(next, plan_.stages.size());
  if (!are_segments_good) find_segments(plan_);
}

void Runner::run_stages(size_t first, size_t end) {
  for (Stage& stage : std::span(plan_.stages).subspan(first, end - first)) {
    if (stage.workers > 0) {
      const std::pair<const Runner*, Stage*> job{this, &stage};
      const auto work = [](const void* context, int64_t worker) {
        const auto& [self, tiled] = *static_cast<decltype(&job)>(context);
        for (int64_t k = 0; k < tiled->workers; ++k) self->run_tiles(*tiled, worker, (worker + k) % tiled->workers);
      };
      for (Stage::Workspace& each : stage.workspaces) each.tiles_taken = 0;
      backend(kCPU).run_pieces(stage.workers, work, &job);
      continue;
    }
    Step& step = stage.chain ? *stage.chain : stage.steps[0];
    for (Operand& operand : step.operands) {
      if (operand.buffer >= 0) operand.view.data = plan_.buffers[operand.buffer].data + operand.offset;
    }
    if (!step.code.empty()) {
      std::byte* frame = plan_.frame.data();
      for (const Operand& operand : step.operands)
        std::memcpy(frame + operand.address, static_cast<const void*>(&operand.view.data), sizeof(void*));
      for (const Instruction& instruction : step.code) instruction.run(instruction, frame);
      continue;
    }
    if (step.draw >= 0) step.attributes = draws_[step.draw];
    step.function != nullptr ? step.function(step.call(pointers_)) : step.kernel(step.call(pointers_));
  }
}

/// The worker takes those tiles of `owner`'s share that nobody has yet.
void Runner::run_tiles(Stage& stage, int64_t worker, int64_t owner) const {
  std::vector<Operand>& operands = stage.workspaces[worker].operands;
  if (operands.empty()) {
    for (const Step& step : stage.steps) operands.insert(operands.end(), step.operands.begin(), step.operands.end());
  }
  const Buffer& scratch = plan_.buffers[stage.scratch];
  std::byte* const tiles = scratch.data + scratch.bytes / stage.workers * worker;
  const int64_t granules = stage.rows / stage.granule;
  const int64_t start = granules * owner / stage.workers * stage.granule;
  const int64_t stop = granules * (owner + 1) / stage.workers * stage.granule;
  const std::atomic_ref taken(stage.workspaces[owner].tiles_taken);
  for (int64_t begin = 0; (begin = start + stage.tile_rows * taken.fetch_add(1, std::memory_order_relaxed)) < stop;) {
    const int64_t end =
        begin + stage.tile_rows < stop ? begin + stage.tile_rows : (owner + 1 < stage.workers ? stop : stage.rows);
    Operand* next = operands.data();
    for (const Step& step : stage.steps) {
      const int64_t scale = step.split.rows / stage.rows;
      for (size_t k = 0; k < step.operands.size(); ++k) {
        if (next[k].buffer < 0) continue;
        const Buffer& buffer = plan_.buffers[next[k].buffer];
        View& view = next[k].view;
        view.data = (buffer.is_private ? tiles + buffer.place : buffer.data) + next[k].offset;
        if ((step.split.operands >> k & 1) == 0) continue;
        if (!buffer.is_private) view.advance(begin * scale * view.strides[0]);
        if (view.sizes[0] == (end - begin) * scale) continue;
        view.sizes[0] = (end - begin) * scale;
        view.refresh();
      }
      step.kernel(step.call({next, step.operands.size()}, stage.workspaces[worker].pointers));
      next += step.operands.size();
    }
  }
}

/// False if some buffers have proved restless, so that the segments must be cut around them.
bool Runner::run_segment(Segment& segment) {
  constexpr size_t kMostInstances = 4;
  const auto run = [&] { run_stages(segment.first, segment.end); };
  std::vector<uint64_t> key{reinterpret_cast<uintptr_t>(cuda::current_stream(segment.device).handle()),
                            cuda::allow_tf32() ? 1U : 0U};
  std::vector<int> owners(key.size(), -1);  // the buffer that each word of the key is about
  std::vector<const void*> touched;
  for (const Stage& stage : std::span(plan_.stages).subspan(segment.first, segment.end - segment.first)) {
    for (const Operand& operand : (stage.chain ? *stage.chain : stage.steps[0]).operands) {
      if (operand.buffer < 0) continue;
      const std::byte* data = plan_.buffers[operand.buffer].data + operand.offset;
      std::array<uint64_t, 2> words{};
      if (operand.view.device.is_cpu()) {  // a number, which the launch takes by value
        std::memcpy(words.data(), data, element_size(operand.view.dtype));
      } else {
        words[0] = reinterpret_cast<uintptr_t>(touched.emplace_back(data));
      }
      key.insert(key.end(), words.begin(), words.end());
      owners.resize(key.size(), operand.buffer);
    }
  }

  std::vector<Segment::Instance>& instances = segment.instances;
  const auto found = std::ranges::find(instances, key, &Segment::Instance::key);
  if (found != instances.end()) {
    segment.misses = 0;
    if (found->graph == nullptr && !segment.has_failed)
      found->graph = backend(segment.device).make_graph(segment.device, run);
    segment.has_failed = found->graph == nullptr;
    segment.has_failed ? run() : found->graph->launch(touched);
    return true;
  }
  run();
  const bool is_hopeless = ++segment.misses > static_cast<int>(kMostInstances);
  for (size_t k = 0; is_hopeless && k < key.size(); ++k) {
    if (owners[k] >= 0 && key[k] != instances.back().key[k]) plan_.buffers[owners[k]].is_restless = true;
  }
  if (instances.size() == kMostInstances) instances.erase(instances.begin());
  instances.push_back({std::move(key), nullptr});
  return !is_hopeless;
}

}  // namespace spool::detail::plan
