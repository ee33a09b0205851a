#pragma once

#include <spool/io/csv/layout.h>

#include <atomic>
#include <mutex>
#include <unordered_map>

namespace spool::detail {

struct CsvColumn {
  size_t cell;  // its place in a row
  std::vector<double> values;
  std::string fault;  // why it is not a column of numbers
  bool is_text = false;
};

/// A value that is made on first use, by whichever thread comes first.
template <class T>
class MadeOnce {
 public:
  template <class Make>
  const T& get(const Make& make) const {
    const std::lock_guard lock(mutex_);
    if (!value_) value_ = make();
    return *value_;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::optional<T> value_;
};

/// The positions of the columns that have each name.
using CsvNames = std::unordered_map<std::string, std::vector<int64_t>>;

/// A file that has been read. Its text is kept, for the columns that are asked for as text.
struct CsvData {
  std::string path, text;
  std::vector<std::string> missing;
  CsvLayout layout{};
  int64_t rows = 0;
  std::vector<int64_t> lines;  // where each row starts, or 0 for one of empty cells
  std::vector<std::string> names;
  std::vector<CsvColumn> columns;

  MadeOnce<CsvNames> by_name, by_folded_name;
  MadeOnce<const std::string*> undecoded_name;  // the first, or null
  MadeOnce<std::vector<CsvCell>> cells;         // row by row, once several columns have been read from the text
  mutable std::atomic<int64_t> passes_through_text = 0;

  /// At the first row of data, with the header in `row` if there is one.
  CsvRows reader(CsvRow& row) const {
    CsvRows found(text, layout.delimiter, missing);
    found.skip_lines(layout.lines_before);
    if (layout.has_header) found.next(row);
    return found;
  }
};

}  // namespace spool::detail
