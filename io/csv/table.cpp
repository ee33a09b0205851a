#include <spool/core/text.h>
#include <spool/io/csv/data.h>
#include <spool/io/csv/encoding.h>
#include <spool/io/csv/number.h>
#include <spool/ops/creation.h>

#include <algorithm>

namespace spool::io {

using namespace detail;

namespace {

const CsvColumn& column_at(const CsvData& data, int64_t position) {
  if (position < 0 || position >= std::ssize(data.columns)) {
    fail("load_csv", data.path, " has ", data.columns.size(), " columns, and none at ", position);
  }
  return data.columns[position];
}

const std::vector<double>& numbers_at(const CsvData& data, int64_t position) {
  const CsvColumn& column = column_at(data, position);
  if (column.fault.empty()) return column.values;
  const std::string& name = data.names[position];
  fail("load_csv", data.path, " has, in column ", name.empty() ? std::to_string(position) : excerpt(name), ", ",
       column.fault);
}

std::vector<int64_t> positions_named(const CsvData& data, const std::string& name) {
  const auto index = [&](bool folds) {
    CsvNames all;
    for (int64_t k = 0; k < std::ssize(data.names); ++k) {
      if (!folds || is_utf8(data.names[k])) all[folds ? folded_case(data.names[k]) : data.names[k]].push_back(k);
    }
    return all;
  };
  const auto look_up = [](const CsvNames& all, const std::string& key) {
    const auto found = all.find(key);
    return found != all.end() ? found->second : std::vector<int64_t>();
  };
  std::vector<int64_t> found = look_up(data.by_name.get([&] { return index(false); }), name);
  if (!found.empty() || !is_utf8(name)) return found;
  found = look_up(data.by_folded_name.get([&] { return index(true); }), folded_case(name));
  // NumPy puts "# " before a header.
  if (!data.names.empty() && data.names[0] == concat("# ", name)) found.insert(found.begin(), 0);
  return found;
}

/// The cells of `count` columns that are neighbours, row by row.
std::vector<CsvCell> read_cells(const CsvData& data, size_t first, size_t count) {
  CsvRow row;
  CsvRows reader = data.reader(row);
  std::vector<CsvCell> cells;
  cells.reserve(data.lines.size() * count);
  for (const int64_t line : data.lines) {
    while (row.line < line && reader.next(row, true)) {
    }
    for (size_t cell = first; cell < first + count; ++cell)
      cells.push_back(line > 0 && cell < row.cells.size() ? row.cells[cell] : CsvCell());
  }
  return cells;
}

Tensor side_by_side(const CsvData& data, const std::vector<int64_t>& positions) {
  std::vector<const double*> columns;
  columns.reserve(positions.size());
  for (const int64_t position : positions) columns.push_back(numbers_at(data, position).data());
  Tensor matrix = empty({data.rows, std::ssize(columns)}, kFloat64);
  auto* next = reinterpret_cast<double*>(host_data(matrix));
  for (int64_t row = 0; row < data.rows; ++row) {
    for (const double* column : columns) *next++ = column[row];
  }
  return matrix;
}

}  // namespace

int64_t Table::rows() const { return data_->rows; }

const std::vector<std::string>& Table::names() const {
  const std::string* name = data_->undecoded_name.get([&] {
    const auto found = std::ranges::find_if_not(data_->names, is_utf8);
    return found != data_->names.end() ? &*found : nullptr;
  });
  if (name != nullptr) fail("load_csv", data_->path, " has the name ", excerpt(*name), ", ", kEncodingAdvice);
  return data_->names;
}

bool Table::contains(const std::string& name) const {
  const bool is_ascii = std::ranges::none_of(name, [](char byte) { return (byte & 0x80) != 0; });
  if (!is_ascii) names();  // which refuses those that could not be compared
  return !positions_named(*data_, name).empty();
}

int64_t Table::position(const std::string& name) const {
  if (!data_->layout.has_header) {
    fail("load_csv", data_->path, " has no header, and so no column ", excerpt(name), "; pick it by its position");
  }
  const std::vector<int64_t> found = positions_named(*data_, name);
  if (found.size() == 1) return found[0];
  if (!found.empty())
    fail("load_csv", data_->path, " has the column ", excerpt(name), " at each of ", IntArrayRef(found));
  std::vector<std::string> known(names().size());
  std::transform(names().begin(), names().end(), known.begin(), excerpt);
  fail("load_csv", data_->path, " has no column ", excerpt(name), "; its header, on line ",
       data_->layout.lines_before + 1, ", has ", listed(known));
}

Tensor Table::column(int64_t position) const { return tensor(numbers_at(*data_, position), kFloat64); }

Tensor Table::integers(int64_t position) const {
  const std::vector<std::string> cells = text(position);
  std::vector<int64_t> values;
  for (const std::string& cell : cells) {
    const std::optional<int64_t> value = read_integer(cell);
    if (!value || std::ranges::count(data_->missing, cell) > 0) {
      fail("load_csv", data_->path, " has, in column ", position, ", ", excerpt(cell), " in row ", values.size(),
           ", which is not an int64 in plain digits");
    }
    values.push_back(*value);
  }
  return tensor(values);
}

std::vector<std::string> Table::text(int64_t position) const {
  const size_t cell = column_at(*data_, position).cell;
  // A few columns each take a pass through the text. For more, it pays to keep where every cell lies.
  constexpr int64_t kMostPasses = 4;
  const bool is_alone = data_->passes_through_text++ < kMostPasses;
  const size_t width = is_alone ? 1 : data_->layout.width;
  const std::vector<CsvCell> own = is_alone ? read_cells(*data_, cell, 1) : std::vector<CsvCell>();
  const std::vector<CsvCell>& all = is_alone ? own : data_->cells.get([&] { return read_cells(*data_, 0, width); });
  std::vector<std::string> cells;
  for (const int64_t line : data_->lines) {
    cells.push_back(all[cells.size() * width + (is_alone ? 0 : cell)].unescaped());
    if (!is_utf8(cells.back()))
      fail("load_csv", data_->path, " has ", excerpt(cells.back()), " on line ", line, ", ", kEncodingAdvice);
  }
  return cells;
}

Tensor Table::matrix(const std::vector<std::string>& names) const {
  std::vector<int64_t> positions(names.size());
  std::transform(names.begin(), names.end(), positions.begin(),
                 [&](const std::string& name) { return position(name); });
  return side_by_side(*data_, positions);
}

Tensor Table::matrix() const {
  std::vector<int64_t> positions;
  for (int64_t k = 0; k < std::ssize(data_->columns); ++k) {
    const bool is_labels = k == 0 && data_->layout.has_unnamed_labels;
    if (!data_->columns[k].is_text && !is_labels) positions.push_back(k);
  }
  if (positions.empty()) positions.push_back(0);  // whose error says what it holds instead
  return side_by_side(*data_, positions);
}

}  // namespace spool::io
