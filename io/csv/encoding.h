#pragma once

#include <spool/io/input_file.h>

#include <optional>
#include <string_view>

namespace spool::detail {

/// The whole of a file, with no byte order mark. With an encoding it becomes UTF-8, and else its bytes stay as they
/// are.
std::string read_text(InputFile& file, const std::optional<std::string>& encoding);

inline constexpr const char* kEncodingAdvice =
    R"(which is not UTF-8; set the option `encoding`, such as "WINDOWS-1252")";

/// Equal for names that differ in letter case alone.
std::string folded_case(std::string_view text);

}  // namespace spool::detail
