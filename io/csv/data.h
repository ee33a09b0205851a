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
  CsvLayout layout{};
  int64_t rows = 0;
  std::vector<std::string> names;
  std::vector<CsvColumn> columns;

  /// At the header, or at the first row if there is none.
  CsvRows reader() const {
    CsvRows found(text, layout.delimiter);
    found.skip_lines(layout.lines_before);
    return found;
  }
};

}  // namespace spool::detail
