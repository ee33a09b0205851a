#include <spool/core/text.h>
#include <spool/io/csv/layout.h>
#include <spool/io/csv/number.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

namespace spool::detail {
namespace {

constexpr size_t kSampleRows = 200;
constexpr size_t kSampleCells = 1 << 21;

struct Counts {
  size_t numbers = 0, words = 0;

  void add(const CsvCell& cell) {
    const CellReading reading = read_number(cell.text);
    numbers += reading.is_number() ? 1 : 0;
    words += reading.kind == CellKind::kWord ? 1 : 0;
  }
};

Counts counts_of(const CsvRow& row) {
  Counts counts;
  for (const CsvCell& cell : row.cells) counts.add(cell);
  return counts;
}

/// The first rows, as one delimiter cuts them.
struct Sample {
  Sample(std::string_view text, char cut_by, int64_t skipped) : delimiter(cut_by) {
    CsvRows reader(text, delimiter);
    reader.skip_lines(skipped);
    std::map<size_t, size_t> cells_by_width;
    size_t cells = 0;
    for (CsvRow row; rows.size() < kSampleRows && cells < kSampleCells && reader.next(row); rows.push_back(row)) {
      cells_by_width[row.cells.size()] += row.cells.size();
      cells += row.cells.size();
    }
    fault = reader.fault();
    size_t most = 0;
    for (const auto& [each, count] : cells_by_width) {
      if (count >= most) std::tie(width, most) = std::pair(each, count);
    }
  }

  /// More is better: rows of one width, and then few words in them.
  std::pair<size_t, double> score() const {
    size_t regular = 0;
    size_t words = 0;
    for (const CsvRow& row : rows) {
      if (width < 2 || row.cells.size() != width) continue;
      ++regular;
      words += counts_of(row).words;
    }
    return {regular, regular == 0 ? 0 : -static_cast<double>(words) / static_cast<double>(regular * width)};
  }

  char delimiter;
  std::vector<CsvRow> rows;
  size_t width = 0;  // of the rows that hold the most cells
  std::string fault;
};

Sample best_sample(std::string_view text, const io::CsvOptions& options) {
  int64_t skipped = options.skip_lines.value_or(0);
  std::optional<char> delimiter = options.delimiter;
  if (text.size() > 5 && text.starts_with("sep=") && (text[5] == '\n' || text[5] == '\r')) {  // Excel's hint
    delimiter = delimiter.value_or(text[4]);
    skipped = std::max<int64_t>(skipped, 1);
  }
  Sample best(text, delimiter.value_or(options.decimal == ',' ? ';' : ','), skipped);
  if (delimiter) return best;
  for (const char other : {',', '|', ';', '\t'}) {  // a tie goes to the later, which is rarer within cells
    if (other == best.delimiter) continue;
    Sample sample(text, other, skipped);
    if (sample.score().first > 0 && sample.score() >= best.score()) best = std::move(sample);
  }
  return best;
}

class Finder {
 public:
  Finder(const InputFile& file, const Sample& sample)
      : file_(file), rows_(sample.rows), layout_{sample.delimiter, 0, false, sample.width, sample.width} {
    const auto is_full = [&](const CsvRow& row) {
      return row.cells.size() == sample.width && row.extent() == sample.width;
    };
    if (std::none_of(rows_.begin(), rows_.end(), is_full)) --layout_.least_width;
    std::vector<Counts> columns(sample.width);
    for (const CsvRow& row : rows_) {
      for (size_t k = 0; k < (layout_.fits(row) ? row.extent() : 0); ++k) columns[k].add(row.cells[k]);
    }
    for (const Counts& column : columns)
      is_numeric_.push_back(column.numbers > 0 && column.numbers + 2 >= column.words);
    has_numbers_ = std::count(is_numeric_.begin(), is_numeric_.end(), true) > 0;
  }

  CsvLayout find(const io::CsvOptions& options) {
    const size_t first = options.skip_lines ? 0 : first_row();
    layout_.lines_before = rows_[first].line - 1;
    layout_.has_header = options.header ? *options.header : is_header(first);
    if (first > 0 && !layout_.has_header) check_title(first);
    return layout_;
  }

 private:
  /// The cells of a row that lie in columns of numbers.
  Counts over_numbers(const CsvRow& row) const {
    Counts counts;
    for (size_t k = 0; k < std::min(row.cells.size(), layout_.width); ++k) {
      if (is_numeric_[k]) counts.add(row.cells[k]);
    }
    return counts;
  }

