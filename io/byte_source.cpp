#include <spool/io/byte_source.h>

#include <algorithm>
#include <iomanip>

namespace spool::detail {

void ByteSource::read_all(void* to, int64_t count, const std::string& what) {
  if (const int64_t got = read(to, count); got != count) {
    refuse("is cut short: ", what, " needs ", count, " bytes, and it has ", got);
  }
}

std::string ByteSource::read_text(int64_t count, const std::string& what) {
  expect(static_cast<double>(count), what);
  std::string text(count, '\0');
  read_all(text.data(), count, what);
  return text;
}

bool ByteSource::is_at_end() {
  char spare = 0;
  return read(&spare, 1) == 0;
}

void ByteSource::check_room(double bytes, int64_t left, const std::string& what) const {
  if (bytes > static_cast<double>(left))
    refuse("is cut short: ", what, " needs ", std::fixed, std::setprecision(0), bytes, " bytes, and it has ", left);
}

double most_unpacked_bytes(double size) { return std::max(size * kMostUnpackingRatio, 0x1p24); }

}  // namespace spool::detail
