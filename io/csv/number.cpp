#include <spool/core/text.h>
#include <spool/io/csv/number.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>

namespace spool::detail {
namespace {

constexpr size_t kMostCharacters = 400;  // DBL_MAX in full has 309

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_letter(char byte) { return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'; }

size_t leading_digits(std::string_view text) {
  return std::find_if_not(text.begin(), text.end(), is_digit) - text.begin();
}

/// In any letter case.
bool spells(std::string_view text, std::string_view word) {
  return std::equal(word.begin(), word.end(), text.begin(), text.end(),
                    [](char a, char b) { return a == (is_letter(b) ? b | 0x20 : b); });
}

bool is_missing(std::string_view text) {
  constexpr std::array<std::string_view, 7> kWords{"", "na", "n/a", "#n/a", "nan", "null", "<na>"};
  return std::any_of(kWords.begin(), kWords.end(), [&](std::string_view word) { return spells(text, word); });
}

/// Of the whole text, which has no sign.
std::optional<double> parse(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (end != text.end() || text.empty() || text[0] == '-') return std::nullopt;
  const bool underflows = error == std::errc::result_out_of_range && text.find('-') != std::string_view::npos;
  return error == std::errc() || underflows ? std::optional(value) : std::nullopt;
}

/// Whether the mark after so many digits could group thousands.
bool opens_group(std::string_view text, size_t digits) { return digits >= 1 && digits <= 3 && text[0] != '0'; }

/// Thousands in groups of three, and perhaps a fraction.
CellReading read_grouped(std::string_view text, size_t digits, bool spaces_group) {
  constexpr std::array<std::string_view, 7> kMarks{",", ".", "'", "\u2019", "\u00a0", "\u202f", " "};
  std::string plain(text.substr(0, digits));
  text.remove_prefix(digits);
  const auto* mark =
      std::find_if(kMarks.begin(), kMarks.end(), [&](std::string_view m) { return text.starts_with(m); });
  if (mark == kMarks.end() || (*mark == " " && !spaces_group)) return {CellKind::kWord, NAN};
  while (text.starts_with(*mark) && leading_digits(text.substr(mark->size())) == 3) {
    plain += text.substr(mark->size(), 3);
    text.remove_prefix(mark->size() + 3);
  }
  CellKind kind = *mark == "," ? CellKind::kPoint : (*mark == "." ? CellKind::kComma : CellKind::kWhole);
  if (!text.empty()) {
    if (text.starts_with(*mark) || (text[0] != '.' && text[0] != ',')) return {CellKind::kWord, NAN};
    kind = text[0] == '.' ? CellKind::kPoint : CellKind::kComma;
    plain.append(".").append(text.substr(1));
  }
  const std::optional<double> value = parse(plain);
  return {value ? kind : CellKind::kWord, value.value_or(NAN)};
}

/// Of a number whose mark, if it has one, comes after so many digits.
inline CellKind kind_of(std::string_view text, size_t digits) {
  const char mark = digits < text.size() ? text[digits] : '\0';
  if (mark != '.' && mark != ',') return CellKind::kWhole;
  if (text.size() == digits + 4 && opens_group(text, digits) && leading_digits(text.substr(digits + 1)) == 3) {
    return mark == '.' ? CellKind::kMaybePoint : CellKind::kMaybeComma;
  }
  return mark == '.' ? CellKind::kPoint : CellKind::kComma;
}

/// Most cells are a few digits, with one mark at most. Those digits and a power of ten are then exact as doubles, so
/// their quotient is rounded correctly (Clinger, "How to read floating point numbers accurately", 1990).
/// For any other cell this says kWord, and the general reader decides.
CellReading read_short(std::string_view text) {
  static constexpr std::array kPowers{1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
  if (text.empty() || text.size() > kPowers.size() || !is_digit(text[0])) return {CellKind::kWord, NAN};
  int64_t whole = 0;
  size_t mark = text.size();
  for (size_t at = 0; at < text.size(); ++at) {
    if (is_digit(text[at])) {
      whole = 10 * whole + (text[at] - '0');
    } else if (mark == text.size() && (text[at] == '.' || text[at] == ',')) {
      mark = at;
    } else {
      return {CellKind::kWord, NAN};
    }
  }
  return {kind_of(text, mark), static_cast<double>(whole) / kPowers[mark < text.size() ? text.size() - mark - 1 : 0]};
}

CellReading read_unsigned(std::string_view text, bool spaces_group) {
  const size_t digits = leading_digits(text);
  const char mark = digits < text.size() ? text[digits] : '\0';
  std::optional<double> value;
  if (mark != ',') {
    value = parse(text);
  } else if (text.size() <= kMostCharacters) {
    std::array<char, kMostCharacters> copy;
    text.copy(copy.data(), text.size());
    copy[digits] = '.';
    value = parse({copy.data(), text.size()});
  }
  if (!value)
    return opens_group(text, digits) ? read_grouped(text, digits, spaces_group) : CellReading{CellKind::kWord, NAN};
  return {std::isnan(*value) ? CellKind::kMissing : kind_of(text, digits), *value};
}

}  // namespace

CellReading read_number(std::string_view text, bool spaces_group) {
  constexpr std::string_view kMinus = "\u2212";
  if (text.empty()) return {CellKind::kMissing, NAN};
  const auto minus = static_cast<size_t>(text[0] == '-');  // with no branch, which signs would keep mispredicting
  if (const CellReading usual = read_short(text.substr(minus)); usual.is_number()) {
    return {usual.kind, std::copysign(usual.value, 0.5 - static_cast<double>(minus))};
  }
  const size_t sign = text[0] == '-' || text[0] == '+' ? 1 : (text.starts_with(kMinus) ? kMinus.size() : 0);
  CellReading reading = read_unsigned(text.substr(sign), spaces_group);
  if (reading.kind == CellKind::kWord && is_missing(text)) reading.kind = CellKind::kMissing;
  if (reading.kind == CellKind::kWord && (spells(text, "true") || spells(text, "false")))
    return {CellKind::kTruth, spells(text, "true") ? 1.0 : 0.0};
  if (sign > 0 && text[0] != '+') reading.value = -reading.value;
  return reading;
}

std::optional<int64_t> read_integer(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin() + (text.starts_with('+') ? 1 : 0), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

bool resembles_number(std::string_view word) {
  const size_t first = word.find_first_of("0123456789");
  if (first == std::string_view::npos || std::any_of(word.begin(), word.begin() + first, is_letter)) return false;
  if (first == 0 && !is_utf8(word)) return true;  // its thousands may be grouped by another encoding's space
  const std::string_view unit = word.substr(word.find_last_of("0123456789") + 1);
  const std::string_view digits = word.substr(first, word.size() - unit.size() - first);
  if (std::any_of(unit.begin(), unit.end(), is_letter) && (unit.size() > 4 || unit[0] != ' ')) return false;
  const size_t exponent = digits.find_first_of("eEdD");
  return read_number(digits.substr(0, exponent)).is_number() &&
         (exponent == std::string_view::npos || read_number(digits.substr(exponent + 1)).kind == CellKind::kWhole);
}

}  // namespace spool::detail
