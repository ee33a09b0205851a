#include <spool/core/text.h>
#include <spool/io/input_file.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace spool::detail {
namespace {

constexpr double kMostFromPipe = 0x1p32;

}  // namespace

std::string system_message() { return std::generic_category().message(errno); }

InputFile::InputFile(const char* op, const std::string& path, Gzip gzip)
    : ByteSource(op, path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) refuse("cannot be opened: ", system_message());
  struct stat status {};
  if (fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode)) size_ = status.st_size;
  if (gzip == Gzip::kUnpacked) stream_ = gzdopen(descriptor_, "rb");  // which passes other files through
  if (stream_ != nullptr) gzbuffer(stream_, 1 << 17);
}

InputFile::~InputFile() { stream_ != nullptr ? gzclose(stream_) : close(descriptor_); }

int64_t InputFile::read(void* to, int64_t count) {
  int64_t done = 0;
  while (done < count) {
    char* next = static_cast<char*>(to) + done;
    const auto wanted = static_cast<unsigned>(std::min<int64_t>(count - done, 1 << 30));
    const int64_t got = stream_ != nullptr ? gzread(stream_, next, wanted) : ::read(descriptor_, next, wanted);
    if (got < 0 && stream_ == nullptr && errno == EINTR) continue;
    if (got < 0 && stream_ == nullptr) refuse("cannot be read: ", system_message());
    if (got <= 0) break;
    done += got;
  }
  int code = Z_OK;
  if (stream_ != nullptr) gzerror(stream_, &code);
  if (code == Z_ERRNO) refuse("cannot be read: ", system_message());
  if (code == Z_BUF_ERROR) refuse("is cut short: its gzip stream ends too soon");
  if (code != Z_OK) refuse("is damaged: its gzip stream does not unpack");
  position_ += done;
  return done;
}

void InputFile::expect(double bytes, const std::string& what) const {
  const double total = static_cast<double>(position_) + bytes;
  const auto size = static_cast<double>(size_);
  if (size_ < 0) {
    if (total > kMostFromPipe) refuse("is not a file on disk, and ", what, " is past the limit of 4 GiB for those");
  } else if (stream_ == nullptr || gzdirect(stream_) != 0) {
    check_room(bytes, size_ - position_, what);
  } else if (total > most_unpacked_bytes(size)) {
    refuse("would unpack from ", readable_bytes(size), " to at least ", readable_bytes(total), " for ", what,
           ", which is past the limit of ", kMostUnpackingRatio, " times; if that is right, unpack it first");
  }
}

void InputFile::skip(int64_t count) {
  position_ += count;
  if (lseek(descriptor_, position_, SEEK_SET) < 0) refuse("cannot be read: ", system_message());
}

std::string InputFile::text_at(uint64_t place, size_t length) {
  skip(static_cast<int64_t>(std::min<uint64_t>(place, size_)) - position_);
  std::string text(length, '\0');
  text.resize(read(text.data(), std::ssize(text)));
  return text;
}

std::shared_ptr<std::byte> InputFile::map() const {
  void* memory = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor_, 0);
  if (memory == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(memory), [size = size_](std::byte* first) { munmap(first, size); }};
}

}  // namespace spool::detail
