// The tensor cores' instructions. A warp holds a matrix in fragments: each register has a tile of 8 rows, where four
// lanes in a row share a row of the tile.
#include "formats.h"

#include <cstring>

namespace emulator::ptx {
namespace {

constexpr int kTileRows = 8;
constexpr int kLanesInRow = 4;

void check_whole_warp(const Warp& warp, const Instruction& in) {
  if (warp.active() != kAllLanes) warp.fail(in, std::countr_one(warp.active()), "a matrix needs all 32 lanes");
}

/// Each lane gives the address of one row of 16 bytes: the first 8 lanes for the first register, and so on.
template <bool Transposes>
void load_matrices(Warp& warp, const Instruction& in) {
  check_whole_warp(warp, in);
  const size_t count = in.operands.size() - 2;
  uint16_t rows[kLanes][kTileRows];
  for (size_t row = 0; row < count * kTileRows; ++row) {
    std::memcpy(rows[row], warp.reach(in, in.space, in.operands[count], row, sizeof(rows[0]), false), sizeof(rows[0]));
  }
  for (size_t k = 0; k < count; ++k) {
    const auto at = [&](int row, int column) -> uint32_t {
      return Transposes ? rows[k * kTileRows + column][row] : rows[k * kTileRows + row][column];
    };
    for (int lane = 0; lane < kLanes; ++lane) {
      const int row = lane / kLanesInRow;
      const int column = lane % kLanesInRow * 2;
      warp.result(in.operands[k])[lane] = at(row, column) | at(row, column + 1) << 16;
    }
  }
}

struct TensorFloat {
  static double widen(uint32_t bits) { return from_bits<float>(bits & ~0x1fffU); }
};

/// D = A B + C, where A is 16 by k, and B is k by 8 and held transposed. A register of either has `Packed` values.
template <class Format, int Packed>
void multiply_add(Warp& warp, const Instruction& in) {
  check_whole_warp(warp, in);
  constexpr int kTileColumns = kLanesInRow * Packed;
  const int tiles = (static_cast<int>(in.operands.size()) - 9) / 3;  // along k
  const Operand* const d = in.operands.data();
  const Operand* const a = d + 4;
  const Operand* const b = a + 2 * tiles;
  const Operand* const c = b + tiles;

  using Row = std::array<double, 2 * kTileColumns>;
  std::array<Row, 2 * kTileRows> left{};
  std::array<Row, kTileRows> right{};
  const auto unpack = [&](Operand tile, Row* rows, int first_column) {
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int k = 0; k < Packed; ++k) {
        rows[lane / kLanesInRow][first_column + lane % kLanesInRow * Packed + k] =
            Format::widen(warp[tile][lane] >> 16 * k);
      }
    }
  };
  for (int k = 0; k < tiles; ++k) {
    unpack(a[2 * k], &left[0], k * kTileColumns);
    unpack(a[2 * k + 1], &left[kTileRows], k * kTileColumns);
    unpack(b[k], &right[0], k * kTileColumns);
  }

  for (int lane = 0; lane < kLanes; ++lane) {
    double sums[4];
    for (int k = 0; k < 4; ++k) {
      const Row& row = left[lane / kLanesInRow + k / 2 * kTileRows];
      const Row& column = right[lane % kLanesInRow * 2 + k % 2];
      sums[k] = from_bits<float>(warp[c[k]][lane]);
      for (size_t i = 0; i < row.size(); ++i) sums[k] += row[i] * column[i];
    }
    // PTX leaves the rounding open. Cutting off the bits that a float lacks is the worse choice.
    for (int k = 0; k < 4; ++k) {
      warp.result(d[k])[lane] = to_bits(static_cast<float>(from_bits<double>(to_bits(sums[k]) >> 29 << 29)));
    }
  }
}

void emit_for_warp(Statement& s, Execute execute) {
  if (!s.take("sync") || !s.take("aligned")) s.unknown();
  std::vector<Operand> operands = s.operands();
  operands.push_back(constant(kAllLanes));
  s.emit(execute, operands, Flow::kWarpSync).space = s.space();
}

void decode_matrix_load(Statement& s) {
  if (!s.take("m8n8") || s.type().bits != 16) s.unknown();
  s.take_any({"x1", "x2", "x4"});
  emit_for_warp(s, s.take("trans") ? load_matrices<true> : load_matrices<false>);
}

void decode_matrix_product(Statement& s) {
  if (s.take_any({"m16n8k16", "m16n8k8", "m16n8k4"}).empty() || !s.take("row") || !s.take("col") || !s.take("f32")) {
    s.unknown();
  }
  if (s.take("f16")) return s.arguments[0].size() == 4 ? emit_for_warp(s, multiply_add<Half, 2>) : s.unknown();
  if (s.take("bf16")) return emit_for_warp(s, multiply_add<Bfloat, 2>);
  if (s.take("tf32")) return emit_for_warp(s, multiply_add<TensorFloat, 1>);
  s.unknown();
}

}  // namespace

Decoders matrix_decoders() { return {{"ldmatrix", decode_matrix_load}, {"mma", decode_matrix_product}}; }

}  // namespace emulator::ptx
