// NumPy's own files are tried in tests/clients.
#include "support/files.h"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

namespace spool::test {
namespace {

using namespace std::string_literals;

class Npz : public FileTest {
 protected:
  std::string saved(const StateDict& tensors, bool is_compressed = false) const {
    (is_compressed ? io::save_npz_compressed : io::save_npz)(path, tensors);
    return contents(path);
  }
  StateDict load(const std::string& bytes, const io::NpzOptions& options = {}) const {
    return io::load_npz(write(bytes), options);
  }

  static std::string replaced(std::string bytes, const std::string& from, const std::string& with) {
    for (size_t at = bytes.find(from); at != std::string::npos; at = bytes.find(from, at + with.size()))
      bytes.replace(at, from.size(), with);
    return bytes;
  }
  /// With other bytes at that offset in the first entry of the directory.
  static std::string with_entry(std::string bytes, size_t offset, const std::string& field) {
    return bytes.replace(bytes.find("PK\1\2") + offset, field.size(), field);
  }
  static constexpr size_t kFlags = 8, kMethod = 10, kPackedSize = 20, kSize = 24;
};

TEST_F(Npz, KeepsEveryDtypeShapeAndName) {
  StateDict tensors;
  for (const Dtype dtype : detail::kDtypes) {
    if (dtype == kBFloat16) continue;
    for (const Sizes& shape : {Sizes{}, {0, 3}, {2, 3, 4}})
      tensors[detail::concat(dtype, "/é ", shape.size())] = scattered((rand(shape) * 9).to(dtype));
  }
  for (const std::string& name : {""s, "a.npy"s, "folder/"s, std::string(65531, 'n')}) tensors[name] = rand({30000});
  tensors["device"] = ones({2}, devices().back());
  for (const bool is_compressed : {false, true}) {
    const StateDict loaded = load(saved(tensors, is_compressed));
    EXPECT_EQ(loaded.size(), tensors.size());
    for (const auto& [name, values] : tensors) EXPECT_TRUE(has_same_bits(loaded.at(name), values.cpu())) << name;
  }
  EXPECT_TRUE(load(saved({})).empty());
}

TEST_F(Npz, ReadsPastACountThatHasStoppedAt65535) {
  std::string bytes = saved({{"a", vec({1})}, {"b", vec({2})}});
  const size_t counts = bytes.rfind("PK\5\6") + 8;
  EXPECT_EQ(load(bytes.replace(counts, 4, "\xff\xff\xff\xff")).size(), 2);
  EXPECT_FAILS(load(bytes.replace(counts, 4, "\1\0\1\0"s)), "load_npz", "cannot be read past 1 entries");
}

TEST_F(Npz, LoadsTheNamedArraysAlone) {
  const std::string bytes = replaced(saved({{"text", zeros({1 << 10}, kInt32)}, {"x", vec({1, 2})}}), "<i4", "<U1");
  EXPECT_FAILS(load(bytes), "load_npz", "array 'text' holds elements of type '<U1', which Spool lacks; to load other");
  EXPECT_EQ(io::npz_names(path), (std::vector<std::string>{"text", "x"}));
  const StateDict some = load(bytes, {.names = {"x"}});
  EXPECT_EQ(some.size(), 1);
  EXPECT_TRUE(has_values(some.at("x"), {1, 2}));
  EXPECT_FAILS(load(bytes, {.names = {"x", "y"}}), "load_npz", "no array named 'y'; it has 'text', 'x'");
}

TEST_F(Npz, RefusesBadFiles) {
  const std::string whole = saved({{"a", vec({1, 2})}, {"b", vec({3})}});
  for (size_t length = 2; length < whole.size(); length += length + 40 < whole.size() ? 13 : 1)
    EXPECT_FAILS(load(whole.substr(0, length)), "load_npz", path + " is cut short") << length;
  EXPECT_FAILS(load(replaced(whole, "\xf0\x3f", "\xf1\x3f")), "load_npz", "array 'a' is damaged: its CRC");
  EXPECT_FAILS(load(replaced(whole, "b.npy", "a.npy")), "load_npz", "two arrays named 'a'");
  EXPECT_FAILS(load(replaced(whole, "(2, )", "(3, )")), "load_npz", "needs 24 bytes, and it has 16");
  EXPECT_FAILS(load(replaced(whole, "(2, )", "(1, )")), "load_npz", "more data");
  EXPECT_FAILS(load(with_entry(whole, kFlags, "\1")), "load_npz", "encrypted");
  EXPECT_FAILS(load(with_entry(whole, kMethod, "\16")), "load_npz", "method 14");
  EXPECT_FAILS(load(""), "load_npz", "not a zip archive");
  EXPECT_FAILS(load("\x93NUMPY\1"), "load_npz", "load_npy");
  EXPECT_FAILS(io::load_npz(folder), "load_npz", "not a file on disk");
}

TEST_F(Npz, GivesNoWrongValueAfterAnyByteIsChanged) {
  for (const bool is_compressed : {false, true}) {
    const std::string whole = saved({{"a", vec({1, 2})}, {"b", vec({1, 2})}}, is_compressed);
    for (size_t at = 0; at < whole.size(); ++at) {
      std::string bytes = whole;
      bytes[at] ^= 2;
      std::filesystem::remove(path);  // rewriting a file waits for the disk
      try {
        const StateDict loaded = load(bytes);
        EXPECT_TRUE(loaded.size() == 2 && has_values(loaded.at("a"), {1, 2}) && has_values(loaded.at("b"), {1, 2}))
            << at;
      } catch (const Error& error) {
        EXPECT_TRUE(std::string(error.what()).starts_with("load_npz: " + path)) << error.what();
      }
    }
  }
}

TEST_F(Npz, BoundsWhatItUnpacks) {
  const std::string small = saved({{"a", vec({1})}}, true);
  EXPECT_FAILS(load(with_entry(small, kSize, "\0\0\0\x7f"s)), "load_npz", "cannot unpack to 2130706432");
  EXPECT_FAILS(load(with_entry(small, kPackedSize, "\0\0\0\x7f"s)), "load_npz", "no room for 'a.npy'");
  EXPECT_FAILS(load(small, {.max_bytes = 99}), "load_npz", "limit of 99 B");
  EXPECT_FAILS(load(small, {.max_bytes = -1}), "load_npz", "negative");

  const Tensor half = zeros({9 << 20}, kUInt8);
  const std::string blank = saved({{"a", half}, {"b", half}}, true);
  EXPECT_FAILS(load(blank), "load_npz", "raise the option `max_bytes`");
  EXPECT_EQ(load(blank, {.names = {"b"}}).at("b").numel(), half.numel());
  EXPECT_EQ(load(blank, {.max_bytes = 19 << 20}).size(), 2);
}

TEST_F(Npz, AFailedSaveLeavesTheOldFile) {
  const std::string old = saved({{"a", vec({1})}});
  EXPECT_FAILS(saved({{"a", ones({1}, kBFloat16)}}), "save_npz", "'a', which is bfloat16");
  EXPECT_FAILS(saved({{"a", Tensor()}}), "save_npz", "undefined");
  EXPECT_FAILS(saved({{"a\0b"s, vec({1})}}), "save_npz", "not UTF-8");
  EXPECT_FAILS(saved({{std::string(65532, 'n'), vec({1})}}), "save_npz", "65531 bytes");

  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  for (const rlim_t room : {size_t{9}, size_t{99}, old.size() - 1}) {  // in the header, the data and the directory
    const rlimit little{room, before.rlim_max};
    setrlimit(RLIMIT_FSIZE, &little);
    const auto result = fails([&] { saved({{"a", vec({2})}}); }, "save_npz", "File too large");
    setrlimit(RLIMIT_FSIZE, &before);
    EXPECT_TRUE(result);
  }
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(contents(path), old);
}

TEST_F(Npz, RefusesAPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  EXPECT_FAILS(io::save_npz(detail::concat("/proc/self/fd/", ends[1]), {}), "save_npz", "not a file on disk");
  EXPECT_FAILS(io::load_npz(detail::concat("/proc/self/fd/", ends[0])), "load_npz", "not a file on disk");
  for (const int end : ends) close(end);
}

}  // namespace
}  // namespace spool::test
