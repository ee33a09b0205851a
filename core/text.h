// Users' text, on its way into other formats.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace spool::detail {

bool is_utf8(std::string_view text);
/// With each byte that is not part of a well-formed UTF-8 character replaced by U+FFFD.
std::string valid_utf8(std::string_view text);

/// In quotes, such that a JSON parser or Graphviz gives the text back.
std::string json_string(std::string_view text);
std::string dot_string(std::string_view text);

/// For a message: in quotes, on one line, and cut if it is long.
std::string excerpt(std::string_view text);
/// For a message: with commas between them, and only the first of very many.
std::string listed(const std::vector<std::string>& items);

/// Such as "12 B" or "3.4 MB".
std::string readable_bytes(double bytes);

/// A copy that lasts as long as the program. Equal names share one.
const char* interned(std::string_view name);

inline constexpr const char* kDotPreamble =
    "digraph {\n  graph [fontname=\"Helvetica\", fontsize=11, ranksep=0.3];\n"
    "  node [shape=box, style=\"rounded,filled\", fillcolor=white, fontname=\"Helvetica\", fontsize=11];\n";

}  // namespace spool::detail
