#include <spool/core/text.h>
#include <spool/io/csv/encoding.h>

#include <iconv.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <cstring>
#include <cwctype>
#include <utility>

namespace spool::detail {
namespace {

using namespace std::string_view_literals;

constexpr int64_t kMostBytes = int64_t{1} << 33;
constexpr int64_t kChunk = 1 << 20;

/// Appends to `result`, and returns how many bytes of `text` could not be converted.
size_t convert_text(std::string_view text, const char* from, const char* to, std::string& result) {
  iconv_t converter = iconv_open(to, from);
  if (reinterpret_cast<intptr_t>(converter) == -1) return text.size();
  char* in = const_cast<char*>(text.data());
  size_t left = text.size();
  for (size_t before = SIZE_MAX; left > 0 && left < before;) {
    std::array<char, 1 << 14> buffer;
    char* out = buffer.data();
    size_t room = buffer.size();
    before = left;
    iconv(converter, &in, &left, &out, &room);
    result.append(buffer.data(), out);
  }
  iconv_close(converter);
  return left;
}

/// The name of an encoding with wide characters, from a byte order mark or the zero in a first Latin letter.
const char* wide_encoding(std::string_view start) {
  if (start.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (start.starts_with("\0\0\xfe\xff"sv)) return "UTF-32BE";
  const auto is_zero = [&](size_t at) { return start.size() >= 4 && start[at] == 0 && start[at ^ 1] != 0; };
  if (start.starts_with("\xff\xfe") || (is_zero(1) && is_zero(3))) return "UTF-16LE";
  return start.starts_with("\xfe\xff") || (is_zero(0) && is_zero(2)) ? "UTF-16BE" : nullptr;
}

std::string read_bytes(InputFile& file) {
  if (file.size() > kMostBytes) file.refuse("has ", file.size(), " bytes, past the limit of 8 GiB");
  std::string bytes;
  for (int64_t got = kChunk; got == kChunk;) {
    const size_t before = bytes.size();
    if (before == kChunk) bytes.reserve(std::max<int64_t>(file.size(), 0) + kChunk);
    bytes.resize(before + kChunk);
    got = file.read(&bytes[before], kChunk);
    bytes.resize(before + got);
    file.expect(0, "its text");
    if (std::ssize(bytes) > kMostBytes) file.refuse("unpacks to more than the limit of 8 GiB");
    if (bytes.starts_with("PK\3\4")) file.refuse("is a zip archive, such as an Excel workbook; export it as CSV");
    const size_t zero = bytes.find(wide_encoding(bytes) != nullptr ? "\0\0\0\0\0\0\0\0"sv : "\0"sv, before);
    if (zero != std::string::npos) file.refuse("is not text: its byte ", zero, " is zero");
  }
  return bytes;
}

}  // namespace

std::string read_as_utf8(InputFile& file) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  std::string text = read_bytes(file);
  const char* encoding = wide_encoding(text);
  if (encoding == nullptr && !is_utf8(text)) {
    if (text.starts_with(kMark))
      text = valid_utf8(text);
    else
      encoding = "WINDOWS-1252";
  }
  if (encoding != nullptr) {
    const std::string bytes = std::exchange(text, {});
    if (const size_t left = convert_text(bytes, encoding, "UTF-8", text); left > 0) {
      file.refuse("is neither UTF-8 nor ", encoding, ", at its byte ", bytes.size() - left, "; save it as UTF-8");
    }
  }
  size_t marks = 0;
  while (text.compare(marks, kMark.size(), kMark) == 0) marks += kMark.size();
  text.erase(0, marks);
  if (text.ends_with('\x1a')) text.pop_back();  // DOS's end of file
  return text;
}

std::string folded_case(std::string_view text) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  std::string wide;
  convert_text(text, "UTF-8", "WCHAR_T", wide);
  for (size_t at = 0; at < wide.size(); at += sizeof(wint_t)) {
    wint_t letter = 0;
    std::memcpy(&letter, &wide[at], sizeof letter);
    letter = unicode != nullptr ? towlower_l(towupper_l(letter, unicode), unicode) : std::towlower(letter);
    std::memcpy(&wide[at], &letter, sizeof letter);
  }
  return wide;
}

}  // namespace spool::detail
