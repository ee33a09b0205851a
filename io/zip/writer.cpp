#include <spool/core/error.h>
#include <spool/io/zip/minizip.h>
#include <spool/io/zip/writer.h>

#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace spool::detail {
namespace {

constexpr size_t kMostZipBytesAtOnce = 1 << 30;  // minizip counts them in 32 bits
constexpr uLong kUtf8NameFlag = 1 << 11;
constexpr uLong kMadeOnUnix = 3 << 8 | 45;  // and by version 4.5, which has zip64
constexpr int kDeflateMemoryLevel = 8;      // zlib's default

int close_zip(void* handle) { return spool_minizip()->close_writer(handle, nullptr); }

}  // namespace

ZipWriter::ZipWriter(const char* op, const std::string& path) : file_(op, path), handle_(nullptr, close_zip) {
  if (lseek(file_.descriptor(), 0, SEEK_CUR) < 0) fail(op, path, " is not a file on disk, which a zip archive must be");
  static_assert(ZLIB_FILEFUNC_SEEK_SET == SEEK_SET && ZLIB_FILEFUNC_SEEK_CUR == SEEK_CUR &&
                ZLIB_FILEFUNC_SEEK_END == SEEK_END);
  zlib_filefunc64_def calls{};
  calls.opaque = this;
  calls.zopen64_file = [](void* self, const void* /*path*/, int /*mode*/) { return self; };
  calls.zwrite_file = [](void* self, void* /*stream*/, const void* bytes, uLong count) -> uLong {
    auto& writer = *static_cast<ZipWriter*>(self);
    return writer.note(write_fully(writer.file_.descriptor(), {static_cast<const char*>(bytes), count})) ? count : 0;
  };
  calls.ztell64_file = [](void* self, void* /*stream*/) -> ZPOS64_T {
    return lseek(static_cast<ZipWriter*>(self)->file_.descriptor(), 0, SEEK_CUR);
  };
  calls.zseek64_file = [](void* self, void* /*stream*/, ZPOS64_T offset, int origin) -> long {
    auto& writer = *static_cast<ZipWriter*>(self);
    return writer.note(lseek(writer.file_.descriptor(), static_cast<off_t>(offset), origin) >= 0) ? 0 : -1;
  };
  calls.zclose_file = calls.zerror_file = [](void* /*self*/, void* /*stream*/) { return 0; };
  handle_.reset(spool_minizip()->open_writer(path.c_str(), APPEND_STATUS_CREATE, nullptr, &calls));
  check(handle_ != nullptr);
}

bool ZipWriter::note(bool has_worked) {
  if (!has_worked && error_ == 0) error_ = errno;
  return has_worked;
}

void ZipWriter::check(bool has_worked) const {
  errno = error_ != 0 ? error_ : ENOMEM;  // all else that minizip can lack
  file_.check(has_worked && error_ == 0);
}

void ZipWriter::add(const std::string& name, std::initializer_list<std::string_view> parts, ZipMethod method) {
  const Minizip& zip = *spool_minizip();
  size_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  const bool may_pass_32_bits = size >= size_t{1} << 31;  // deflating may make it longer
  zip_fileinfo info{};
  info.dosDate = 0x00210000;  // 1 January 1980, the first that there is
  info.external_fa = uLong{0100644} << 16;
  const bool is_deflated = method == ZipMethod::kDeflated;
  check(zip.start_writing(handle_.get(), name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr,
                          is_deflated ? Z_DEFLATED : 0, is_deflated ? Z_DEFAULT_COMPRESSION : 0, 0, -MAX_WBITS,
                          kDeflateMemoryLevel, Z_DEFAULT_STRATEGY, nullptr, 0, kMadeOnUnix, kUtf8NameFlag,
                          may_pass_32_bits ? 1 : 0) == ZIP_OK);
  for (std::string_view part : parts) {
    while (!part.empty()) {
      const auto count = static_cast<unsigned>(std::min(part.size(), kMostZipBytesAtOnce));
      check(zip.write(handle_.get(), part.data(), count) == ZIP_OK);
      part.remove_prefix(count);
    }
  }
  check(zip.end_writing(handle_.get()) == ZIP_OK);
}

void ZipWriter::commit() {
  check(close_zip(handle_.release()) == ZIP_OK);
  file_.commit();
}

}  // namespace spool::detail
