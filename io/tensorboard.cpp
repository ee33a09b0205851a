// An event file is a row of TFRecords, each of which holds one Event in the encoding of Protocol Buffers. The numbers
// of the fields are from TensorBoard's event.proto and summary.proto.
#include <spool/core/text.h>
#include <spool/io/input_file.h>
#include <spool/io/output_file.h>
#include <spool/io/tensorboard.h>

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <mutex>

namespace spool::io {

using namespace detail;

namespace {

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// A field opens with its number, and 3 bits for its kind.
std::string field(int number, int64_t value) { return varint(number << 3) + varint(value); }
std::string field(int number, double value) { return varint(number << 3 | 1) + bytes_of(value); }
std::string field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}
std::string field(int number, float value) { return varint(number << 3 | 5) + bytes_of(value); }

/// CRC-32C, which is not zlib's CRC, rotated and offset as TFRecord has it.
std::string masked_crc(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82f63b78U;
  }
  return bytes_of((~crc >> 15 | ~crc << 17) + 0xa282ead8U);
}

std::chrono::nanoseconds now() { return std::chrono::system_clock::now().time_since_epoch(); }

std::string record(int64_t step, const std::string& content) {
  const std::string event = field(1, std::chrono::duration<double>(now()).count()) + field(2, step) + content;
  const std::string length = bytes_of(uint64_t{event.size()});
  return length + masked_crc(length) + event + masked_crc(event);
}

}  // namespace

SummaryWriter::SummaryWriter(const std::string& folder, std::optional<int64_t> purge_step) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("SummaryWriter", "the folder ", folder, " cannot be made: ", error.message());
  const std::string stamp = std::to_string(now().count());  // TensorBoard reads files in the order of their names
  path_ = concat(folder, "/events.out.tfevents.", stamp.substr(0, 10), ".", stamp.substr(10), ".",
                 std::to_string(getpid()));
  descriptor_ = open(path_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail("SummaryWriter", path_, " cannot be written: ", system_message());
  constexpr int64_t kSessionStart = 1;
  try {
    append(record(0, field(3, std::string("brain.Event:2"))));
    // Twice, since one of TensorBoard's readers takes the first start that it meets for that of the first run.
    for (int copy = 0; purge_step && copy < 2; ++copy) append(record(*purge_step, field(7, field(1, kSessionStart))));
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

SummaryWriter::~SummaryWriter() { close(descriptor_); }

void SummaryWriter::add_scalar(const std::string& tag, double value, int64_t step) const {
  if (!is_utf8(tag)) fail("add_scalar", "the tag ", excerpt(tag), " is not UTF-8");
  append(record(step, field(5, field(1, field(1, tag) + field(2, static_cast<float>(value))))));
}

void SummaryWriter::add_scalar(const std::string& tag, const Tensor& value, int64_t step) const {
  const OpScope scope("add_scalar");
  add_scalar(tag, value.item<double>(), step);
}

void SummaryWriter::append(const std::string& records) const {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const off_t length = lseek(descriptor_, 0, SEEK_END);
  if (write_fully(descriptor_, records)) return;
  const std::string reason = system_message();
  [[maybe_unused]] const int ignored = ftruncate(descriptor_, length);  // half a record would hide all after it
  fail("SummaryWriter", path_, " cannot be written: ", reason);
}

}  // namespace spool::io
