// An npy file is a magic string, two bytes of version, the length of a header, the header, which is a Python
// dictionary, and the elements (numpy.lib.format).
#include <spool/core/text.h>
#include <spool/io/elements.h>
#include <spool/io/input_file.h>
#include <spool/io/npy.h>
#include <spool/io/output_file.h>
#include <spool/io/tensor_files.h>

#include <algorithm>
#include <charconv>
#include <numeric>

namespace spool::detail {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr int64_t kMostNpyHeaderBytes = 1 << 20;

class NpyHeader {
 public:
  NpyHeader(const ByteSource& file, std::string_view text, const char* advice) : file_(file), rest_(text) {
    expect("{");
    while (!take("}")) {
      read_entry(advice);
      if (take(",")) continue;
      expect("}");
      break;
    }
    skip_spaces();
    if (!rest_.empty()) refuse_here();
    if (!descr || !is_fortran || !shape) file.refuse("has a header without all of descr, fortran_order and shape");
  }

  std::optional<std::string_view> descr;
  std::optional<bool> is_fortran;
  std::optional<std::vector<int64_t>> shape;

 private:
  void read_entry(const char* advice) {
    const std::string_view key = read_string();
    expect(":");
    if (key == "descr" && !descr) {
      if (take("[")) file_.refuse("holds records with named fields; save each field as an array", advice);
      descr = read_string();
    } else if (key == "fortran_order" && !is_fortran) {
      is_fortran = take("True");
      if (!*is_fortran) expect("False");
    } else if (key == "shape" && !shape) {
      read_shape();
    } else {
      file_.refuse("has the key ", excerpt(key), " in its header, which is unknown or repeated");
    }
  }

  std::string_view read_string() {
    const char quote = take("\"") ? '"' : (expect("'"), '\'');
    const size_t length = rest_.find(quote);
    if (length == std::string_view::npos) refuse_here();
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  void read_shape() {
    expect("(");
    for (shape.emplace(); !take(")");) {
      int64_t& size = shape->emplace_back();
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), size);
      if (error != std::errc() || size < 0) refuse_here();
      rest_ = {end, rest_.end()};
      take("L");  // Python 2's long
      if (!take(",")) return expect(")");
    }
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }
  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) refuse_here();
  }
  [[noreturn]] void refuse_here() const { file_.refuse("has a damaged header, at ", excerpt(rest_)); }

  const ByteSource& file_;
  std::string_view rest_;
};

std::string read_npy_header(ByteSource& file, const char* advice) {
  std::string start(kNpyMagic.size() + 2, '\0');
  file.read_all(start.data(), std::ssize(start), "its magic string");
  if (start.starts_with("PK")) file.refuse("is a zip archive, such as an npz file, which load_npz reads");
  if (!start.starts_with(kNpyMagic)) file.refuse("is not an npy file: it opens with ", excerpt(start), advice);
  const int major = static_cast<uint8_t>(start[6]);
  const int minor = static_cast<uint8_t>(start[7]);
  if (major < 1 || major > 3 || minor != 0) file.refuse("has version ", major, ".", minor, ", not 1.0, 2.0 or 3.0");
  uint32_t length = 0;
  file.read_all(&length, major == 1 ? 2 : 4, "the length of its header");
  if (length > kMostNpyHeaderBytes) file.refuse("has a header of ", length, " bytes, past the limit of 1 MiB");
  return file.read_text(length, "its header");
}

}  // namespace

Tensor read_npy(ByteSource& file, const char* advice) {
  const std::string text = read_npy_header(file, advice);
  NpyHeader header(file, text, advice);
  const std::string_view descr = *header.descr;
  const ElementType* type =
      find_element_type(&ElementType::numpy, descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0));
  if (type == nullptr) file.refuse("holds elements of type ", excerpt(descr), ", which Spool lacks", advice);

  std::vector<int64_t>& shape = *header.shape;
  if (*header.is_fortran) std::reverse(shape.begin(), shape.end());
  Tensor tensor =
      read_elements(file, *type, shape, descr[0] == '>' ? ByteOrder::kBig : ByteOrder::kLittle, "the array");
  if (!file.is_at_end()) file.refuse("has more data than the shape in its header");
  if (!*header.is_fortran) return tensor;
  std::vector<int64_t> axes(shape.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  return tensor.permute(axes).contiguous();
}

std::string npy_preamble(const Tensor& values) {
  const ElementType& type = element_type_of(values.dtype());
  std::string header =
      concat("{'descr': '", type.size == 1 ? '|' : '<', type.numpy, "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : values.sizes()) header += std::to_string(size) + ", ";
  header += ")}";
  constexpr int64_t kBefore = kNpyMagic.size() + 4;
  header.resize(round_up(kBefore + std::ssize(header) + 1, 64) - kBefore - 1, ' ');  // the elements are aligned
  header += '\n';
  return concat(kNpyMagic, '\1', '\0', bytes_of(static_cast<uint16_t>(header.size())), header);
}

}  // namespace spool::detail

namespace spool::io {

using namespace detail;

Tensor load_npy(const std::string& path) {
  const OpScope scope("load_npy");
  InputFile file("load_npy", path, Gzip::kUnpacked);
  return read_npy(file);
}

void save_npy(const std::string& path, const Tensor& values) {
  const OpScope scope("save_npy");
  if (values.dtype() == kBFloat16) fail("save_npy", path, " cannot hold bfloat16; convert it to float32 first");
  OutputFile file("save_npy", path);
  file.write(npy_preamble(values));
  file.write(DenseBytes(values).view());
  file.commit();
}

}  // namespace spool::io
