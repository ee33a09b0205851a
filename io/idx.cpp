// An IDX file is two zero bytes, a type byte, a rank byte, a 32-bit size for each axis, and then the elements
// in row-major order. All numbers are big-endian.
#include <spool/core/error.h>
#include <spool/io/idx.h>
#include <spool/ops/creation.h>

#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <system_error>

namespace spool::io {

using namespace detail;

namespace {

/// A file's bytes, unpacked if they are gzipped.
class Reader {
 public:
  explicit Reader(const std::string& path) : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) refuse("cannot be opened: ", std::generic_category().message(errno));
    gzbuffer(file_.get(), 1 << 17);
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail("load_idx", path_, " ", parts...);
  }

  /// Returns how many bytes there were, up to `count`.
  int64_t read(void* to, int64_t count) {
    int64_t done = 0;
    while (done < count) {
      const auto wanted = static_cast<unsigned>(std::min<int64_t>(count - done, 1 << 30));
      const int got = gzread(file_.get(), static_cast<char*>(to) + done, wanted);
      if (got <= 0) break;
      done += got;
    }
    int code = Z_OK;
    gzerror(file_.get(), &code);
    if (code == Z_ERRNO) refuse("cannot be read: ", std::generic_category().message(errno));
    if (code == Z_BUF_ERROR) refuse("is cut short: its gzip stream ends too soon");
    if (code != Z_OK) refuse("is damaged: its gzip stream does not unpack");
    return done;
  }

  /// The most that the file can hold, so that a false header is refused before memory is taken for it.
  double most_bytes() const {
    constexpr double kBestDeflateRatio = 1032;
    std::error_code error;
    const auto size = static_cast<double>(std::filesystem::file_size(path_, error));
    if (error) return INFINITY;  // a pipe
    return gzdirect(file_.get()) != 0 ? size : size * kBestDeflateRatio;
  }

 private:
  const std::string& path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

struct ElementType {
  uint8_t code;
  int64_t size;
  Dtype dtype;
};
constexpr std::array<ElementType, 6> kElementTypes{{{0x08, 1, kUInt8},
                                                    {0x09, 1, kInt32},
                                                    {0x0B, 2, kInt32},
                                                    {0x0C, 4, kInt32},
                                                    {0x0D, 4, kFloat32},
                                                    {0x0E, 8, kFloat64}}};

uint64_t big_endian(const uint8_t* bytes, int64_t size) {
  uint64_t value = 0;
  for (int64_t i = 0; i < size; ++i) value = value << 8 | bytes[i];
  return value;
}

/// Turns the file's elements, which lie at the front of the tensor, into its own. Backwards, as they may widen.
void decode(const Tensor& tensor, int64_t stored_size) {
  const auto* bytes = static_cast<const uint8_t*>(tensor.data_ptr());
  const int64_t unused_bits = 64 - 8 * stored_size;
  for (int64_t i = tensor.numel() - 1; i >= 0; --i) {
    const auto value =
        static_cast<int64_t>(big_endian(bytes + i * stored_size, stored_size) << unused_bits) >> unused_bits;
    if (tensor.dtype() == kFloat64) {
      tensor.data_ptr<double>()[i] = std::bit_cast<double>(value);
    } else if (tensor.dtype() == kFloat32) {
      tensor.data_ptr<float>()[i] = std::bit_cast<float>(static_cast<int32_t>(value));
    } else {
      tensor.data_ptr<int32_t>()[i] = static_cast<int32_t>(value);
    }
  }
}

}  // namespace

Tensor load_idx(const std::string& path) {
  const OpScope scope("load_idx");
  Reader file(path);
  std::array<uint8_t, 4> word{};
  const auto read_word = [&] {
    if (file.read(word.data(), 4) != 4) file.refuse("is cut short within its header");
    return big_endian(word.data(), 4);
  };

  const uint64_t magic = read_word();
  const auto* type = std::find_if(kElementTypes.begin(), kElementTypes.end(),
                                  [&](const ElementType& t) { return t.code == magic >> 8; });
  if (type == kElementTypes.end()) file.refuse("is not an IDX file: its magic number is 0x", std::hex, magic);
  const int rank = word[3];
  if (rank > kMaxRank) file.refuse("has rank ", rank, ", past the limit of ", kMaxRank);
  Shape shape;
  auto promised = static_cast<double>(type->size);
  for (int axis = 0; axis < rank; ++axis) {
    shape.push_back(static_cast<int64_t>(read_word()));
    promised *= static_cast<double>(shape.back());
  }
  if (promised > file.most_bytes())
    file.refuse("is cut short: it is too small for the shape ", shape, " in its header");

  Tensor tensor = empty(shape, type->dtype);
  const int64_t bytes = tensor.numel() * type->size;
  if (const int64_t got = file.read(tensor.data_ptr(), bytes); got != bytes) {
    file.refuse("is cut short: shape ", shape, " needs ", bytes, " bytes of data, and it has ", got);
  }
  if (file.read(word.data(), 1) != 0) file.refuse("has more data than the shape ", shape, " in its header");
  if (type->dtype != kUInt8) decode(tensor, type->size);
  return tensor;
}

}  // namespace spool::io
