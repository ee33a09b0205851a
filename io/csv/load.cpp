#include <spool/core/text.h>
#include <spool/io/csv/data.h>
#include <spool/io/csv/encoding.h>
#include <spool/io/csv/number.h>

#include <algorithm>
#include <cmath>

namespace spool::io {

using namespace detail;

namespace {

using enum CellKind;

/// A column while it is read: whether 1.234 is about one or a thousand depends on the cells still to come.
class ColumnReader {
 public:
  void add(std::string_view text, int64_t line, bool spaces_group) {
    const CellReading reading = read_number(text, spaces_group);
    values_.push_back(reading.value);
    kinds_.push_back(reading.kind);
    Example& first = firsts_[static_cast<size_t>(reading.kind)];
    if (first.line == 0) first = {text, line};
    is_blank_ = is_blank_ && text.empty();
  }

  void reserve(size_t rows) {
    values_.reserve(rows);
    kinds_.reserve(rows);
  }

  bool is_blank() const { return is_blank_; }
  bool has(CellKind kind) const { return firsts_[static_cast<size_t>(kind)].line != 0; }

  /// The decimal mark that the column's own cells show, or 0.
  char own_mark() const { return has(kWord) || has(kPoint) == has(kComma) ? '\0' : (has(kPoint) ? '.' : ','); }

  /// `likely` is the mark to take if the column shows none, or 0.
  CsvColumn finish(size_t cell, std::optional<char> given, char likely) {
    const char mark = given.value_or(own_mark() != '\0' ? own_mark() : likely);
    const CellKind grouped = mark == '.' ? kMaybeComma : kMaybePoint;
    for (size_t row = 0; has(grouped) && row < values_.size(); ++row) {
      if (kinds_[row] == grouped) values_[row] = std::round(values_[row] * 1000);
    }
    const bool has_numbers = has(kWhole) || has(kPoint) || has(kComma) || has(kMaybePoint) || has(kMaybeComma);
    const bool is_text = has(kWord) && !has_numbers && !resembles_number(firsts_[static_cast<size_t>(kWord)].text);
    return {cell, std::move(values_), fault(given, mark), is_text};
  }

 private:
  struct Example {
    std::string_view text;
    int64_t line = 0;
  };

  std::string example(CellKind kind) const {
    const Example& first = firsts_[static_cast<size_t>(kind)];
    return concat(excerpt(first.text), " on line ", first.line);
  }

  std::string fault(std::optional<char> given, char mark) const {
    if (has(kWord)) {
      return concat(example(kWord), ", which is not a number",
                    kinds_[0] == kWord ? "; if that line is the header, set the option `skip_lines`" : "");
    }
    if (const CellKind other = given == '.' ? kComma : kPoint; given && has(other)) {
      return concat(example(other), ", though the decimal mark is '", *given, "'");
    }
    if (has(kPoint) && has(kComma)) return example(kPoint) + " and " + example(kComma) + ", whose decimal marks differ";
    if (mark != '\0' || !(has(kMaybePoint) || has(kMaybeComma))) return {};
    return example(has(kMaybeComma) ? kMaybeComma : kMaybePoint) +
           ", whose mark may be decimal or may group thousands; set the option `decimal`";
  }

