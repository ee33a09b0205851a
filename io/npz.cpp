// An npz file is a zip archive with the member NAME.npy for each array (numpy.savez).
#include <spool/core/text.h>
#include <spool/io/npy.h>
#include <spool/io/tensor_files.h>
#include <spool/io/zip/contents.h>
#include <spool/io/zip/directory.h>
#include <spool/io/zip/writer.h>

#include <algorithm>
#include <set>

namespace spool::io {

using namespace detail;

namespace {

constexpr std::string_view kNpySuffix = ".npy";

std::string array_name(const ZipMember& member) {
  return member.name.substr(0, member.name.size() - (member.name.ends_with(kNpySuffix) ? kNpySuffix.size() : 0));
}

std::vector<ZipMember> chosen_members(const InputFile& file, const std::vector<ZipMember>& members,
                                      const NpzOptions& options) {
  const std::set<std::string> wanted(options.names.begin(), options.names.end());
  std::set<std::string> found;
  std::vector<ZipMember> chosen;
  for (const ZipMember& member : members) {
    const std::string name = array_name(member);
    if (!wanted.empty() && !wanted.contains(name)) continue;
    if (!found.insert(name).second) file.refuse("has two arrays named ", excerpt(name));
    chosen.push_back(member);
  }
  for (const std::string& name : wanted) {
    if (found.contains(name)) continue;
    std::vector<std::string> present;
    present.reserve(members.size());
    for (const ZipMember& member : members) present.push_back(excerpt(array_name(member)));
    file.refuse("has no array named ", excerpt(name), "; it has ", present.empty() ? "none" : listed(present));
  }
  return chosen;
}

/// No member gives more bytes than the directory says, so this bounds the work before any is done.
void check_unpacked_size(const InputFile& file, const std::vector<ZipMember>& members, const NpzOptions& options) {
  double total = 0;
  for (const ZipMember& member : members) total += static_cast<double>(member.size);
  const auto size = static_cast<double>(file.size());
  const double limit = options.max_bytes ? static_cast<double>(*options.max_bytes) : most_unpacked_bytes(size);
  if (total > limit) {
    file.refuse("would unpack from ", readable_bytes(size), " to ", readable_bytes(total), ", past the limit of ",
                readable_bytes(limit), "; if that is right, raise the option `max_bytes`");
  }
}

void write_npz(const char* op, const std::string& path, const StateDict& tensors, ZipMethod method) {
  const OpScope scope(op);
  for (const auto& [name, values] : tensors) {
    const auto refuse = [&, &text = name](const char* reason) {
      fail(op, path, " cannot hold ", excerpt(text), ", ", reason);
    };
    if (!is_utf8(name) || name.find('\0') != std::string::npos) refuse("whose name is not UTF-8 text");
    if (name.size() + kNpySuffix.size() > kLongestZipName) refuse("whose name is past the limit of 65531 bytes");
    if (!values.defined()) refuse("which is undefined");
    if (values.dtype() == kBFloat16) refuse("which is bfloat16; convert it to float32 first");
  }
  ZipWriter archive(op, path);
  for (const auto& [name, values] : tensors)
    archive.add(concat(name, kNpySuffix), {npy_preamble(values), DenseBytes(values).view()}, method);
  archive.commit();
}

}  // namespace

StateDict load_npz(const std::string& path, const NpzOptions& options) {
  const OpScope scope("load_npz");
  if (options.max_bytes.value_or(0) < 0) fail("load_npz", "max_bytes is ", *options.max_bytes, ", which is negative");
  InputFile file("load_npz", path, Gzip::kNever);
  const std::vector<ZipMember> members = chosen_members(file, read_zip_directory(file, path), options);
  check_unpacked_size(file, members, options);
  StateDict tensors;
  for (const ZipMember& member : members) {
    const std::string name = array_name(member);
    ZipContents contents("load_npz", file, member, concat(path, ": array ", excerpt(name)));
    tensors[name] = read_npy(contents, "; to load other arrays alone, list them in the option `names`");
  }
  return tensors;
}

std::vector<std::string> npz_names(const std::string& path) {
  InputFile file("npz_names", path, Gzip::kNever);
  const std::vector<ZipMember> members = read_zip_directory(file, path);
  std::vector<std::string> names(members.size());
  std::transform(members.begin(), members.end(), names.begin(), array_name);
  return names;
}

void save_npz(const std::string& path, const StateDict& tensors) {
  write_npz("save_npz", path, tensors, ZipMethod::kStored);
}

void save_npz_compressed(const std::string& path, const StateDict& tensors) {
  write_npz("save_npz_compressed", path, tensors, ZipMethod::kDeflated);
}

}  // namespace spool::io
