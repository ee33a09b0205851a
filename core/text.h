// Users' text, on its way into other formats.
#pragma once

#include <string>
#include <string_view>

namespace spool::detail {

/// With each byte that is not part of a well-formed UTF-8 character replaced by U+FFFD.
std::string valid_utf8(std::string_view text);

/// In quotes, such that a JSON parser or Graphviz gives the text back.
std::string json_string(std::string_view text);
std::string dot_string(std::string_view text);

/// Such as "12 B" or "3.4 MB".
std::string readable_bytes(double bytes);

/// A copy that lasts as long as the program. Equal names share one.
const char* interned(std::string_view name);

}  // namespace spool::detail
