#include <spool/io/zip/contents.h>

#include <algorithm>

namespace spool::detail {
namespace {

constexpr size_t kZipHeaderBytes = 30;  // before its name
constexpr int64_t kZipChunk = 1 << 18;  // small enough to be in the cache for the CRC

}  // namespace

ZipContents::ZipContents(const char* op, InputFile& file, const ZipMember& member, std::string name)
    : ByteSource(op, std::move(name)),
      file_(file),
      member_(member),
      left_(static_cast<int64_t>(member.size)),
      packed_left_(static_cast<int64_t>(member.packed_size)) {
  if (member.is_encrypted) refuse("is encrypted");
  if (member.method != 0 && member.method != Z_DEFLATED)
    refuse("is packed by method ", member.method, ", and not stored or deflated");
  // No CRC covers the name, but it is there twice.
  const std::string header = file.text_at(member.header, kZipHeaderBytes + member.name.size());
  if (!header.starts_with("PK\3\4") || zip_field(header, 26, 2) != member.name.size() || !header.ends_with(member.name))
    refuse("is damaged: its zip header does not match the directory");
  file.skip(static_cast<int64_t>(zip_field(header, 28, 2)));  // its extra fields
  if (member.method != Z_DEFLATED) return;
  packed_.resize(std::min(packed_left_, kZipChunk));
  if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) refuse("cannot be unpacked: there is not enough memory");
}

int64_t ZipContents::inflate_to(Bytef* to, int64_t count) {
  stream_.next_out = to;
  stream_.avail_out = count;
  for (int status = Z_OK; status == Z_OK && stream_.avail_out > 0; status = inflate(&stream_, Z_NO_FLUSH)) {
    if (stream_.avail_in > 0) continue;
    stream_.next_in = packed_.data();
    stream_.avail_in = file_.read(packed_.data(), std::min(packed_left_, kZipChunk));
    packed_left_ -= stream_.avail_in;
  }
  return count - stream_.avail_out;
}

int64_t ZipContents::read(void* to, int64_t count) {
  count = std::min(count, left_);
  for (int64_t done = 0; done < count; done += kZipChunk) {
    Bytef* next = static_cast<Bytef*>(to) + done;
    const int64_t wanted = std::min(count - done, kZipChunk);
    if ((member_.method == Z_DEFLATED ? inflate_to(next, wanted) : file_.read(next, wanted)) != wanted)
      refuse("is damaged: it does not unpack to the size in the directory");
    crc_ = crc32(crc_, next, wanted);
  }
  left_ -= count;
  if (left_ == 0 && crc_ != member_.crc) refuse("is damaged: its CRC does not match");
  return count;
}

}  // namespace spool::detail
