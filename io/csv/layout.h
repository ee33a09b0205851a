// Finds where the table is in a file, from its first rows.
#pragma once

#include <spool/io/byte_source.h>
#include <spool/io/csv.h>
#include <spool/io/csv/rows.h>

namespace spool::detail {

struct CsvLayout {
  char delimiter;
  int64_t lines_before;  // above the header, or above the first row if there is none
  bool has_header;
  size_t width;
  size_t least_width;               // one less, where rows end in a delimiter
  bool has_unnamed_labels = false;  // the header lacks a cell for the first column, as R writes it

  bool fits(const CsvRow& row) const {
    return row.cells.size() >= width ? row.extent() <= width : row.extent() == least_width;
  }
};

CsvLayout find_layout(const ByteSource& file, std::string_view text, const io::CsvOptions& options);

}  // namespace spool::detail
