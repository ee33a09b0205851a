#pragma once

#include <spool/core/tensor.h>

#include <memory>
#include <string>

namespace spool::detail {
struct CsvData;
}

namespace spool::io {

/// What is left open is found from the file. Where the file leaves a doubt, the error names the option that settles it.
struct CsvOptions {
  std::optional<char> delimiter{};
  /// '.' or ','. The other may group thousands.
  std::optional<char> decimal{};
  std::optional<bool> header{};
  /// How many lines come before the header, or before the first row if there is none.
  std::optional<int64_t> skip_lines{};
  /// How many rows at the end are totals or notes.
  std::optional<int64_t> skip_footer{};
  /// Whether a row of empty cells above the last row is one of missing values, or only a spacer.
  std::optional<bool> keep_empty_rows{};
  /// Cells that stand for a missing value, such as "?", beside the usual ones.
  std::vector<std::string> missing{};
  /// As iconv names it, such as "WINDOWS-1251" or "UTF-16".
  std::optional<std::string> encoding{};
};

/// A column is picked by its position or its name. If no column has exactly that name, letter case is ignored.
class Table {
 public:
  explicit Table(std::shared_ptr<const detail::CsvData> data) : data_(std::move(data)) {}

  int64_t rows() const;
  /// One for each column. They are empty if there is no header.
  const std::vector<std::string>& names() const;
  bool contains(const std::string& name) const;

  /// A new float64 vector, with NaN for a missing value, and 1 and 0 for true and false.
  /// A word in it is an error, with its line.
  Tensor column(const std::string& name) const { return column(position(name)); }
  Tensor column(int64_t position) const;

  /// A new int64 vector, for whole numbers that float64 would round. A missing value is an error.
  Tensor integers(const std::string& name) const { return integers(position(name)); }
  Tensor integers(int64_t position) const;

  /// The cells as they are written, in UTF-8, without their quotes and the spaces round them.
  std::vector<std::string> text(const std::string& name) const { return text(position(name)); }
  std::vector<std::string> text(int64_t position) const;

  /// Those columns, side by side.
  Tensor matrix(const std::vector<std::string>& names) const;
  Tensor matrix(std::initializer_list<std::string> names) const { return matrix(std::vector<std::string>(names)); }
  /// All columns but those of text alone.
  Tensor matrix() const;

 private:
  int64_t position(const std::string& name) const;

  std::shared_ptr<const detail::CsvData> data_;
};

/// Reads CSV or TSV, gzipped or not, as people and spreadsheets save it. docs/files.md has the rules.
Table load_csv(const std::string& path, const CsvOptions& options = {});

}  // namespace spool::io