  /// As a title is, which a spreadsheet pads to the table's width.
  bool is_lone(const CsvRow& row) const {
    return layout_.width > 1 && std::count_if(row.cells.begin(), row.cells.end(),
                                              [](const CsvCell& cell) { return !cell.text.empty(); }) == 1;
  }

  /// A title has words, and is of another width, or else stands apart from a header below it.
  size_t first_row() const {
    size_t first = 0;
    while (!layout_.fits(rows_[first]) && counts_of(rows_[first]).words > 0) ++first;
    for (size_t k = first; k + 1 < rows_.size() && counts_of(rows_[k]).words > 0; ++k) {
      const CsvRow& next = rows_[k + 1];
      const bool is_comment = rows_[k].cells[0].text.starts_with("# ");
      if (layout_.fits(rows_[k]) && !is_lone(rows_[k]) && !is_comment && !(next.follows_gap && has_numbers_)) break;
      const bool names_columns = has_numbers_ ? over_numbers(next).words > 0 : !is_lone(next);
      if (layout_.fits(next) && names_columns && counts_of(next).numbers == 0) first = k + 1;
    }
    return first;
  }

  bool is_header(size_t index) const {
    const CsvRow& row = rows_[index];
    if (!has_numbers_) return true;
    const Counts counts = over_numbers(row);
    if (counts.words > 0 && counts.numbers == 0) return true;
    if (counts.words > 0 || counts_up(index) || (counts.numbers == 0 && is_lone(row) && counts_of(row).words > 0)) {
      file_.refuse("has a line ", row.line, " that may be a header or a row of data; set the option `header`");
    }
    return false;
  }

  /// Whether the numbers in a row are years, or 0, 1, 2..., and those in the next are not.
  bool counts_up(size_t index) const {
    const auto numbers = [](const CsvRow& row) {
      std::vector<double> found;
      for (const CsvCell& cell : row.cells) {
        if (const CellReading reading = read_number(cell.text); reading.is_number()) found.push_back(reading.value);
      }
      return found;
    };
    const auto is_whole = [](double x) { return x == std::floor(x); };
    const auto is_year = [&](double x) { return is_whole(x) && x >= 1900 && x <= 2100; };
    const std::vector<double> own = numbers(rows_[index]);
    if (own.size() < 2 || index + 1 == rows_.size()) return false;
    const std::vector<double> next = numbers(rows_[index + 1]);
    if (std::all_of(own.begin(), own.end(), is_year)) return std::none_of(next.begin(), next.end(), is_year);
    for (size_t k = 0; k < own.size(); ++k) {
      if (own[k] != static_cast<double>(k)) return false;
    }
    return rows_[index].cells[0].text.empty() || !std::all_of(next.begin(), next.end(), is_whole);
  }

  /// What looks like a title above bare rows may be a header, or a row, of the wrong width.
  void check_title(size_t first) const {
    const CsvRow& title = rows_[first - 1];
    if (title.cells[0].text.starts_with("# ")) return;
    if (title.extent() > 1) {
      file_.refuse("has ", title.cells.size(), " cells on line ", title.line, ", and ", layout_.width,
                   " in the rows below; if that line is a title, set the option `skip_lines`");
    }
    const std::span<const CsvCell> cells = rows_[first].cells;
    if (layout_.delimiter == ',' && layout_.width == 2 && cells.size() == 2 &&
        read_number(concat(cells[0].text, ",", cells[1].text)).is_number()) {
      file_.refuse("may be one column ", excerpt(title.cells[0].text), " with decimal commas, or two under a title; ",
                   "set the option `decimal` to ',', or `skip_lines`");
    }
  }

  const InputFile& file_;
  const std::vector<CsvRow>& rows_;
  CsvLayout layout_;
  std::vector<bool> is_numeric_;
  bool has_numbers_;
};

}  // namespace

CsvLayout find_layout(const InputFile& file, std::string_view text, const io::CsvOptions& options) {
  Sample sample = best_sample(text, options);
  if (sample.delimiter == options.decimal && !options.delimiter && sample.width == 2 &&
      sample.rows[0].cells.size() == 1) {
    sample = Sample(text, ';', options.skip_lines.value_or(0));  // one column with decimal commas
  }
  if (sample.rows.empty()) file.refuse(sample.fault.empty() ? "has no rows" : sample.fault);
  return Finder(file, sample).find(options);
}

}  // namespace spool::detail
