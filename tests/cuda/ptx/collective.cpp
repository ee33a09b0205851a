// Barriers, and the instructions in which the lanes of a warp see each other's values.
#include "statement.h"

#include <algorithm>

namespace emulator::ptx {
namespace {

enum class Shuffle { kUp, kDown, kButterfly, kIndex };

/// Operands: the result, whether its source was in range, the value, the lane or distance, the bounds, and the mask.
template <Shuffle Mode>
void shuffle(Warp& warp, const Instruction& in) {
  const Lanes values = warp[in.operands[2]];
  for (const int lane : EachLane{warp.active()}) {
    const auto distance = static_cast<int>(warp[in.operands[3]][lane] & 31);
    const auto bounds = static_cast<int>(warp[in.operands[4]][lane]);
    const auto members = static_cast<Mask>(warp[in.operands[5]][lane]);
    const int segment = bounds >> 8 & 31;  // the bits of a lane's number that say which part of the warp it is in
    const int bound = (lane & segment) | (bounds & 31 & ~segment);
    int source = Mode == Shuffle::kUp          ? lane - distance
                 : Mode == Shuffle::kDown      ? lane + distance
                 : Mode == Shuffle::kButterfly ? lane ^ distance
                                               : (lane & segment) | (distance & ~segment);
    const bool is_in_range = Mode == Shuffle::kUp ? source >= bound : source <= bound;
    if (!is_in_range) source = lane;
    if (has_lane(members & warp.threads() & ~warp.active(), source)) {
      warp.fail(in, source, "only some threads came to a shuffle");
    }
    warp.result(in.operands[0])[lane] = has_lane(warp.active(), source) ? values[source] : ~uint64_t{0};  // a NaN
    warp.result(in.operands[1])[lane] = to_bits(is_in_range);
  }
}

void take_sync(Statement& s) {
  if (!s.take("sync")) s.unknown();
}

/// With `_` for the predicate in `d|p`, if it is left out.
std::vector<Operand> operands_with_predicate(Statement& s) {
  s.arguments.at(0).resize(2, kDiscarded);
  return s.operands();
}

void decode_shuffle(Statement& s) {
  take_sync(s);
  s.type();
  const std::string_view mode = s.take_any({"up", "down", "bfly", "idx"});
  const Execute execute = mode == "up"     ? shuffle<Shuffle::kUp>
                          : mode == "down" ? shuffle<Shuffle::kDown>
                          : mode == "bfly" ? shuffle<Shuffle::kButterfly>
                                           : shuffle<Shuffle::kIndex>;
  s.emit(execute, operands_with_predicate(s), Flow::kWarpSync);
}

void give_all(Warp& warp, Operand result, uint64_t value) {
  for (const int lane : EachLane{warp.active()}) warp.result(result)[lane] = value;
}

/// F takes the lanes that say yes, and those that vote.
template <class F>
Execute vote(F /*outcome*/) {
  return [](Warp& warp, const Instruction& in) {
    give_all(warp, in.operands[0], F{}(warp.where(in.operands[1]) & warp.active(), warp.active()));
  };
}

void decode_vote(Statement& s) {
  take_sync(s);
  s.type();
  const Execute execute = s.take("ballot") ? vote([](Mask yes, Mask) { return yes; })
                          : s.take("all")  ? vote([](Mask yes, Mask all) { return yes == all; })
                          : s.take("any")  ? vote([](Mask yes, Mask) { return yes != 0; })
                                           : vote([](Mask yes, Mask all) { return yes == 0 || yes == all; });  // .uni
  s.emit(execute, s.operands(), Flow::kWarpSync);
}

/// Operands: the lanes with the same value, whether those are all, the value, and the mask.
template <class T, bool NeedsAll>
void match(Warp& warp, const Instruction& in) {
  const Lanes values = warp[in.operands[2]];
  for (const int lane : EachLane{warp.active()}) {
    const Mask same =
        warp.active() & lanes_where([&](int k) { return from_bits<T>(values[k]) == from_bits<T>(values[lane]); });
    warp.result(in.operands[0])[lane] = NeedsAll && same != warp.active() ? 0 : same;
    warp.result(in.operands[1])[lane] = to_bits(same == warp.active());
  }
}

void decode_match(Statement& s) {
  take_sync(s);
  const bool is_wide = s.type().bits == 64;
  const Execute execute = s.take_any({"all", "any"}) == "all"
                              ? (is_wide ? match<uint64_t, true> : match<uint32_t, true>)
                              : (is_wide ? match<uint64_t, false> : match<uint32_t, false>);
  s.emit(execute, operands_with_predicate(s), Flow::kWarpSync);
}

template <class T, class F>
void reduce(Warp& warp, const Instruction& in) {
  std::optional<T> total;
  for (const int lane : EachLane{warp.active()}) {
    const T value = from_bits<T>(warp[in.operands[1]][lane]);
    total = total ? F{}(*total, value) : value;
  }
  give_all(warp, in.operands[0], total.value_or(0));
}

void decode_reduction(Statement& s) {
  take_sync(s);
  const Type type = s.type();
  if (type.is_real()) s.unknown();
  const auto emit = [&]<class F>(F /*function*/) {
    s.emit(type.kind == Type::kSigned ? reduce<int32_t, F> : reduce<uint32_t, F>, s.operands(), Flow::kWarpSync);
  };
  if (s.take("add")) return emit(std::plus<uint32_t>{});
  if (s.take("and")) return emit(std::bit_and<>{});
  if (s.take("or")) return emit(std::bit_or<>{});
  if (s.take("xor")) return emit(std::bit_xor<>{});
  if (s.take("min")) return emit([](auto a, auto b) { return std::min(a, b); });
  if (s.take("max")) return emit([](auto a, auto b) { return std::max(a, b); });
  s.unknown();
}

void decode_active_mask(Statement& s) {
  s.type();
  s.emit([](Warp& warp, const Instruction& in) { give_all(warp, in.operands[0], warp.active()); }, {s[0]});
}

/// `bar.red.and result, barrier, predicate`
void decode_counting_barrier(Statement& s) {
  s.type();
  if (s.arguments.size() != 3) s.unknown();
  const std::string_view kind = s.take_any({"popc", "and", "or"});
  const Operand count = s.new_register();
  const Operand counted = kind == "and" ? s.compute(lanewise([](bool a) { return !a; }), {s[2]}) : s[2];
  s.emit(nullptr, {count, counted}, Flow::kBarrier);
  if (kind == "popc") return s.move(s[0], count);
  s.emit(kind == "and" ? lanewise([](uint32_t a) { return a == 0; }) : lanewise([](uint32_t a) { return a != 0; }),
         {s[0], count});
}

/// A barrier for a part of a block, which has a count of threads, is unknown.
void decode_barrier(Statement& s) {
  s.take("cta");
  s.take("aligned");
  if (s.take("red")) return decode_counting_barrier(s);
  take_sync(s);
  if (s.arguments.size() != 1) s.unknown();
  s.take("warp") ? s.emit(nullptr, {s[0]}, Flow::kWarpSync) : s.emit(nullptr, {}, Flow::kBarrier);
}

}  // namespace

Decoders collective_decoders() {
  return {
      {"shfl", decode_shuffle},
      {"vote", decode_vote},
      {"match", decode_match},
      {"redux", decode_reduction},
      {"activemask", decode_active_mask},
      {"bar", decode_barrier},
      {"barrier", decode_barrier},
  };
}

}  // namespace emulator::ptx
