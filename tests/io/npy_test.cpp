// NumPy's own files are tried in tests/clients.
#include "support/files.h"

namespace spool::test {
namespace {

using namespace std::string_literals;

class Npy : public FileTest {
 protected:
  Tensor load(const std::string& header, const std::string& data = "") const {
    return io::load_npy(write("\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data));
  }
  static std::string header(const std::string& descr, const std::string& shape, const char* fortran = "False") {
    return "{'descr': " + descr + ", 'fortran_order': " + fortran + ", 'shape': " + shape + "}";
  }
};

TEST_F(Npy, KeepsEveryDtypeAndShape) {
  for (const Dtype dtype : detail::kDtypes) {
    if (dtype == kBFloat16) continue;
    for (const Sizes& shape : {Sizes{}, {0, 3}, {5}, {2, 3, 4}}) {
      const Tensor x = (rand(shape) * 9).to(dtype);
      io::save_npy(path, scattered(x));
      EXPECT_TRUE(has_same_bits(io::load_npy(path), x));
    }
  }
  EXPECT_TRUE(has_same_bits(io::load_npy(write(gzip(contents(path)), "zipped")), io::load_npy(path)));
  EXPECT_FAILS(io::save_npy(path, ones({1}, kBFloat16)), "save_npy", "bfloat16");
  EXPECT_FAILS(io::save_npy(path, Tensor()), "save_npy", "undefined");
}

TEST_F(Npy, ReadsOtherOrdersAndWidths) {
  EXPECT_TRUE(has_same_bits(load(header("'|i1'", "(2L, 3L)", "True"), "\1\2\3\4\5\xff"),
                            tensor({{1, 3, 5}, {2, 4, -1}}, kInt32)));
  EXPECT_TRUE(has_same_bits(load(header("\">u2\"", "(1,)"), "\xff\xfe"), tensor({65534}, kInt32)));
  EXPECT_TRUE(has_values(load(header("'>c8'", "()"), "\x3f\x80\0\0\xc0\0\0\0"s), {1, -2}));
  EXPECT_TRUE(has_same_bits(load(header("'|b1'", "(2,)"), "\0\7"s), tensor({false, true})));
}

TEST_F(Npy, RefusesBadFiles) {
  io::save_npy(path, ones({2}));
  const std::string whole = contents(path);
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_FAILS(io::load_npy(write(whole.substr(0, length))), "load_npy", path + " is cut short");
  }
  EXPECT_FAILS(io::load_npy(write(whole + "x")), "load_npy", "more data");
  EXPECT_FAILS(load(header("'<f8'", "(1000000, 1000000)")), "load_npy", "needs 8000000000000 bytes");
  EXPECT_FAILS(load(header("'<f8'", "(0, 4294967296, 4294967296)")), "load_npy", "2^58");
  EXPECT_FAILS(load(header("'<f8'", "(1,1,1,1,1,1,1,1,1,1,1)")), "load_npy", "rank 11");
  EXPECT_FAILS(load(header("'<f8'", "(-1,)")), "load_npy", "damaged header, at '-1,)}'");
  EXPECT_FAILS(load(header("'<u8'", "()"), std::string(8, '\xff')), "load_npy", "18446744073709551615");
  EXPECT_FAILS(load(header("'|O'", "()")), "load_npy", "'|O'");
  EXPECT_FAILS(load(header("''", "()")), "load_npy", "type ''");
  EXPECT_FAILS(load(header("[('a', '<f4')]", "()")), "load_npy", "named fields");
  EXPECT_FAILS(load("{'shape': ()}"), "load_npy", "without all");
  EXPECT_FAILS(io::load_npy(write("\x93NUMPY\2\0\xff\xff\xff\xff"s)), "load_npy", "1 MiB");
  EXPECT_FAILS(io::load_npy(write("\x93NUMPY\4\0"s)), "load_npy", "version 4.0");
  EXPECT_FAILS(io::load_npy(write("PK\3\4 and so on")), "load_npy", "npz");
}

}  // namespace
}  // namespace spool::test
