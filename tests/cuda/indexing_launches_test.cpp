// How many launches sorts and scatters take.
#include "launches.h"

namespace spool::test {
namespace {

TEST(IndexingLaunches, RowsThatFitABlockAreSortedInOne) {
  for (const int64_t length : {10, 1000, 4096}) {
    const Tensor x = randn({2, length}).cuda();
    EXPECT_EQ(launches_of([&] { argsort(x); }), 1) << length;
  }
}

TEST(IndexingLaunches, ALongRowTakesAPassForEachByteOfItsKeys) {
  const auto count = [](int64_t length, Dtype dtype) {
    const Tensor x = randn({length}).to(dtype).cuda();
    return launches_of([&] { argsort(x); });
  };
  EXPECT_EQ(count(8000, kFloat32), count(20000, kFloat32));
  EXPECT_LT(count(8000, kBFloat16), count(8000, kFloat32));
  EXPECT_LT(count(8000, kFloat32), count(8000, kFloat64));
}

TEST(IndexingLaunches, TopkSelectsAndSortsOnlyWhatIsLeft) {
  const Tensor logits = randn({50304}).cuda();
  EXPECT_EQ(launches_of([&] { topk(logits, 50); }), 3);  // the third gathers the values
}

TEST(IndexingLaunches, ShortLinesAreScatteredInOneAndSixteenBitsAreNotWidened) {
  const Tensor table = zeros({100, 10}, kBFloat16).cuda();
  const Tensor index = randint(10, {100, 2}).cuda();
  EXPECT_EQ(launches_of([&] { scatter_add(table, 1, index, table); }), 2);  // the first copies the table
}

}  // namespace
}  // namespace spool::test
