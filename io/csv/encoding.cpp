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

std::string read_bytes(InputFile& file, bool may_have_zeros) {
  const int64_t size = file.size();
  if (size > kMostBytes) file.refuse("has ", size, " bytes, past the limit of 8 GiB");
  std::string bytes;
  for (int64_t got = kChunk; got == kChunk;) {
    const size_t before = bytes.size();
    if (before == kChunk) bytes.reserve(std::max<int64_t>(size, 0) + kChunk);
    bytes.resize(before + kChunk);
    got = file.read(&bytes[before], kChunk);
    bytes.resize(before + got);
    file.expect(0, "its text");
    if (std::ssize(bytes) > kMostBytes) file.refuse("unpacks to more than the limit of 8 GiB");
    if (bytes.starts_with("PK\3\4")) file.refuse("is a zip archive, such as an Excel workbook; export it as CSV");
    if (const size_t zero = bytes.find('\0', before); zero != std::string::npos && !may_have_zeros)
      file.refuse("is not text in UTF-8: its byte ", zero, R"( is zero; if it is "UTF-16", set the option `encoding`)");
  }
  return bytes;
}

}  // namespace

std::string read_text(InputFile& file, const std::optional<std::string>& encoding) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  std::string text = read_bytes(file, encoding.has_value());
  if (encoding) {
    const std::string bytes = std::exchange(text, {});
    if (const size_t left = convert_text(bytes, encoding->c_str(), "UTF-8", text); left > 0)
      file.refuse("cannot be read in the `encoding` ", excerpt(*encoding), ", at its byte ", bytes.size() - left);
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
