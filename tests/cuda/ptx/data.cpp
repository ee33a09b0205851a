// Instructions that move values between registers, or end a thread.
#include "statement.h"

namespace emulator::ptx {
namespace {

/// With braces it cuts a register into parts, or joins them. The first part is the lowest.
void decode_move(Statement& s) {
  const int bits = s.type().bits;
  if (s.arguments.size() != 2) s.unknown();
  const std::vector<Operand>& to = s.arguments[0];
  const std::vector<Operand>& from = s.arguments[1];
  if (to.size() > 1) {
    for (size_t k = 0; k < to.size(); ++k) {
      s.emit(lanewise([](uint64_t a, uint64_t by) { return a >> by; }), {to[k], s[1], constant(k * bits / to.size())});
    }
    return;
  }
  const Lanewise put_above =
      lanewise([](uint64_t low, uint64_t high, uint64_t by) { return high << by | (low & ~(~uint64_t{0} << by)); });
  Operand joined = from[0];
  for (size_t k = 1; k < from.size(); ++k)
    joined = s.compute(put_above, {joined, from[k], constant(k * bits / from.size())});
  s.move(s[0], joined);
}

void decode_select(Statement& s) {
  s.type();
  s.emit(lanewise([](uint64_t a, uint64_t b, uint64_t predicate) { return (predicate & 1) != 0 ? a : b; }));
}

/// An address is the same in every space, but a shared one may have come in 32 bits.
void decode_address_conversion(Statement& s) {
  s.take("to");
  s.type();
  s.space() == Space::kShared ? s.emit(lanewise([](uint32_t a) { return a; })) : s.move(s[0], s[1]);
}

void trap(Warp& warp, const Instruction& in) { warp.fail(in, *EachLane{warp.active()}, "a kernel trapped"); }

}  // namespace

Decoders data_decoders() {
  return {
      {"mov", decode_move},
      {"selp", decode_select},
      {"cvta", decode_address_conversion},
      {"exit", [](Statement& s) { s.emit(nullptr, {}, Flow::kExit); }},
      {"trap", [](Statement& s) { s.emit(trap, {}); }},
  };
}

}  // namespace emulator::ptx
