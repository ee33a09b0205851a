// The JSON is checked as it is parsed, and no tree of it is built. So a hostile header costs little time or memory.
#include <spool/core/text.h>
#include <spool/io/safetensors_header.h>

#include <nlohmann/json.hpp>

#include <set>

namespace spool::detail {
namespace {

using Json = nlohmann::json;

constexpr int kMostDepth = 16;

/// Depth 1 is within the whole object, 2 within an entry, and 3 within a list of that.
class Reader final : public Json::json_sax_t {
 public:
  explicit Reader(const ByteSource& file) : file_(file) {}

  SafetensorsHeader header;

  bool key(std::string& text) override {
    if (depth_ == 1) {
      if (!names_.insert(text).second) file_.refuse("has ", excerpt(text), " twice");
      name_ = text;
      field_.clear();
      lists_.clear();
    } else if (depth_ == 2) {
      field_ = text;
    }
    return true;
  }

  bool start_object(size_t /*size*/) override {
    if (depth_ > 1) other("an object");
    if (depth_ == 1 && !is_metadata()) header.entries.emplace_back().name = name_;
    return descend();
  }

  bool end_object() override {
    if (--depth_ != 1 || is_metadata()) return true;
    const SafetensorsHeader::Entry& entry = header.entries.back();
    if (entry.type == nullptr || !lists_.contains("shape") || entry.offsets.size() != 2) {
      file_.refuse("does not give a dtype, a shape and two offsets for ", excerpt(name_));
    }
    return true;
  }

  bool start_array(size_t /*size*/) override {
    if (depth_ != 2 || list() == nullptr || !lists_.insert(field_).second) other("a list");
    return descend();
  }

  bool end_array() override { return --depth_ > 0; }

  bool number_unsigned(uint64_t value) override {
    if (depth_ != 3 || list() == nullptr || value > INT64_MAX) return other(std::to_string(value));
    if (std::ssize(*list()) == kMaxRank) {
      file_.refuse("has a ", field_, " for ", excerpt(name_), " that is past the limit of ", kMaxRank, " numbers");
    }
    list()->push_back(static_cast<int64_t>(value));
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ == 2 && is_metadata()) return header.metadata.emplace(field_, text).second || other("a second value");
    if (depth_ != 2 || field_ != "dtype" || header.entries.back().type != nullptr) return other(excerpt(text));
    header.entries.back().type = find_element_type(&ElementType::safetensors, text);
    if (header.entries.back().type == nullptr) {
      file_.refuse("has dtype ", excerpt(text), " for ", excerpt(name_), ", which Spool lacks");
    }
    return true;
  }

  bool null() override { return (depth_ == 1 && is_metadata()) || other("null"); }
  bool boolean(bool /*value*/) override { return other("a bool"); }
  bool number_integer(int64_t value) override { return other(std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& text) override { return other(excerpt(text)); }
  bool binary(Json::binary_t& /*bytes*/) override { return false; }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    file_.refuse("has a header that is not JSON in UTF-8, at its byte ", position);
  }

 private:
  bool is_metadata() const { return name_ == kMetadataKey; }

  std::vector<int64_t>* list() {
    if (is_metadata()) return nullptr;
    if (field_ == "shape") return &header.entries.back().shape;
    return field_ == "data_offsets" ? &header.entries.back().offsets : nullptr;
  }

  bool descend() {
    if (++depth_ > kMostDepth) file_.refuse("has a header that is nested past the limit of ", kMostDepth);
    return true;
  }

  /// Passes over a value in a field that the format does not name, and refuses any other.
  bool other(const std::string& value) {
    if (depth_ >= 2 && !is_metadata() && field_ != "dtype" && list() == nullptr) return true;
    file_.refuse("has ", value, " where it does not belong, in ", depth_ >= 2 ? excerpt(field_) + " of " : "",
                 depth_ >= 1 ? excerpt(name_) : "its header");
  }

  const ByteSource& file_;
  int depth_ = 0;
  std::string name_, field_;
  std::set<std::string> names_;
  std::set<std::string> lists_;  // those that this entry has had
};

}  // namespace

SafetensorsHeader parse_safetensors_header(const ByteSource& file, std::string_view json) {
  if (json.find('\0') != std::string_view::npos) file.refuse("has a header that is not JSON: a byte of it is zero");
  Reader reader(file);
  Json::sax_parse(json.begin(), json.end(), &reader);
  return std::move(reader.header);
}

}  // namespace spool::detail
