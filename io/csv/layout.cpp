#include <spool/core/text.h>
#include <spool/io/csv/layout.h>
#include <spool/io/csv/number.h>

#include <algorithm>
#include <cctype>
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
    const CellReading reading = read_number(cell.content());
    numbers += reading.is_number() ? 1 : 0;
    words += reading.kind == CellKind::kWord ? 1 : 0;
  }
};

Counts counts_of(const CsvRow& row) {
  Counts counts;
  for (const CsvCell& cell : row.cells) counts.add(cell);
  return counts;
}

std::vector<double> numbers_of(const CsvRow& row) {
  std::vector<double> found;
  for (const CsvCell& cell : row.cells) {
    if (const CellReading reading = read_number(cell.content()); reading.is_number()) found.push_back(reading.value);
  }
  return found;
}

bool is_evenly_spaced(const std::vector<double>& x) {
  for (size_t k = 2; k < x.size(); ++k) {
    if (!(std::abs(x[k] - x[k - 1] - (x[1] - x[0])) < 0.01 * std::abs(x[1] - x[0]))) return false;
  }
  return true;
}

/// The first rows, as one delimiter cuts them.
struct Sample {
  Sample(std::string_view text, char cut_by, int64_t skipped, const io::CsvOptions& options) : delimiter(cut_by) {
    CsvRows reader(text, delimiter, options.missing);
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

  /// More is better: rows of one width with a number in them, then few words in those, or else any rows of one width.
  std::tuple<size_t, double, size_t> score() const {
    size_t regular = 0;
    size_t with_numbers = 0;
    size_t words = 0;
    for (const CsvRow& row : rows) {
      if (width < 2 || row.cells.size() != width) continue;
      const Counts counts = counts_of(row);
      ++regular;
      with_numbers += counts.numbers > 0 ? 1 : 0;
      words += counts.numbers > 0 ? counts.words : 0;
    }
    if (with_numbers == 0) return {0, 0, regular};
    return {with_numbers, -static_cast<double>(words) / static_cast<double>(with_numbers * width), 0};
  }

  /// Spaces are common within cells, so they count as the delimiter only where the rows below the first have no bare
  /// word, as NumPy and R write them.
  bool is_a_plain_table() const {
    const auto is_plain = [&](const CsvRow& row) {
      return row.cells[0].text.starts_with('#') ||
             (row.cells.size() == width && std::ranges::all_of(row.cells, [](const CsvCell& cell) {
                return cell.is_quoted || read_number(cell.content()).kind != CellKind::kWord;
              }));
    };
    return std::get<0>(score()) > 0 && fault.empty() && std::all_of(rows.begin() + 1, rows.end(), is_plain) &&
           (rows.size() > 1 || is_plain(rows[0]));
  }

  /// Such as 1 234, whose space may group thousands.
  bool is_one_column_of_numbers() const {
    return width == 1 && std::all_of(rows.begin() + (rows.size() > 1 ? 1 : 0), rows.end(),
                                     [](const CsvRow& row) { return counts_of(row).words == 0; });
  }

  bool has_quotes() const {
    return std::any_of(rows.begin(), rows.end(), [](const CsvRow& row) {
      return row.cells.size() > 1 &&
             std::any_of(row.cells.begin(), row.cells.end(), [](const CsvCell& cell) { return cell.is_quoted; });
    });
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
  Sample best(text, delimiter.value_or(options.decimal == ',' ? ';' : ','), skipped, options);
  if (delimiter) return best;
  for (const char other : {',', '|', ';', '\t'}) {  // a tie goes to the later, which is rarer within cells
    if (other == best.delimiter) continue;
    Sample sample(text, other, skipped, options);
    if (other == options.decimal && !sample.has_quotes()) continue;
    if (sample.width > 1 && sample.score() >= best.score()) best = std::move(sample);
  }
  if (std::get<0>(best.score()) > 0) return best;
  Sample spaced(text, ' ', skipped, options);
  return spaced.is_a_plain_table() && !best.is_one_column_of_numbers() ? spaced : best;
}

class Finder {
 public:
  Finder(const ByteSource& file, const Sample& sample)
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
    while (first_column_ + 1 < columns.size() && columns[first_column_].numbers + columns[first_column_].words == 0)
      ++first_column_;
  }

  CsvLayout find(const io::CsvOptions& options) {
    if (lacks_a_name_for_labels(options.header)) {
      layout_.lines_before = rows_[0].line - 1;
      layout_.has_header = layout_.has_unnamed_labels = true;
      return layout_;
    }
    const size_t first = options.skip_lines ? 0 : first_row(options.header == true);
    layout_.lines_before = rows_[first].line - 1;
    if (!options.skip_lines && !options.delimiter && !options.decimal) check_for_one_column(first);
    if (first > 0 && counts_of(rows_[first]).numbers > 0) check_title(rows_[first - 1]);
    layout_.has_header = options.header ? *options.header : is_header(first);
    return layout_;
  }

 private:
  /// R's header has one cell fewer than its rows, and by default it quotes the names and the labels.
  bool lacks_a_name_for_labels(std::optional<bool> has_header) const {
    if (has_header == false || rows_.size() < 2 || rows_[0].cells.size() + 1 != layout_.least_width) return false;
    if (counts_of(rows_[1]).numbers == 0 && !rows_[1].cells[0].is_quoted) return false;  // a title above a header
    if (has_header) return rows_[0].cells.size() > 1;
    const auto has_label = [](const CsvRow& row) { return row.cells[0].is_quoted; };
    return std::ranges::all_of(rows_[0].cells, &CsvCell::is_quoted) && std::ranges::all_of(rows_, has_label) &&
           over_numbers(rows_[1]).words == 0;
  }

  /// The cells of a row that lie in columns of numbers.
  Counts over_numbers(const CsvRow& row) const {
    Counts counts;
    for (size_t k = 0; k < std::min(row.cells.size(), layout_.width); ++k) {
      if (is_numeric_[k]) counts.add(row.cells[k]);
    }
    return counts;
  }

  static size_t filled(const CsvRow& row) {
    return std::count_if(row.cells.begin(), row.cells.end(), [](const CsvCell& cell) { return !cell.text.empty(); });
  }
  static bool is_comment(const CsvRow& row) { return row.cells[0].text.starts_with("# "); }

  /// Names have letters, as a spreadsheet's marks for a gap or an error do not, or have '#' in front.
  bool names_columns(const CsvRow& row) const {
    const auto is_name = [](const CsvCell& cell) {
      const auto is_letter = [](char byte) { return (byte & 0x80) != 0 || std::isalpha(byte) != 0; };
      return cell.text.empty() || (cell.text[0] != '#' && std::any_of(cell.text.begin(), cell.text.end(), is_letter));
    };
    if (!layout_.fits(row) || counts_of(row).numbers > 0) return false;
    for (size_t k = 0; k < row.extent(); ++k) {
      if (is_numeric_[k] && !is_name(row.cells[k])) return false;
    }
    return !has_numbers_ || over_numbers(row).words > 0;
  }

  /// A title is of another width, or starts in the first column and is shorter than the header below it. Above a single
  /// column it must stand apart.
  size_t first_row(bool has_header) const {
    size_t first = 0;
    while (!layout_.fits(rows_[first]) && counts_of(rows_[first]).words > 0) ++first;
    for (size_t k = first; k + 1 < rows_.size(); ++k) {
      const CsvRow& row = rows_[k];
      const CsvRow& next = rows_[k + 1];
      const bool is_short = filled(row) < layout_.least_width - first_column_ && row.cells.size() > first_column_ &&
                            !row.cells[first_column_].text.empty() && (has_numbers_ || filled(row) == 1);
      const bool stands_apart =
          layout_.width == 1 && has_numbers_ && next.follows_gap && k + 2 < rows_.size() && !rows_[k + 2].follows_gap;
      const bool is_data =
          counts_of(row).numbers > 0 && (counts_of(row).words == 0 ? layout_.fits(row) || filled(row) > 1 : !is_short);
      if (is_data || (layout_.fits(row) && !is_short && !stands_apart && !is_comment(row))) break;
      if (filled(row) < filled(next) || !is_short) {
        if (names_columns(next) || (has_header && filled(row) == 1 && k == first)) first = k + 1;
      }
      if (first == k + 1 && filled(next) + first_column_ >= layout_.least_width && !is_comment(next) &&
          layout_.width > 1)
        break;
    }
    return first;
  }

  bool is_header(size_t index) const {
    const CsvRow& row = rows_[index];
    const Counts all = counts_of(row);
    if (!has_numbers_) return all.words == filled(row);
    const Counts counts = over_numbers(row);
    // A row with no digit may be names, even if they read as values: `inf` for inflation, or `Na` for sodium.
    const auto has_digit = [](const CsvCell& cell) {
      return cell.text.find_first_of("0123456789") != std::string_view::npos;
    };
    const bool has_digits = std::ranges::any_of(row.cells, has_digit);
    if (counts.words > 0 && (counts.numbers == 0 || !has_digits)) return true;
    if (!has_digits && std::ranges::count(row.cells, "Na", &CsvCell::text) > 0) return true;
    const auto is_truth = [](const CsvCell& cell) { return read_number(cell.content()).kind == CellKind::kTruth; };
    for (size_t k = 0; !has_digits && index + 1 < rows_.size() && k < row.cells.size(); ++k) {
      const auto& below = rows_[index + 1].cells;  // True and False above counts, as in a cross table
      if (is_truth(row.cells[k]) && k < below.size() && has_digit(below[k])) return true;
    }
    const bool may_be_names = !has_digits && std::ranges::none_of(row.cells, is_truth) && index + 1 < rows_.size();
    if (counts.words > 0 || counts_up(index) || is_a_scale(index) || may_be_names) {
      file_.refuse("has a line ", row.line,
                   " that may be a header or a row of data; set the option `header`, or `skip_lines` if it is a title");
    }
    return false;
  }

  /// Whether the numbers in a row rise or fall as wavelengths or times do, and are not like those below: they are
  /// evenly spaced where none of those are, or each lies far outside the range of its column.
  bool is_a_scale(size_t index) const {
    const std::vector<double> own = numbers_of(rows_[index]);
    if (own.size() < 2 || (std::ranges::adjacent_find(own, std::greater_equal()) != own.end() &&
                           std::ranges::adjacent_find(own, std::less_equal()) != own.end()))
      return false;
    std::vector<double> least(own.size(), INFINITY);
    std::vector<double> most(own.size(), -INFINITY);
    bool is_alone_in_spacing = own.size() > 3 && is_evenly_spaced(own);
    size_t compared = 0;
    for (const CsvRow& row : std::span(rows_).subspan(index + 1)) {
      const std::vector<double> below = numbers_of(row);
      if (below.size() != own.size()) continue;
      ++compared;
      is_alone_in_spacing = is_alone_in_spacing && !is_evenly_spaced(below);
      for (size_t k = 0; k < own.size(); ++k)
        std::tie(least[k], most[k]) = std::pair(std::min(least[k], below[k]), std::max(most[k], below[k]));
    }
    bool lies_apart = compared > 1;
    for (size_t k = 0; k < own.size(); ++k)
      lies_apart = lies_apart && std::max(least[k] - own[k], own[k] - most[k]) > 10 * (most[k] - least[k]);
    return lies_apart || (is_alone_in_spacing && compared > 0);
  }

  /// Whether the numbers in a row are years, or number the columns, and those in the next are not like them.
  bool counts_up(size_t index) const {
    const auto is_whole = [](double x) { return x == std::floor(x); };
    const auto is_year = [&](double x) { return is_whole(x) && x >= 1900 && x <= 2100; };
    const CsvRow& row = rows_[index];
    const std::vector<double> own = numbers_of(row);
    if (own.empty() || index + 1 == rows_.size() || layout_.width == 1) return false;
    const std::vector<double> next = numbers_of(rows_[index + 1]);
    if (std::all_of(own.begin(), own.end(), is_year)) return !std::all_of(next.begin(), next.end(), is_year);
    for (size_t k = 0; k < own.size(); ++k) {
      if (own[k] != own[0] + static_cast<double>(k)) return false;
    }
    if (own[0] == 0 && row.cells[first_column_].text.empty()) return true;  // above pandas' index
    const bool starts_a_count =
        own[0] == 0 ? own.size() > 1 : own[0] == 1 && own.size() > 2 && counts_of(row).words > 0;
    return starts_a_count && !std::all_of(next.begin(), next.end(), is_whole);
  }

  /// What looks like a title above bare rows may be a header, or a row, of the wrong width.
  void check_title(const CsvRow& title) const {
    if (is_comment(title) || filled(title) == 1) return;
    file_.refuse("has ", title.cells.size(), " cells on line ", title.line, ", and ", layout_.width,
                 " in the rows below; if that line is a title, set the option `skip_lines`");
  }

  /// Pairs such as 1,5 may be single numbers, if they stand under a single cell, or if one is like 2,05.
  void check_for_one_column(size_t first) const {
    if (layout_.delimiter != ',' || layout_.width != 2) return;
    bool is_likely = rows_[0].cells.size() == 1 && !is_comment(rows_[0]);
    for (const CsvRow& row : std::span(rows_).subspan(first)) {
      const std::string_view fraction = row.cells.size() == 2 ? row.cells[1].text : "1";
      const bool is_spaced = row.cells.size() == 2 && row.cells[0].text.end() + 1 != fraction.begin();
      if (row.cells.size() > 2 || is_spaced || !read_number(concat(row.cells[0].text, ",", fraction)).is_number() ||
          fraction.find('.') != std::string_view::npos)
        return;
      is_likely = is_likely || (fraction.size() > 1 && fraction[0] == '0');
    }
    if (!is_likely) return;
    file_.refuse(
        "may be one column with decimal commas, or two columns; set the option `decimal` to ',', or `delimiter`");
  }

  const ByteSource& file_;
  const std::vector<CsvRow>& rows_;
  CsvLayout layout_;
  std::vector<bool> is_numeric_;
  bool has_numbers_;
  size_t first_column_ = 0;  // that has anything in it
};

}  // namespace

CsvLayout find_layout(const ByteSource& file, std::string_view text, const io::CsvOptions& options) {
  const Sample sample = best_sample(text, options);
  if (sample.rows.empty()) file.refuse(sample.fault.empty() ? "has no rows" : sample.fault);
  return Finder(file, sample).find(options);
}

}  // namespace spool::detail