  std::vector<double> values_;
  std::vector<CellKind> kinds_;
  std::array<Example, static_cast<size_t>(kCount)> firsts_{};
  bool is_blank_ = true;
};

/// For a column with only the likes of 1.234 or 1,234: what the other columns show, or else what goes with the
/// delimiter. Between semicolons, points elsewhere prove little: they may be dates.
char likely_mark(const ColumnReader& column, bool others_show_point, bool others_show_comma, char delimiter) {
  const bool has_points = column.has(kMaybePoint);
  const bool has_commas = column.has(kMaybeComma);
  if (others_show_point && !others_show_comma) return delimiter == ';' ? '\0' : '.';
  if (others_show_comma && !others_show_point) return has_points && delimiter != ';' ? '\0' : ',';
  if (delimiter == ';') return has_points || others_show_point ? '\0' : ',';
  return has_commas || others_show_comma ? '\0' : '.';
}

void check(const CsvOptions& options) {
  if (options.decimal && options.decimal != '.' && options.decimal != ',') {
    fail("load_csv", "the decimal mark ", excerpt({&*options.decimal, 1}), " is neither '.' nor ','");
  }
  if (const char c = options.delimiter.value_or(','); c == '"' || c == '\n' || c == '\r' || (c & 0x80) != 0) {
    fail("load_csv", "the byte ", static_cast<int>(static_cast<uint8_t>(c)), " cannot be a delimiter");
  }
  if (options.skip_lines.value_or(0) < 0) fail("load_csv", "skip_lines is ", *options.skip_lines);
  if (options.skip_footer.value_or(0) < 0) fail("load_csv", "skip_footer is ", *options.skip_footer);
}

int64_t count_rows(CsvRows reader) {
  int64_t count = 0;
  for (CsvRow row; reader.next(row);) ++count;
  return count;
}

/// For one of the last rows. A note that a spreadsheet has padded is as wide as the table.
void refuse_footer(const InputFile& file, const CsvRow& row, size_t from_end) {
  const auto is_filled = [](const CsvCell& cell) { return !cell.text.empty(); };
  const std::string_view label = std::find_if(row.cells.begin(), row.cells.end(), is_filled)->text;
  bool is_footer = row.cells.size() > 1 && std::count_if(row.cells.begin(), row.cells.end(), is_filled) == 1 &&
                   (label.find(": ") != std::string_view::npos || label.starts_with('*'));
  for (const char* word : {"total", "totals", "total:", "grand total", "sum"})
    is_footer = is_footer || folded_case(label) == folded_case(word);
  if (!is_footer) return;
  file.refuse("has ", excerpt(label), " on line ", row.line,
              ", which may not be data; set the option `skip_footer` to ", from_end, ", or to 0 to keep it");
}

/// Fills in the names and the count of rows.
std::vector<ColumnReader> read_columns(const InputFile& file, CsvData& data, std::optional<int64_t> footer) {
  const CsvLayout& layout = data.layout;
  std::vector<ColumnReader> columns(layout.width);
  data.names.resize(layout.width);
  CsvRows reader = data.reader();
  bool is_header = layout.has_header;
  const int64_t most = footer > 0 ? count_rows(reader) - (is_header ? 1 : 0) - *footer : INT64_MAX;
  const size_t lines = std::count(data.text.begin(), data.text.end(), '\n');
  for (ColumnReader& column : columns) column.reserve(std::min(lines + 1, data.text.size() / layout.width));
  CsvRow row;
  std::array<CsvRow, 4> last;
  for (; (is_header || data.rows < most) && reader.next(row); is_header = false) {
    if (!layout.fits(row)) {
      file.refuse("has ", row.cells.size(), " cells on line ", row.line, ", where its table has ", layout.width,
                  "; the line opens with ", excerpt(row.cells[0].text), ", and the delimiter is ",
                  json_string({&layout.delimiter, 1}));
    }
    row.cells.resize(layout.width);
    if (is_header) {
      for (size_t k = 0; k < layout.width; ++k) data.names[k] = row.cells[k].unescaped();
      continue;
    }
    for (size_t k = 0; k < layout.width; ++k) columns[k].add(row.cells[k].text, row.line, layout.width > 1);
    std::swap(row, last[data.rows++ % last.size()]);
  }
  if (!reader.fault().empty()) file.refuse(reader.fault());
  for (int64_t back = footer ? 0 : std::min(std::ssize(last), data.rows - 1); back > 0; --back) {
    const CsvRow& each = last[(data.rows - back) % last.size()];
    if (back == 1 || last[(data.rows - 1) % last.size()].extent() == 1) refuse_footer(file, each, back);
  }
  return columns;
}

}  // namespace

Table load_csv(const std::string& path, const CsvOptions& options) try {
  check(options);
  InputFile file("load_csv", path, InputFile::Gzip::kUnpacked);
  const auto data = std::make_shared<CsvData>();
  data->path = path;
  data->text = read_as_utf8(file);
  data->layout = find_layout(file, data->text, options);
  std::vector<ColumnReader> columns = read_columns(file, *data, options.skip_footer);

  // Spreadsheets leave blank columns beside a table.
  size_t first = 0;
  size_t end = columns.size();
  const auto is_margin = [&](size_t k) { return first < end && data->names[k].empty() && columns[k].is_blank(); };
  while (is_margin(end - 1)) --end;
  while (is_margin(first)) ++first;
  data->names = {data->names.begin() + first, data->names.begin() + end};

  const auto any_shows = [&](char mark) {
    return std::any_of(columns.begin(), columns.end(), [&](const ColumnReader& c) { return c.own_mark() == mark; });
  };
  const bool shows_point = any_shows('.');
  const bool shows_comma = any_shows(',');
  for (size_t k = first; k < end; ++k) {
    const char likely = likely_mark(columns[k], shows_point, shows_comma, data->layout.delimiter);
    data->columns.push_back(columns[k].finish(k, options.decimal, likely));
  }
  return Table(data);
} catch (const std::bad_alloc&) {
  fail("load_csv", path, " does not fit in memory");
}

}  // namespace spool::io
