#include <spool/core/text.h>
#include <spool/io/zip/directory.h>
#include <spool/io/zip/minizip.h>

#include <utility>

namespace spool::detail {
namespace {

constexpr int64_t kEmptyZipBytes = 22;
constexpr uint64_t kZipEntryBytes = 46;       // before its name
constexpr uint64_t kMostDeflateRatio = 1032;  // 258 bytes from two bits

/// The minizip 1.1 of Debian 12 does not read zip64's sizes and places where a long has 64 bits. NumPy
/// writes them from 2 GiB on. Each field that is all ones has its value in the extra field with tag 1 (section 4.5.3).
void read_extents(ZipMember& member, std::string_view entry) {
  size_t at = kZipEntryBytes + member.name.size();
  while (at < entry.size() && zip_field(entry, at, 2) != 1) at += 4 + zip_field(entry, at + 2, 2);
  at += 4;
  const auto widened = [&](size_t field) {
    const uint64_t value = zip_field(entry, field, 4);
    return value == UINT32_MAX && at < entry.size() ? zip_field(entry, std::exchange(at, at + 8), 8) : value;
  };
  member.size = widened(24);
  member.packed_size = widened(20);
  member.header = widened(42);
}

/// Members that share their bytes would need more `room` than there is.
void check_extents(const InputFile& file, const ZipMember& member, uint64_t room) {
  if (member.packed_size > room) file.refuse("is damaged: it has no room for ", excerpt(member.name));
  if ((member.method == 0 && member.size > member.packed_size) ||
      (member.method == Z_DEFLATED && member.size / kMostDeflateRatio > member.packed_size)) {
    file.refuse("is damaged: the ", member.packed_size, " bytes of ", excerpt(member.name), " cannot unpack to ",
                member.size);
  }
}

std::vector<ZipMember> list_members(InputFile& file, unzFile archive) {
  const Minizip& zip = *spool_minizip();
  std::vector<ZipMember> members;
  std::string name(1 << 16, '\0');
  auto room = static_cast<uint64_t>(file.size());
  uint64_t end = 0;
  // The count of entries may have stopped at 65535, so this goes on to the record that ends the directory.
  for (int status = UNZ_OK; status == UNZ_OK; status = zip.next_member(archive)) {
    unz_file_info64 info{};
    if (zip.describe_member(archive, &info, name.data(), name.size(), nullptr, 0, nullptr, 0) != UNZ_OK) break;
    ZipMember member{
        name.substr(0, info.size_filename), 0, 0, 0, info.crc, info.compression_method, (info.flag & 1) != 0};
    const uint64_t place = zip.place_of_member(archive);
    const size_t length = kZipEntryBytes + info.size_filename + info.size_file_extra;
    read_extents(member, file.text_at(place, length));
    check_extents(file, member, room);
    room -= member.packed_size;
    end = place + length + info.size_file_comment;
    if (member.size > 0 || !member.name.ends_with('/')) members.push_back(std::move(member));
  }
  if (const std::string next = file.text_at(end, 4); next != "PK\5\6" && next != "PK\6\6")
    file.refuse("is damaged: its directory cannot be read past ", members.size(), " entries");
  return members;
}

}  // namespace

uint64_t zip_field(std::string_view record, size_t at, size_t bytes) {
  uint64_t value = 0;
  if (at < record.size()) record.copy(reinterpret_cast<char*>(&value), bytes, at);
  return value;
}

std::vector<ZipMember> read_zip_directory(InputFile& file, const std::string& path) {
  if (file.size() < 0) file.refuse("is not a file on disk, which a zip archive must be");
  const std::string start = file.text_at(0, 8);
  if (start.starts_with("\x93NUMPY")) file.refuse("is an npy file, which load_npy reads");
  if (!start.starts_with("PK")) file.refuse("is not a zip archive: it opens with ", excerpt(start));
  if (start.starts_with("PK\5\6") && file.size() == kEmptyZipBytes) return {};  // minizip takes that for an error

  const Minizip& zip = *spool_minizip();
  zlib_filefunc64_def calls{};
  zip.use_stdio(&calls);
  // It is asked after a short read. Unless that is an error, minizip reads zeros past the end of the file.
  calls.zerror_file = [](void* /*opaque*/, void* /*stream*/) { return 1; };
  const std::unique_ptr<void, int (*)(void*)> archive(zip.open_reader(path.c_str(), &calls), zip.close_reader);
  if (!archive) file.refuse("is cut short or damaged: it does not end with a zip directory");
  return list_members(file, archive.get());
}

}  // namespace spool::detail
