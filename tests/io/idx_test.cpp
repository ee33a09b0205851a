#include "support/files.h"

namespace spool::test {
namespace {

using Bytes = std::vector<uint8_t>;

class Idx : public FileTest {
 protected:
  Tensor load(const Bytes& bytes) const { return io::load_idx(write({bytes.begin(), bytes.end()})); }

  Bytes gzipped(const Bytes& bytes) const {
    const std::string packed = gzip({bytes.begin(), bytes.end()});
    return {packed.begin(), packed.end()};
  }

  const Bytes matrix{0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 3, 1, 2, 3, 4, 5, 255};
};

TEST_F(Idx, ReadsPlainAndGzippedFiles) {
  const Tensor expected = tensor({{1, 2, 3}, {4, 5, 255}}, kUInt8);
  EXPECT_TRUE(has_same_bits(load(matrix), expected));
  EXPECT_TRUE(has_same_bits(load(gzipped(matrix)), expected));
  EXPECT_EQ(load({0, 0, 8, 1, 0, 0, 0, 0}).sizes(), Shape{0});
}

TEST_F(Idx, ReadsEveryElementType) {
  EXPECT_TRUE(has_same_bits(load({0, 0, 9, 1, 0, 0, 0, 2, 0xff, 0x7f}), tensor({-1, 127}, kInt32)));
  EXPECT_TRUE(has_same_bits(load({0, 0, 11, 1, 0, 0, 0, 2, 0xff, 0xfe, 1, 2}), tensor({-2, 258}, kInt32)));
  EXPECT_TRUE(has_same_bits(load({0, 0, 12, 0, 0x80, 0, 0, 1}), tensor(-2147483647, kInt32)));
  EXPECT_TRUE(has_same_bits(load({0, 0, 13, 0, 0xbf, 0xc0, 0, 0}), tensor(-1.5)));
  EXPECT_TRUE(has_same_bits(load({0, 0, 14, 0, 0x40, 0x04, 0, 0, 0, 0, 0, 0}), tensor(2.5, kFloat64)));
}

TEST_F(Idx, RefusesAFileCutAnywhere) {
  for (const Bytes& whole : {matrix, gzipped(matrix)}) {
    for (auto end = whole.begin(); end != whole.end(); ++end) {
      EXPECT_FAILS(load(Bytes(whole.begin(), end)), "load_idx", path + " is cut short") << end - whole.begin();
    }
  }
}

TEST_F(Idx, RefusesOtherBadFiles) {
  EXPECT_FAILS(io::load_idx(path + ".missing"), "load_idx", ".missing cannot be opened");
  EXPECT_FAILS(io::load_idx(::testing::TempDir()), "load_idx", "cannot be read");
  EXPECT_FAILS(load({'<', 'h', 't', 'm', 'l'}), "load_idx", "not an IDX file");
  EXPECT_FAILS(load({0, 0, 8, 11}), "load_idx", "rank 11");
  EXPECT_FAILS(load({0, 0, 8, 0, 1, 2}), "load_idx", "more data");
  EXPECT_FAILS(load(gzipped({0, 0, 8, 2, 255, 255, 255, 255, 255, 255, 255, 255})), "load_idx", "2^58");
  Bytes bomb{0, 0, 8, 1, 2, 0, 0, 0};
  bomb.resize(8 + (1 << 25));
  EXPECT_FAILS(load(gzipped(bomb)), "load_idx", "past the limit of 100 times");
  Bytes damaged = gzipped(matrix);
  damaged[damaged.size() - 6] ^= 1;  // in the checksum
  EXPECT_FAILS(load(damaged), "load_idx", "damaged");
}

}  // namespace
}  // namespace spool::test
