#include <spool/autograd/inspect.h>
#include <spool/core/tape.h>
#include <spool/core/text.h>

#include <unordered_map>
#include <unordered_set>

namespace spool {

using namespace detail;

namespace {

/// A view keeps all of its storage alive. Each storage that is not yet in `counted` is added to it.
double saved_bytes(Entry& entry, std::unordered_set<const Storage*>& counted) {
  double bytes = 0;
  for (const SavedValue& value : entry.saved()) {
    if (!value.tensor.defined()) continue;
    const Storage& storage = *value.tensor.impl().storage;
    if (!counted.insert(&storage).second) continue;
    bytes +=
        static_cast<double>(storage.is_users() ? value.tensor.numel() * value.tensor.element_size() : storage.bytes());
  }
  return bytes;
}

std::string label_of(Entry& entry, const std::map<std::string, Tensor>& names) {
  std::string label;
  for (const auto& [name, tensor] : names) {
    if (tensor.defined() && tensor.impl().edge.entry.get() == &entry)
      label += name + (entry.inputs().empty() ? "\n" : " = ");
  }
  if (label.empty() || !entry.inputs().empty()) label += concat(entry.op().name, "\n");
  for (const OutputType& type : entry.outputs()) {
    if (!type.exists) continue;
    label += concat(type.dtype, " ", type.shape, type.device.is_cpu() ? "" : concat(" on ", type.device), "\n");
  }
  std::unordered_set<const Storage*> own;
  if (const double bytes = saved_bytes(entry, own); bytes > 0) label += concat("saves ", readable_bytes(bytes), "\n");
  label.pop_back();
  return dot_string(label);
}

}  // namespace

std::string to_dot(const Tensors& outputs, const std::map<std::string, Tensor>& names) {
  std::vector<Entry*> entries;
  std::unordered_map<const Entry*, size_t> numbers;
  const auto number_of = [&](Entry* entry) {
    const auto [place, is_new] = numbers.emplace(entry, entries.size());
    if (is_new) entries.push_back(entry);
    return place->second;
  };
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!outputs[k].edge("to_dot").entry) fail("to_dot", "output ", k, " is not on the tape, so it has no graph");
    number_of(outputs[k].impl().edge.entry.get());
  }
  const size_t output_count = entries.size();

  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << kDotPreamble;
  std::unordered_set<const Storage*> counted;
  double total = 0;
  for (size_t n = 0; n < entries.size(); ++n) {
    Entry& entry = *entries[n];
    total += saved_bytes(entry, counted);
    text << "  n" << n << " [label=" << label_of(entry, names);
    if (entry.inputs().empty() || n < output_count)
      text << (n < output_count ? ", fillcolor=palegreen" : ", fillcolor=lightblue");
    text << "];\n";
    for (const Edge& edge : entry.inputs()) {
      if (edge.entry) text << "  n" << number_of(edge.entry.get()) << " -> n" << n << ";\n";
    }
  }
  text << "  label=" << dot_string(concat(readable_bytes(total), " saved in all")) << ";\n}\n";
  return text.str();
}

}  // namespace spool
