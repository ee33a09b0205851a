#pragma once

#include <spool/io/csv/layout.h>

namespace spool::detail {

struct CsvColumn {
  size_t cell;  // its place in a row
  std::vector<double> values;
  std::string fault;  // why it is not a column of numbers
  bool is_text = false;
};

/// A file that has been read. Its text is kept, for the columns that are asked for as text.
struct CsvData {
  std::string path, text;
  std::vector<std::string> missing;
  CsvLayout layout{};
  int64_t rows = 0;
  std::vector<int64_t> lines;  // where each row starts, or 0 for one of empty cells
  std::vector<std::string> names;
  std::vector<CsvColumn> columns;

  /// At the first row of data, with the header in `row` if there is one.
  CsvRows reader(CsvRow& row) const {
    CsvRows found(text, layout.delimiter, missing);
    found.skip_lines(layout.lines_before);
    if (layout.has_header) found.next(row);
    return found;
  }
};

}  // namespace spool::detail
