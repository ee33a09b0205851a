#pragma once

#include <spool/io/input_file.h>

#include <string_view>

namespace spool::detail {

/// The whole of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, as UTF-8 with no byte order mark.
std::string read_as_utf8(InputFile& file);

/// Equal for names that differ in letter case alone.
std::string folded_case(std::string_view text);

}  // namespace spool::detail
