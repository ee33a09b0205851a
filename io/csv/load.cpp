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
    if (std::abs(reading.value) >= 0x1p53 && rounded_.line == 0 && is_rounded(text, reading.value))
      rounded_ = {text, line};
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

  static std::string example(const Example& first) { return concat(excerpt(first.text), " on line ", first.line); }
  std::string example(CellKind kind) const { return example(firsts_[static_cast<size_t>(kind)]); }

  /// Times in nanoseconds and identifiers fit 64 bits, and need all their digits.
  static bool is_rounded(std::string_view text, double value) {
    const std::optional<int64_t> exact = read_integer(text);
    return exact && (value >= 0x1p63 || static_cast<int64_t>(value) != *exact);
  }

  std::string fault(std::optional<char> given, char mark) const {
    if (has(kWord) && !is_utf8(firsts_[static_cast<size_t>(kWord)].text))
      return concat(example(kWord), ", ", kEncodingAdvice);
    if (has(kWord)) {
      return concat(example(kWord), ", which is not a number; if it marks a gap, set the option `missing`",
                    kinds_[0] == kWord ? ", or if that line is the header, `skip_lines`" : "");
    }
    if (rounded_.line != 0 && !has(kPoint) && !has(kComma))
      return example(rounded_) + ", which float64 would round; read it with `integers` or `text`";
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
  Example rounded_;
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

void check_width(const InputFile& file, const CsvLayout& layout, const CsvRow& row) {
  if (layout.fits(row)) return;
  file.refuse("has ", row.cells.size(), " cells on line ", row.line, ", where its table has ", layout.width,
              "; the line opens with ", excerpt(row.cells[0].text), ", and the delimiter is ",
              json_string({&layout.delimiter, 1}));
}

/// Fills in the names and the rows. pandas writes a missing value in a single column as `""`, and a row of them as
/// empty cells. But so does a spreadsheet write a spacer, and its margin below the table.
std::vector<ColumnReader> read_columns(const InputFile& file, CsvData& data, const CsvOptions& options) {
  const std::optional<int64_t> footer = options.skip_footer;
  const CsvLayout& layout = data.layout;
  CsvRow row;
  CsvRows reader = data.reader(row);
  if (layout.has_unnamed_labels) row.cells.insert(row.cells.begin(), CsvCell{});
  if (layout.has_header) check_width(file, layout, row);
  row.cells.resize(layout.width);
  for (const CsvCell& cell : row.cells) data.names.push_back(cell.unescaped());

  int64_t left = footer > 0 ? count_rows(reader) - *footer : INT64_MAX;
  std::vector<ColumnReader> columns(layout.width);
  const size_t lines = std::count(data.text.begin(), data.text.end(), '\n');
  for (ColumnReader& column : columns) column.reserve(std::min(lines + 1, data.text.size() / layout.width));
  const auto add = [&](const CsvRow& each) {
    for (size_t k = 0; k < layout.width; ++k) columns[k].add(each.cells[k].content(), each.line, layout.width > 1);
    data.lines.push_back(each.line);
  };
  const CsvRow gap{std::vector<CsvCell>(layout.width)};
  int64_t gaps = 0;
  int64_t filled = 0;
  std::array<CsvRow, 4> last;
  while (left > 0 && reader.next(row, true)) {
    if (row.extent() == 0) {
      if (layout.width == 1 && row.cells.size() == 1) add(row);
      if (layout.width > 1 && layout.fits(row) && options.keep_empty_rows != false) ++gaps;
      continue;
    }
    check_width(file, layout, row);
    row.cells.resize(layout.width);
    if (gaps > 0 && !options.keep_empty_rows) {
      file.refuse("has a row of empty cells above line ", row.line,
                  ", which may be missing values or a spacer; set the option `keep_empty_rows`");
    }
    for (; gaps > 0; --gaps) add(gap);
    add(row);
    --left;
    std::swap(row, last[filled++ % last.size()]);
  }
  data.rows = std::ssize(data.lines);
  if (!reader.fault().empty()) file.refuse(reader.fault());
  for (int64_t back = footer ? 0 : std::min(std::ssize(last), filled - 1); back > 0; --back) {
    const CsvRow& each = last[(filled - back) % last.size()];
    if (back == 1 || last[(filled - 1) % last.size()].extent() == 1) refuse_footer(file, each, back);
  }
  return columns;
}

}  // namespace

Table load_csv(const std::string& path, const CsvOptions& options) try {
  check(options);
  InputFile file("load_csv", path, Gzip::kUnpacked);
  const auto data = std::make_shared<CsvData>();
  data->path = path;
  data->text = read_text(file, options.encoding);
  data->missing = options.missing;
  data->layout = find_layout(file, data->text, options);
  std::vector<ColumnReader> columns = read_columns(file, *data, options);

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
  data->columns.reserve(end - first);
  for (size_t k = first; k < end; ++k) {
    const char likely = likely_mark(columns[k], shows_point, shows_comma, data->layout.delimiter);
    data->columns.push_back(columns[k].finish(k, options.decimal, likely));
  }
  return Table(data);
} catch (const std::bad_alloc&) {
  fail("load_csv", path, " does not fit in memory");
}

}  // namespace spool::io
