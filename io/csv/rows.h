// Cuts text into rows of cells: RFC 4180, with any delimiter and line end, and with spaces round cells.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail {

inline constexpr size_t kMostCsvColumns = 1 << 20;

struct CsvCell {
  std::string_view text;  // without the quotes and spaces round it
  bool is_quoted = false;
  bool is_marked_missing = false;

  /// Empty if the user has named it as a mark of a missing value.
  std::string_view content() const { return is_marked_missing ? std::string_view() : text; }

  /// With doubled quotes made single, and '\n' for each line end.
  std::string unescaped() const;
};

struct CsvRow {
  std::vector<CsvCell> cells;
  int64_t line = 0;  // where it starts, from 1
  bool follows_gap = false;

  /// How many cells there are, without the empty ones at the end.
  size_t extent() const;
};

class CsvRows {
 public:
  /// With a space as the delimiter, any run of spaces and tabs is one.
  CsvRows(std::string_view text, char delimiter, std::span<const std::string> missing);

  void skip_lines(int64_t count);

  /// Passes over blank lines, and unless they are wanted, over rows of empty cells such as `,,` and `""`.
  /// False at the end of the text, or at a fault.
  bool next(CsvRow& row, bool wants_empty = false);
  /// What stopped `next`, or nothing.
  const std::string& fault() const { return fault_; }

 private:
  void read_cell(CsvCell& cell);
  bool read_quoted(CsvCell& cell);
  void pass_line_end();
  const char* past_spaces(const char* at) const;
  bool ends_cell(const char* at) const { return at == end_ || ends_cell_[static_cast<uint8_t>(*at)]; }

  const char* at_;
  const char* end_;
  char delimiter_;
  std::span<const std::string> missing_;
  std::array<bool, 256> ends_cell_{};
  int64_t line_ = 1;
  std::string fault_;
};

}  // namespace spool::detail
