// A safetensors file is the length of a header in 8 bytes, the header, which is JSON, and the tensors' bytes with no
// gaps. All is little-endian and row-major.
#include <spool/core/text.h>
#include <spool/io/input_file.h>
#include <spool/io/output_file.h>
#include <spool/io/safetensors_header.h>
#include <spool/ops/creation.h>

#include <algorithm>

namespace spool::io {

using namespace detail;

namespace {

constexpr uint64_t kMostHeaderBytes = 100'000'000;  // the format's own limit

using Entry = SafetensorsHeader::Entry;

SafetensorsHeader read_header(InputFile& file) {
  std::string start(9, '\0');
  file.read_all(start.data(), std::ssize(start), "the start of its header");
  if (start.starts_with("PK\3\4")) file.refuse("is a zip archive, such as torch.save writes, and not safetensors");
  if (start.back() != '{') file.refuse("is not a safetensors file: it opens with ", excerpt(start));
  uint64_t length = 0;
  start.copy(reinterpret_cast<char*>(&length), sizeof length);
  if (length < 2 || length > kMostHeaderBytes) {
    file.refuse("has a header of ", length, " bytes, outside the limits of 2 and ", kMostHeaderBytes);
  }
  return parse_safetensors_header(file,
                                  file.read_text(static_cast<int64_t>(length) - 1, "its header").insert(0, 1, '{'));
}

/// The entries are in the order of their offsets.
void check_layout(const InputFile& file, const std::vector<Entry>& entries) {
  int64_t reached = 0;
  for (const Entry& entry : entries) {
    const std::string name = excerpt(entry.name);
    const int64_t begin = entry.offsets.front();
    const int64_t end = entry.offsets.back();
    if (const int64_t bytes = stored_bytes(file, *entry.type, entry.shape, name); end - begin != bytes) {
      file.refuse("has offsets ", begin, " and ", end, " for ", name, ", whose shape ", IntArrayRef(entry.shape),
                  " needs ", bytes, " bytes");
    }
    if (begin != reached) {
      file.refuse("has ", begin < reached ? "an overlap" : "a gap", " before ", name, ", which starts at ", begin,
                  " and not at ", reached);
    }
    file.expect(static_cast<double>(end), "the data up to the end of " + name);
    reached = end;
  }
}

std::string checked_json(const std::string& path, const std::string& text) {
  if (!is_utf8(text)) fail("save_safetensors", path, " cannot hold ", excerpt(text), ", which is not UTF-8");
  return json_string(text);
}

StateDict read_safetensors(const char* op, const std::string& path, Metadata* metadata, bool is_mapped) {
  const OpScope scope(op);
  InputFile file(op, path, Gzip::kNever);
  SafetensorsHeader header = read_header(file);
  std::sort(header.entries.begin(), header.entries.end(),
            [](const Entry& a, const Entry& b) { return a.offsets < b.offsets; });
  check_layout(file, header.entries);

  const std::shared_ptr<std::byte> mapping = is_mapped ? file.map() : nullptr;
  StateDict tensors;
  for (const auto& [name, type, shape, offsets] : header.entries) {
    if (mapping && type->is_native() && file.position() % type->size == 0) {
      tensors[name] = from_blob(
          mapping.get() + file.position(), shape, [mapping](void* /*data*/) {}, type->dtype);
      file.skip(offsets.back() - offsets.front());
    } else {
      tensors[name] = read_elements(file, *type, shape, ByteOrder::kLittle, excerpt(name));
    }
  }
  if (!file.is_at_end()) file.refuse("has more data than the tensors in its header");
  if (metadata != nullptr) *metadata = std::move(header.metadata);
  return tensors;
}

}  // namespace

StateDict load_safetensors(const std::string& path, Metadata* metadata) {
  return read_safetensors("load_safetensors", path, metadata, false);
}

StateDict map_safetensors(const std::string& path, Metadata* metadata) {
  return read_safetensors("map_safetensors", path, metadata, true);
}

void save_safetensors(const std::string& path, const StateDict& tensors, const Metadata& metadata) {
  constexpr const char* kName = "save_safetensors";
  const OpScope scope(kName);
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  for (const auto& [name, values] : ordered) {
    if (name == kMetadataKey) fail(kName, path, " cannot hold a tensor named ", name, ", which the format reserves");
    if (!values.defined()) fail(kName, path, " cannot hold ", excerpt(name), ", which is undefined");
    if (values.dtype() == kComplex128) {
      fail(kName, path, " cannot hold ", excerpt(name), ", which is complex128; save view_as_real of it");
    }
  }
  // With the widest elements first, each tensor is aligned.
  std::stable_sort(ordered.begin(), ordered.end(),
                   [](const auto& a, const auto& b) { return a.second.element_size() > b.second.element_size(); });

  std::string header = "{";
  const auto add = [&](const std::string& text) { header += header.back() == '{' ? text : "," + text; };
  if (!metadata.empty()) {
    add(json_string(kMetadataKey) + ":{");
    for (const auto& [key, value] : metadata) add(checked_json(path, key) + ":" + checked_json(path, value));
    header += '}';
  }
  int64_t offset = 0;
  for (const auto& [name, values] : ordered) {
    std::string sizes;
    for (const int64_t size : values.sizes()) sizes.append(sizes.empty() ? "" : ",").append(std::to_string(size));
    const int64_t begin = std::exchange(offset, offset + values.numel() * values.element_size());
    add(concat(checked_json(path, name), R"(:{"dtype":")", element_type_of(values.dtype()).safetensors,
               R"(","shape":[)", sizes, R"(],"data_offsets":[)", std::to_string(begin), ",", std::to_string(offset),
               "]}"));
  }
  header += '}';
  header.resize(round_up(std::ssize(header), 8), ' ');
  if (header.size() > kMostHeaderBytes) {
    fail(kName, path, " would have a header of ", header.size(), " bytes, past the limit of ", kMostHeaderBytes);
  }

  OutputFile file(kName, path);
  file.write(bytes_of(uint64_t{header.size()}) + header);
  for (const auto& [name, values] : ordered) file.write(DenseBytes(values).view());
  file.commit();
}

}  // namespace spool::io
