// Loads, stores, atomics and asynchronous copies. Threads take turns, so each sees at once what another wrote.
#include "statement.h"

#include <algorithm>
#include <cstring>

namespace emulator::ptx {
namespace {

void take_cache_hints(Statement& s) {
  if (s.take("L2::cache_hint")) s.arguments.pop_back();  // the policy
  s.take("nc");
  s.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  std::erase_if(s.modifiers,
                [](std::string_view word) { return word.starts_with("L1::") || word.starts_with("L2::"); });
}

std::string_view take_ordering(Statement& s) {
  s.take_any({"cta", "gl", "gpu", "sys"});
  return s.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
}

/// The type in which a load or a store moves each of its values.
Type moved_type(Statement& s) {
  s.take_any({"v2", "v4"});
  s.take("weak");
  take_cache_hints(s);
  const Type type = s.type();
  return {type.kind == Type::kSigned ? Type::kSigned : Type::kBits, type.is_pair ? 32 : type.bits};
}

template <class T>
T read(const std::byte* data) {
  T value;
  std::memcpy(&value, data, sizeof(T));
  return value;
}

template <class T, size_t Count>
void load(Warp& warp, const Instruction& in) {
  const Operand address = in.operands[Count];
  std::array<Lanes*, Count> results;
  for (size_t k = 0; k < Count; ++k) results[k] = &warp.result(in.operands[k]);
  const auto put = [results](int lane, const std::byte* data) {
    for (size_t k = 0; k < Count; ++k) (*results[k])[lane] = to_bits(read<T>(data + k * sizeof(T)));
  };
  if (address.constant == nullptr || address.constant->front() >= kLocalStart || warp.active() != kAllLanes) {
    return warp.reach_each(in, address, Count * sizeof(T), false, put);
  }
  // Most loads are of a kernel's parameters, which are the same for every lane.
  put(0, warp.reach(in, in.space, address, 0, Count * sizeof(T), false));
  for (Lanes* result : results) result->fill(uint64_t{result->front()});
}

template <class T, size_t Count>
void store(Warp& warp, const Instruction& in) {
  std::array<const Lanes*, Count> values;
  for (size_t k = 0; k < Count; ++k) values[k] = &warp[in.operands[k + 1]];
  warp.reach_each(in, in.operands[0], Count * sizeof(T), true, [values](int lane, std::byte* data) {
    for (size_t k = 0; k < Count; ++k) std::memcpy(data + k * sizeof(T), &(*values[k])[lane], sizeof(T));
  });
}

template <bool Loads>
Execute transfer(Statement& s) {
  const Type type = moved_type(s);
  return with_integer(type, [&]<class T>(T /*zero*/) -> Execute {
    const size_t count = s.operands().size() - 1;
    if (count == 1) return Loads ? load<T, 1> : store<std::make_unsigned_t<T>, 1>;
    if (count == 2) return Loads ? load<T, 2> : store<std::make_unsigned_t<T>, 2>;
    if (count == 4) return Loads ? load<T, 4> : store<std::make_unsigned_t<T>, 4>;
    s.unknown();
  });
}

void decode_load(Statement& s) {
  const std::string_view ordering = take_ordering(s);
  s.program().waits_for_blocks |= ordering == "relaxed" || ordering == "acquire";
  const Execute execute = transfer<true>(s);
  s.emit(execute, s.operands(), ordering.empty() ? Flow::kNext : Flow::kPause).space = s.space();
}

void decode_store(Statement& s) {
  take_ordering(s);
  const Execute execute = transfer<false>(s);
  s.emit(execute, s.operands()).space = s.space();
}

/// Operands: the old value, the address, and the two inputs of F after the old value.
template <class T, class F>
void update(Warp& warp, const Instruction& in) {
  for (const int lane : EachLane{warp.active()}) {
    std::byte* const data = warp.reach(in, in.space, in.operands[1], lane, sizeof(T), true);
    const T old = read<T>(data);
    const T updated = F{}(old, from_bits<T>(warp[in.operands[2]][lane]), from_bits<T>(warp[in.operands[3]][lane]));
    std::memcpy(data, &updated, sizeof(T));
    warp.result(in.operands[0])[lane] = to_bits(old);
  }
}

Execute atomic_update(Statement& s) {
  const Type type = s.type();
  if (type.is_real()) {
    const auto sum = [](auto old, auto a, auto /*b*/) { return old + a; };
    if (!s.take("add") || type.bits == 16) s.unknown();
    return type.bits == 32 ? update<float, decltype(sum)> : update<double, decltype(sum)>;
  }
  const auto choose = [&]<class F>(F /*function*/) {
    return with_integer(type, []<class T>(T /*zero*/) -> Execute { return update<T, F>; });
  };
  if (s.take("add")) return choose([](uint64_t old, uint64_t a, uint64_t) { return old + a; });
  if (s.take("and")) return choose([](uint64_t old, uint64_t a, uint64_t) { return old & a; });
  if (s.take("or")) return choose([](uint64_t old, uint64_t a, uint64_t) { return old | a; });
  if (s.take("xor")) return choose([](uint64_t old, uint64_t a, uint64_t) { return old ^ a; });
  if (s.take("inc")) return choose([](uint64_t old, uint64_t a, uint64_t) { return old >= a ? 0 : old + 1; });
  if (s.take("dec"))
    return choose([](uint64_t old, uint64_t a, uint64_t) { return old == 0 || old > a ? a : old - 1; });
  if (s.take("exch")) return choose([](uint64_t, uint64_t a, uint64_t) { return a; });
  if (s.take("cas")) return choose([](uint64_t old, uint64_t a, uint64_t b) { return old == a ? b : old; });
  if (s.take("min")) return choose([](auto old, auto a, auto) { return std::min(old, a); });
  if (s.take("max")) return choose([](auto old, auto a, auto) { return std::max(old, a); });
  s.unknown();
}

/// red is an atom with no result.
void decode_atomic(Statement& s) {
  take_ordering(s);
  take_cache_hints(s);
  std::vector<Operand> operands = s.operands();
  if (s.opcode == "red") operands.insert(operands.begin(), kDiscarded);
  operands.resize(4, constant(0));
  s.emit(atomic_update(s), operands, Flow::kPause).space = s.space();
}

/// Operands: where to, where from, how many bytes, and how many of them are read and not zero. The bytes arrive as
/// late as they may, and until then the destination holds rubbish.
void begin_copy(Warp& warp, const Instruction& in) {
  for (const int lane : EachLane{warp.active()}) {
    const size_t bytes = warp[in.operands[2]][lane];
    Warp::PendingCopy copy{lane, 0, warp.reach(in, Space::kShared, in.operands[0], lane, bytes, true), bytes, {}};
    std::memset(copy.to, kFillerByte, bytes);
    const auto taken = from_bits<uint32_t>(warp[in.operands[3]][lane]);
    if (taken > bytes) warp.fail(in, lane, "a copy's source is larger than the copy");
    Operand from = in.operands[1];
    if (taken == bytes) {
      std::memcpy(copy.data.data(), warp.reach(in, Space::kGlobal, from, lane, bytes, false), bytes);
    } else {
      for (size_t k = 0; k < taken; ++k, ++from.offset)
        copy.data[k] = *warp.reach(in, Space::kGlobal, from, lane, 1, false);
    }
    warp.pending_copies().push_back(copy);
  }
}

void commit_copies(Warp& warp, const Instruction& /*in*/) {
  for (Warp::PendingCopy& copy : warp.pending_copies()) copy.age += has_lane(warp.active(), copy.lane) ? 1 : 0;
}

/// Its operand says how many of the latest groups may stay under way.
void finish_copies(Warp& warp, const Instruction& in) {
  const auto most = static_cast<int>(warp[in.operands[0]][0]);
  std::erase_if(warp.pending_copies(), [&](const Warp::PendingCopy& copy) {
    if (!has_lane(warp.active(), copy.lane) || copy.age <= most) return false;
    std::memcpy(copy.to, copy.data.data(), copy.bytes);
    return true;
  });
}

void decode_async_copy(Statement& s) {
  if (!s.take("async")) s.unknown();
  if (s.take("commit_group")) {
    s.emit(commit_copies, {});
  } else if (s.take("wait_group")) {
    s.emit(finish_copies, {s[0]});
  } else if (s.take("wait_all")) {
    s.emit(finish_copies, {constant(-1)});
  } else {
    take_cache_hints(s);
    if (s.space() != Space::kShared || s.space() != Space::kGlobal) s.unknown();
    s.emit(begin_copy, {s[0], s[1], s[2], s[s.arguments.size() - 1]});
  }
}

void decode_sleep(Statement& s) {
  s.type();
  s.program().waits_for_blocks = true;
  s.emit(nullptr, {}, Flow::kPause);
}

void decode_hint(Statement& s) { s.modifiers.clear(); }

}  // namespace

Decoders memory_decoders() {
  return {
      {"ld", decode_load},
      {"ldu", decode_load},
      {"st", decode_store},
      {"atom", decode_atomic},
      {"red", decode_atomic},
      {"cp", decode_async_copy},
      {"nanosleep", decode_sleep},
      {"membar", [](Statement& s) { take_ordering(s); }},
      {"fence", [](Statement& s) { take_ordering(s); }},
      {"prefetch", decode_hint},
      {"createpolicy", decode_hint},
      {"griddepcontrol", decode_hint},  // no launch overlaps the one before it here
  };
}

}  // namespace emulator::ptx
