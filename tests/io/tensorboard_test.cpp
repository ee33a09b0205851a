// TensorBoard itself reads a file in tests/clients.
#include "support/files.h"

namespace spool::test {
namespace {

using Curves = FileTest;

TEST_F(Curves, APointIsInTheFileAtOnceAndABadOneIsNot) {
  const io::SummaryWriter writer(folder / "runs" / "first");
  writer.add_scalar("loss", 1.5, 1);
  const std::string written = contents(writer.path());
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, std::string("loss\x15\0\0\xc0\x3f", 9), written);
  EXPECT_FAILS(writer.add_scalar("\xff", 1.0, 2), "add_scalar", "not UTF-8");
  EXPECT_FAILS(writer.add_scalar("loss", ones({2}), 2), "add_scalar", "[2]");
  EXPECT_EQ(contents(writer.path()), written);
  EXPECT_FAILS(io::SummaryWriter(write("a file")), "SummaryWriter", path);
}

}  // namespace
}  // namespace spool::test
