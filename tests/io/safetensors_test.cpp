// The library's own files are tried in tests/clients.
#include "support/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <csignal>

namespace spool::test {
namespace {

namespace fs = std::filesystem;

class Safetensors : public FileTest {
 protected:
  StateDict load(const std::string& header, const std::string& data = "") const {
    const uint64_t length = header.size();
    return io::load_safetensors(write(std::string(reinterpret_cast<const char*>(&length), 8) + header + data));
  }
  static std::string entry(const std::string& name, const std::string& shape, const std::string& offsets,
                           const std::string& dtype = "U8") {
    return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  }
};

TEST_F(Safetensors, KeepsEveryDtypeShapeAndName) {
  StateDict saved{{"", ones({})}, {"é \"\\\n\t😀", zeros({0, 2})}, {std::string("a\0b", 3), ones({1})}};
  for (const Dtype dtype : detail::kDtypes) {
    if (dtype != kComplex128) saved[detail::concat(dtype)] = scattered((rand({3, 5}) * 9).to(dtype));
  }
  const io::Metadata notes{{"ключ", "\"}"}, {"shape", ""}};
  io::save_safetensors(path, saved, notes);
  io::Metadata read;
  const StateDict loaded = io::load_safetensors(path, &read);
  EXPECT_EQ(read, notes);
  ASSERT_EQ(loaded.size(), saved.size());
  for (const auto& [name, values] : saved) EXPECT_TRUE(has_same_bits(loaded.at(name), values)) << name;

  io::save_safetensors(path, {});
  EXPECT_TRUE(io::load_safetensors(path).empty());
}

TEST_F(Safetensors, MapsALargeFileWhichOutlivesItsName) {
  const Tensor big = arange(1 << 22, kInt32);
  io::save_safetensors(path, {{"big", big}, {"flags", tensor({true, false})}});
  const Tensor mapped = io::map_safetensors(path).at("big");
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, path, contents("/proc/self/maps"));
  mapped[0] = 7;
  EXPECT_TRUE(equal(io::load_safetensors(path).at("big"), big));
  io::save_safetensors(path, {{"part", slice(mapped, 0, 0, 2)}});
  EXPECT_EQ(mapped[-1].item<int64_t>(), (1 << 22) - 1);
  EXPECT_TRUE(has_values(io::load_safetensors(path).at("part"), {7, 1}));
}

TEST_F(Safetensors, ReadsMisalignedTensorsAndPassesOverUnknownFields) {
  const std::string header = R"({"__metadata__":null,)" + entry("b", "[4194304]", "[1,16777217]", "I32") +
                             R"(,"a":{"more":{"shape":[-1,{}]},"dtype":"I8","shape":[],"data_offsets":[0,1]}})";
  for (const char* padding : {"", " "}) {
    const StateDict loaded = load(header + padding, "\xff" + std::string(1 << 24, '\1'));
    EXPECT_TRUE(has_same_bits(loaded.at("a"), tensor(-1, kInt32)));
    EXPECT_TRUE(all(loaded.at("b") == 0x01010101).item<bool>());
  }
}

TEST_F(Safetensors, RefusesBadFiles) {
  constexpr const char* kName = "load_safetensors";
  io::save_safetensors(path, {{"a", ones({2})}});
  const std::string whole = contents(path);
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_FAILS(io::load_safetensors(write(whole.substr(0, length))), kName, path + " is cut short");
  }
  EXPECT_FAILS(io::load_safetensors(write(whole + "x")), kName, "more data");
  EXPECT_FAILS(io::load_safetensors(write("\1\1\1\1\1\1\1\1{}")), kName, "outside the limits");
  EXPECT_FAILS(io::load_safetensors(write("version https://git-lfs")), kName, "not a safetensors file");
  const std::string a = entry("a", "[2]", "[0,2]");
  for (const auto& [entries, fault] : std::vector<std::pair<std::string, std::string>>{
           {a + "," + entry("b", "[2]", "[1,3]"), "an overlap before 'b'"},
           {a + "," + entry("b", "[1]", "[3,4]"), "a gap before 'b'"},
           {detail::concat(a, ",", a), "'a' twice"},
           {entry("a", "[1000000000000]", "[0,1000000000000]"), "is cut short"},
           {entry("a", "[4294967296,4294967296]", "[0,0]"), "2^58"},
           {entry("a", "[3]", "[0,2]"), "needs 3 bytes"},
           {entry("a", "[2]", "[2,0]"), "offsets 2 and 0"},
           {entry("a", "[-2]", "[0,2]"), "-2 where it does not belong, in 'shape' of 'a'"},
           {entry("a", "[2.5]", "[0,2]"), "'2.5'"},
           {entry("a", "[[2]]", "[0,2]"), "a list"},
           {entry("a", "2", "[0,2]"), "2 where"},
           {entry("a", "[2]", "[0]"), "two offsets"},
           {entry("a", "[1,1,1,1,1,1,1,1,1,1,1]", "[0,1]"), "limit of 10"},
           {entry("a", "[2]", "[0,2]", "F8_E4M3"), "dtype 'F8_E4M3' for 'a'"},
           {entry("\xff", "[2]", "[0,2]"), "not JSON"},
           {R"("a":[])", "a list"},
           {R"("__metadata__":{"k":1})", "1 where"},
           {R"("a":{"x":)" + std::string(100000, '['), "nested past"}}) {
    const std::string header = detail::concat("{", entries, "}");
    EXPECT_FAILS(load(header, "1234"), kName, fault);
  }
}

