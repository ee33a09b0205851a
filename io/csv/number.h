// What one cell says, on its own.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace spool::detail {

enum class CellKind : uint8_t {
  kMissing,
  kWord,
  kTruth,       // true or false
  kWhole,       // a number that shows no decimal mark
  kPoint,       // one that shows the mark to be '.', such as 1.5 or 1,234,567
  kComma,       // or ','
  kMaybePoint,  // such as 1.234, whose mark may group thousands
  kMaybeComma,
  kCount
};

struct CellReading {
  CellKind kind;
  double value;  // with a mark that is in doubt taken as the decimal one; NaN if it is no number

  bool is_number() const { return kind > CellKind::kWord; }
};

/// `spaces_group` allows 1 234 with a plain space.
CellReading read_number(std::string_view text, bool spaces_group = true);

/// Of plain digits, with a sign or none, that fit.
std::optional<int64_t> read_integer(std::string_view text);

/// Whether a word is a number in all but its unit or form, such as $12, 5 kg or (3), and not a date or a time.
bool resembles_number(std::string_view word);

}  // namespace spool::detail
