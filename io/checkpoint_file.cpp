// Version 1 is described in docs/files.md, and tests/io/checkpoint_v1.safetensors holds every later release to it.
#include <spool/core/error.h>
#include <spool/core/text.h>
#include <spool/io/checkpoint_file.h>
#include <spool/io/output_file.h>
#include <spool/io/tensor_files.h>
#include <spool/ops/complex.h>
#include <spool/ops/creation.h>
#include <spool/ops/random.h>

#include <zlib.h>

#include <algorithm>
#include <set>

void spool::detail::adopt_state(StateDict& tensors, const StateDict& state) {
  StateDict adopted;
  for (const auto& [name, values] : state) {
    const Tensor old = tensors.contains(name) ? tensors.at(name) : Tensor();
    const bool fits =
        old.defined() && old.is_contiguous() && old.sizes() == values.sizes() && old.dtype() == values.dtype();
    if (fits) old.detach().copy_(values);
    adopted[name] = fits ? old : values.clone();
  }
  tensors = std::move(adopted);
}

namespace spool::io {

using namespace detail;

namespace {

constexpr const char* kVersionKey = "spool_checkpoint";
constexpr const char* kVersion = "1";

std::string checksum(const StateDict& tensors) {
  uLong sum = 0;
  const auto add = [&](std::string_view bytes) {
    if (!bytes.empty()) sum = crc32_z(sum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  };
  for (const auto& [name, values] : tensors) {
    add(name);
    add(DenseBytes(values).view());
  }
  return std::to_string(sum);
}

void check_names(const char* op, const std::vector<CheckpointPart>& parts) {
  std::set<std::string> seen;
  for (const CheckpointPart& part : parts) {
    if (part.name().empty() || part.name().find('/') != std::string::npos || !seen.insert(part.name()).second) {
      fail(op, "the name ", excerpt(part.name()), " is empty, repeated or has a '/'");
    }
  }
}

/// The format has no complex128, so those are stored as pairs, under a prefix that no part can have.
std::string stored_name(const CheckpointPart& part, const std::string& name, bool is_pairs) {
  return concat(is_pairs ? "/complex128/" : "", part.name(), "/", name);
}

StateDict state_of(const CheckpointPart& part, const StateDict& stored) {
  StateDict state;
  for (const bool is_pairs : {false, true}) {
    const std::string prefix = stored_name(part, "", is_pairs);
    for (auto each = stored.lower_bound(prefix); each != stored.end() && each->first.starts_with(prefix); ++each) {
      state[each->first.substr(prefix.size())] = is_pairs ? view_as_complex(each->second) : each->second;
    }
  }
  return state;
}

/// Each part refuses a state as a whole, so only those before it need to be put back.
void load_parts(const std::string& path, std::vector<CheckpointPart> parts, const StateDict& stored) {
  std::stable_partition(parts.begin(), parts.end(), [](const CheckpointPart& part) { return !part.takes_any_state(); });
  std::vector<StateDict> before;
  for (const CheckpointPart& part : parts) {
    try {
      StateDict old = &part != &parts.back() ? part.state() : StateDict();
      for (auto& [name, values] : old) values = values.detach().clone();
      part.load(state_of(part, stored));
      before.push_back(std::move(old));
    } catch (const std::exception& error) {
      for (size_t k = before.size(); k-- > 0;) parts[k].load(before[k]);
      const std::string_view message = error.what();
      constexpr std::string_view kOwn = "load_checkpoint: ";
      fail("load_checkpoint", path, " does not fit ", excerpt(part.name()), ": ",
           message.substr(message.starts_with(kOwn) ? kOwn.size() : 0));
    }
  }
}

}  // namespace

void save_checkpoint(const std::string& path, const std::vector<CheckpointPart>& parts, int64_t step) {
  constexpr const char* kName = "save_checkpoint";
  const OpScope scope(kName);
  check_names(kName, parts);
  StateDict stored{{"step", full({}, step)}, {"random", get_rng_state()}};
  Metadata metadata{{kVersionKey, kVersion}};
  for (const CheckpointPart& part : parts) {
    metadata["part/" + part.name()] = "";  // it may have no tensors
    for (const auto& [name, values] : part.state()) {
      if (!values.defined()) fail(kName, excerpt(name), " of ", excerpt(part.name()), " is undefined");
      const bool is_pairs = values.dtype() == kComplex128;
      stored[stored_name(part, name, is_pairs)] = is_pairs ? view_as_real(values.detach()) : values;
    }
  }
  metadata["crc32"] = checksum(stored);
  save_safetensors(path, stored, metadata);
}

int64_t load_checkpoint(const std::string& path, const std::vector<CheckpointPart>& parts) {
  constexpr const char* kName = "load_checkpoint";
  const OpScope scope(kName);
  check_names(kName, parts);
  Metadata metadata;
  const StateDict stored = load_safetensors(path, &metadata);
  if (!metadata.contains(kVersionKey)) fail(kName, path, " is not a checkpoint; load_safetensors reads its tensors");
  if (metadata[kVersionKey] != kVersion) {
    fail(kName, path, " has format version ", excerpt(metadata[kVersionKey]), ", and this Spool reads ", kVersion);
  }
  const auto has = [&](const char* name, const Shape& shape) {
    return stored.contains(name) && stored.at(name).dtype() == kInt64 && stored.at(name).sizes() == shape;
  };
  if (!has("step", {}) || !has("random", {2})) fail(kName, path, " is damaged: it lacks the step or the random state");
  if (metadata["crc32"] != checksum(stored)) fail(kName, path, " is damaged: its checksum does not match");
  for (const CheckpointPart& part : parts) {
    if (!metadata.contains("part/" + part.name())) fail(kName, path, " has no part named ", excerpt(part.name()));
  }
  load_parts(path, parts, stored);
  set_rng_state(stored.at("random"));
  return stored.at("step").item<int64_t>();
}

}  // namespace spool::io