TEST_F(Safetensors, RefusesWhatTheFormatCannotHold) {
  constexpr const char* kName = "save_safetensors";
  EXPECT_FAILS(io::save_safetensors(path, {{"z", ones({1}, kComplex128)}}), kName, "'z', which is complex128");
  EXPECT_FAILS(io::save_safetensors(path, {{"\xff", ones({1})}}), kName, "not UTF-8");
  EXPECT_FAILS(io::save_safetensors(path, {{"__metadata__", ones({1})}}), kName, "reserves");
  EXPECT_FAILS(io::save_safetensors(path, {{"u", Tensor()}}), kName, "'u', which is undefined");
  EXPECT_FAILS(io::save_safetensors(folder / "no" / "file", {}), kName, "file cannot be written: No such");
  EXPECT_FAILS(io::save_safetensors(folder, {}), kName, "Is a directory");
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(Safetensors, AFullDiskOrAKillLeavesTheEarlierFile) {
  io::save_safetensors(path, {{"a", ones({2})}});
  const std::string before = contents(path);
  const auto save_with_little_room = [&](void (*at_the_limit)(int)) {
    const rlimit little{4096, 4096};
    setrlimit(RLIMIT_FSIZE, &little);
    std::signal(SIGXFSZ, at_the_limit);
    const bool is_refused = fails(
        [&] {
          io::save_safetensors(path, {{"a", ones({2000})}});
        },
        "save_safetensors", "cannot be written");
    std::_Exit(is_refused ? 0 : 1);
  };
  EXPECT_EXIT(save_with_little_room(SIG_IGN), ::testing::ExitedWithCode(0), "");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
  EXPECT_EXIT(save_with_little_room([](int) { std::raise(SIGKILL); }), ::testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(contents(path), before);
}

TEST_F(Safetensors, LoadedTensorsOutliveAFileThatIsRewrittenInPlace) {
  io::save_safetensors(path, {{"big", ones({1 << 22})}});
  const Tensor loaded = io::load_safetensors(path).at("big");
  write("");
  EXPECT_TRUE(has_values(mean(loaded), {1}));
}

TEST_F(Safetensors, ASaveRemovesTheDraftOfOneThatWasKilledButNotOfOneThatRuns) {
  const std::string draft = write("half", detail::concat(".spool-", std::hex, std::hash<std::string>{}("data")));
  const int running = open(draft.c_str(), O_RDONLY);
  ASSERT_EQ(flock(running, LOCK_EX), 0);
  io::save_safetensors(path, {{"a", ones({})}});
  EXPECT_EQ(contents(draft), "half");
  close(running);
  io::save_safetensors(path, {{"a", ones({})}});
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Safetensors, ASaveKeepsLinksAndPermissions) {
  write("old");
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("data", folder / "link");
  io::save_safetensors(folder / "link", {{"a", ones({})}});
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(io::load_safetensors(path).size(), 1);
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

}  // namespace
}  // namespace spool::test
