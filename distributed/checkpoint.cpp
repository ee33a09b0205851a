// Rank 0 alone reads and writes the file, so the hosts need no file system in common.
#include <spool/distributed/ranks.h>
#include <spool/io/tensor_files.h>
#include <spool/ops/ops.h>

#include <iomanip>
#include <sstream>

namespace spool::distributed {

using namespace detail;

namespace {

/// A part with one entry, "random": the state of each rank's generator.
constexpr const char* kRanksPart = "spool_ranks";

std::string text_from_root(const World& world, std::string text) {
  text.resize(world.broadcast(full({}, std::ssize(text))).item<int64_t>());
  if (!text.empty()) world.broadcast(from_blob(text.data(), {std::ssize(text)}, kUInt8));
  return text;
}

void run_on_root(const World& world, const std::function<void()>& work) {
  std::string error;
  try {
    if (world.is_root()) work();
  } catch (const std::exception& thrown) {
    error = thrown.what();
  }
  error = text_from_root(world, error);
  if (!error.empty()) throw Error(error);
}

/// On the other ranks, the tensors are new and on the CPU.
StateDict state_from_root(const World& world, StateDict state) {
  std::ostringstream out;
  for (const auto& [name, values] : state) {
    out << std::quoted(name) << ' ' << static_cast<int>(values.dtype()) << ' ' << values.dim() << ' ';
    for (const int64_t size : values.sizes()) out << size << ' ';
  }
  std::istringstream in(text_from_root(world, out.str()));
  std::string name;
  int dtype = 0;
  for (size_t rank = 0; in >> std::quoted(name) >> dtype >> rank;) {
    std::vector<int64_t> sizes(rank);
    for (int64_t& size : sizes) in >> size;
    if (!world.is_root()) state[name] = empty(sizes, static_cast<Dtype>(dtype));
    world.broadcast(world.is_root() ? clone(state.at(name).detach().cpu()) : state.at(name));
  }
  return state;
}

void agree_on_parts(const World& world, const char* op, std::string call,
                    const std::vector<io::CheckpointPart>& parts) {
  for (const io::CheckpointPart& part : parts) call += concat(" '", part.name(), "'");
  Ranks::of(world)->agree(op, call);
}

}  // namespace

void World::save_checkpoint(const std::string& path, const std::vector<io::CheckpointPart>& parts, int64_t step) const {
  constexpr const char* kName = "save_checkpoint";
  const OpScope scope(kName);
  agree_on_parts(*this, kName, concat(kName, " of step ", step, " with"), parts);
  StateDict ranks{{"random", all_gather(get_rng_state())}};
  std::vector<io::CheckpointPart> all = parts;
  all.emplace_back(kRanksPart, ranks);
  run_on_root(*this, [&] { io::save_checkpoint(path, all, step); });
}

int64_t World::load_checkpoint(const std::string& path, const std::vector<io::CheckpointPart>& parts) const {
  constexpr const char* kName = "load_checkpoint";
  const OpScope scope(kName);
  agree_on_parts(*this, kName, concat(kName, " with"), parts);
  StateDict own;
  run_on_root(*this, [&] {
    const Tensor states = io::load_safetensors(path)[concat(kRanksPart, "/random")];  // one process leaves it out
    if (states.defined() &&
        (states.dtype() != kInt64 || states.dim() != 2 || states.size(0) == 0 || states.size(1) != 2))
      fail(kName, path, " is damaged: the random states of its ranks are ", kind_of(states));
    own["step"] = full({}, io::load_checkpoint(path, parts));
    own["random"] = states.defined() ? clone(states) : unsqueeze(get_rng_state(), 0);
  });
  own = state_from_root(*this, own);
  for (const io::CheckpointPart& part : parts) {
    const StateDict state = state_from_root(*this, is_root() ? part.state() : StateDict());
    if (!is_root()) part.load(state);
  }
  // On another number of ranks, each stream goes on from past where any had come.
  const Tensor states = own.at("random");
  set_rng_state(states.size(0) == size() ? states[rank()] : stack({states[0][0], max(select(states, 1, 1))}));
  return own.at("step").item<int64_t>();
}

}  // namespace spool::distributed
