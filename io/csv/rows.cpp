#include <spool/core/error.h>
#include <spool/io/csv/rows.h>

#include <algorithm>

namespace spool::detail {
namespace {

bool is_line_end(char byte) { return byte == '\n' || byte == '\r'; }

std::string_view without_spaces(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\u00a0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

inline std::string_view trimmed(std::string_view text) {
  const auto is_visible = [](char byte) { return static_cast<signed char>(byte) > ' '; };
  return !text.empty() && is_visible(text.front()) && is_visible(text.back()) ? text : without_spaces(text);
}

}  // namespace

std::string CsvCell::unescaped() const {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    result += text[at] == '\r' ? '\n' : text[at];
    if (is_quoted && (text[at] == '"' || text.substr(at, 2) == "\r\n")) ++at;
  }
  return result;
}

size_t CsvRow::extent() const {
  size_t count = cells.size();
  while (count > 0 && cells[count - 1].text.empty()) --count;
  return count;
}

CsvRows::CsvRows(std::string_view text, char delimiter, std::span<const std::string> missing)
    : at_(text.begin()), end_(text.end()), delimiter_(delimiter), missing_(missing) {
  for (const char byte : {'\n', '\r', delimiter, delimiter == ' ' ? '\t' : delimiter}) {
    ends_cell_[static_cast<uint8_t>(byte)] = true;
  }
}

void CsvRows::skip_lines(int64_t count) {
  for (; count > 0 && at_ != end_; --count) {
    at_ = std::find_if(at_, end_, is_line_end);
    pass_line_end();
  }
}

bool CsvRows::next(CsvRow& row, bool wants_empty) {
  for (row.follows_gap = false; at_ != end_ && fault_.empty(); row.follows_gap = true) {
    row.cells.clear();
    row.line = line_;
    for (bool has_more = true; has_more && fault_.empty();) {
      read_cell(row.cells.emplace_back());
      if (delimiter_ == ' ') at_ = past_spaces(at_);
      has_more = at_ != end_ && !is_line_end(*at_);
      if (has_more && delimiter_ != ' ') ++at_;
      if (row.cells.size() > kMostCsvColumns) {
        fault_ = concat("has more cells on line ", row.line, " than the limit of ", kMostCsvColumns);
      }
    }
    pass_line_end();
    for (const std::string& mark : missing_) {
      for (CsvCell& cell : row.cells) cell.is_marked_missing = cell.is_marked_missing || cell.text == mark;
    }
    if (delimiter_ == ' ' && row.cells.size() > 1 && row.cells[0].text == "#" && !row.cells[0].is_quoted) {
      row.cells[1].text = {row.cells[0].text.begin(), row.cells[1].text.end()};  // as NumPy writes a header
      row.cells.erase(row.cells.begin());
    }
    const bool is_blank = row.cells.size() == 1 && !row.cells[0].is_quoted;
    if (fault_.empty() && (row.extent() > 0 || (wants_empty && !is_blank))) return true;
  }
  return false;
}

inline void CsvRows::read_cell(CsvCell& cell) {
  at_ = past_spaces(at_);
  if (at_ != end_ && *at_ == '"' && read_quoted(cell)) return;
  const char* first = at_;
  const char* last = first;
  while (!ends_cell(last)) ++last;
  at_ = last;
  cell.text = trimmed({first, last});
}

/// False if the quotes are only a part of the cell, as in "Big" Jim.
bool CsvRows::read_quoted(CsvCell& cell) {
  const char* close = std::find(at_ + 1, end_, '"');
  while (end_ - close > 1 && close[1] == '"') close = std::find(close + 2, end_, '"');
  const std::string_view inside(at_ + 1, close);
  if (close != end_ && (ends_cell(close + 1) || ends_cell(past_spaces(close + 1)))) {
    for (size_t k = 0; k < inside.size(); ++k) line_ += is_line_end(inside[k]) && inside.substr(k, 2) != "\r\n" ? 1 : 0;
    cell = {trimmed(inside), true};
    at_ = past_spaces(close + 1);
    return true;
  }
  if (close == end_ || std::any_of(inside.begin(), inside.end(), [&](const char& byte) { return ends_cell(&byte); })) {
    fault_ = concat("has a quote on line ", line_, " that is not closed at the end of its cell");
  }
  return false;
}

void CsvRows::pass_line_end() {
  if (at_ == end_) return;
  at_ += end_ - at_ > 1 && at_[0] == '\r' && at_[1] == '\n' ? 2 : 1;
  ++line_;
}

const char* CsvRows::past_spaces(const char* at) const {
  while (at != end_ && (*at == ' ' || (*at == '\t' && delimiter_ != '\t'))) ++at;
  return at;
}

}  // namespace spool::detail
