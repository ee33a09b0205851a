// The layers of a model, one by one, and in print.
#include <spool/nn/module.h>

#include <cxxabi.h>

#include <cstdlib>

namespace spool::nn {

std::vector<LayerPointer> ModuleBase::modules(bool include_self) const {
  return named_modules("", include_self).values();
}

NamedLayers ModuleBase::named_modules(const std::string& prefix, bool include_self) const {
  NamedLayers found;
  for (const Members::Listed& each : parts().layers_) {
    if (each.depth == 0 && !include_self) continue;
    found.emplace_back(prefix + (prefix.empty() || each.path.empty() ? "" : ".") + each.path, LayerPointer(each.layer));
  }
  return found;
}

std::vector<LayerPointer> ModuleBase::children() const { return named_children().values(); }

NamedLayers ModuleBase::named_children() const {
  NamedLayers found;
  for (const Members::Listed& each : parts().layers_) {
    if (each.depth == 1) found.emplace_back(each.path, LayerPointer(each.layer));
  }
  return found;
}

void ModuleBase::apply(const std::function<void(ModuleBase&)>& function) const {
  for (const LayerPointer layer : modules()) function(*layer);
}

void ModuleBase::apply(const std::function<void(const std::string&, ModuleBase&)>& function) const {
  for (const auto& [path, layer] : named_modules()) function(path, *layer);
}

std::string ModuleBase::name() const {
  const char* mangled = typeid(*this).name();
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr),
                                                     std::free);
  const std::string_view full = plain ? plain.get() : mangled;
  size_t start = full.size();
  for (int open_brackets = 0; start > 0 && (open_brackets > 0 || full[start - 1] != ':'); --start) {
    if (full[start - 1] == '>') ++open_brackets;
    if (full[start - 1] == '<') --open_brackets;
  }
  return std::string(full.substr(start));
}

std::ostream& ModuleBase::print_tree(std::ostream& out) const {
  pretty_print(out);
  for (const auto& [layer, path, name_start, depth] : list().layers_) {
    if (depth == 0) continue;
    out << '\n' << std::string(2 * static_cast<size_t>(depth), ' ') << path.substr(name_start) << ": ";
    layer->pretty_print(out);
  }
  return out;
}

}  // namespace spool::nn
