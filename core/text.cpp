#include <spool/core/error.h>
#include <spool/core/text.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <iomanip>
#include <mutex>
#include <set>

namespace spool::detail {
namespace {

/// Of the character that `text` opens with, or 0 if it is ill-formed (RFC 3629).
size_t character_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return 1;
  const size_t length = lead >= 0xf0 ? 4 : (lead >= 0xe0 ? 3 : 2);
  if (lead < 0xc0 || lead > 0xf4 || text.size() < length) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr std::array<uint32_t, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};
  return code < kLeast[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

/// Both formats escape quotes and backslashes alike. `other` writes any other byte.
template <class Other>
std::string in_quotes(std::string_view text, const Other& other) {
  std::string result(1, '"');
  for (const char byte : valid_utf8(text))
    result += byte == '"' || byte == '\\' ? std::string{'\\', byte} : other(byte);
  return result + '"';
}

bool is_control(char byte) { return static_cast<uint8_t>(byte) < ' '; }

}  // namespace

bool is_utf8(std::string_view text) {
  for (size_t length = 0; !text.empty(); text.remove_prefix(length)) {
    uint64_t eight = ~uint64_t{0};
    if (text.size() >= 8) std::memcpy(&eight, text.data(), 8);
    length = (eight & 0x8080808080808080) == 0 ? 8 : character_length(text);  // ASCII goes quickly
    if (length == 0) return false;
  }
  return true;
}

std::string valid_utf8(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = character_length(text);
    result += length > 0 ? text.substr(0, length) : "\xef\xbf\xbd";
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string json_string(std::string_view text) {
  return in_quotes(text, [](char byte) {
    return is_control(byte) ? concat("\\u", std::hex, std::setfill('0'), std::setw(4), int{byte})
                            : std::string(1, byte);
  });
}

std::string dot_string(std::string_view text) {
  return in_quotes(text, [](char byte) -> std::string {
    if (byte == '&') return "&amp;";  // Graphviz reads entities in any label
    return byte == '\n' ? "\\n" : std::string(1, is_control(byte) ? ' ' : byte);
  });
}

std::string excerpt(std::string_view text) {
  constexpr size_t kMost = 120;
  std::string shown = valid_utf8(text.substr(0, kMost));
  std::replace_if(shown.begin(), shown.end(), is_control, ' ');
  return concat("'", shown, text.size() > kMost ? "...'" : "'");
}

std::string listed(const std::vector<std::string>& items) {
  constexpr size_t kMost = 100;
  std::string text;
  for (size_t k = 0; k < std::min(items.size(), kMost); ++k) text += concat(k > 0 ? ", " : "", items[k]);
  return items.size() > kMost ? concat(text, " and ", items.size() - kMost, " more") : text;
}

std::string readable_bytes(double bytes) {
  constexpr std::array kUnits{"B", "kB", "MB", "GB", "TB"};
  size_t unit = 0;
  for (; bytes >= 1000 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return concat(std::fixed, std::setprecision(unit == 0 ? 0 : 1), bytes, " ", kUnits[unit]);
}

const char* interned(std::string_view name) {
  static std::mutex mutex;
  static auto* const names = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return names->emplace(name).first->c_str();
}

}  // namespace spool::detail
