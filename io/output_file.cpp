#include <spool/io/input_file.h>
#include <spool/io/output_file.h>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <filesystem>
#include <random>

namespace spool::detail {

static_assert(std::endian::native == std::endian::little);

namespace fs = std::filesystem;

namespace {

/// A save locks its draft until it ends, so one that can be locked was left by a save that was killed.
void remove_if_abandoned(const std::string& draft) {
  const int descriptor = open(draft.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return;
  struct stat opened {};
  struct stat named {};
  if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 && fstat(descriptor, &opened) == 0 &&
      lstat(draft.c_str(), &named) == 0 && opened.st_ino == named.st_ino)
    unlink(draft.c_str());
  close(descriptor);
}

}  // namespace

OutputFile::OutputFile(const char* op, std::string path) : op_(op), path_(std::move(path)) {
  struct stat old {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  check(exists || (errno == ENOENT && !path_.empty()));
  if (exists && !S_ISREG(old.st_mode)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    check(descriptor_ >= 0);
    return;
  }
  check(!exists || access(path_.c_str(), W_OK) == 0);  // renaming would pass over a read-only file
  std::error_code ignored;
  fs::path target = fs::absolute(path_, ignored);
  while (fs::is_symlink(target, ignored)) target = target.parent_path() / fs::read_symlink(target, ignored);
  target_ = target;
  std::random_device entropy;
  own_draft_ = target.parent_path() / concat(".spool-", std::hex, entropy(), entropy());
  draft_ = target.parent_path() / concat(".spool-", std::hex, std::hash<std::string>{}(target.filename()));
  remove_if_abandoned(draft_);

  // A file with no name leaves nothing behind after a kill. Not every file system has those.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(target.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  }
  const bool needs_name = descriptor_ < 0;
  if (needs_name) descriptor_ = open(own_draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  check(descriptor_ >= 0);
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) draft_ = own_draft_;
  if (needs_name) {
    name_draft(own_draft_);
    if (draft_ != own_draft_) unlink(own_draft_.c_str());
  }
  if (exists) fchmod(descriptor_, old.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (has_name_) unlink(draft_.c_str());
  close(descriptor_);
}

void OutputFile::check(bool has_worked) const {
  if (!has_worked) fail(op_, path_, " cannot be written: ", system_message());
}

/// The usual name lets the next save find the draft. Another save of the same file may have it just now.
void OutputFile::name_draft(const std::string& source) {
  const auto link_as = [&](const std::string& name) {
    return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
  };
  if (!link_as(draft_)) {
    draft_ = own_draft_;
    check(source == own_draft_ || link_as(draft_));
  }
  has_name_ = true;
}

void OutputFile::write(std::string_view bytes) { check(write_fully(descriptor_, bytes)); }

void OutputFile::commit() {
  if (target_.empty()) return;
  check(fsync(descriptor_) == 0 || errno == EINVAL);
  if (!has_name_) name_draft(concat("/proc/self/fd/", descriptor_));
  check(rename(draft_.c_str(), target_.c_str()) == 0);
  has_name_ = false;
  if (const int folder = open(fs::path(target_).parent_path().c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);  // so that the new name outlasts a power cut
    close(folder);
  }
}

bool write_fully(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t done = write(descriptor, bytes.data(), bytes.size());
    if (done < 0 && errno != EINTR) return false;
    bytes.remove_prefix(std::max<ssize_t>(done, 0));
  }
  return true;
}

DenseBytes::DenseBytes(const Tensor& values) : dense_(values.detach().cpu().contiguous()) {}

std::string_view DenseBytes::view() const {
  return {reinterpret_cast<const char*>(host_data(dense_)),
          static_cast<size_t>(dense_.numel() * dense_.element_size())};
}

}  // namespace spool::detail
