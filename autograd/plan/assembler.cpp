// From kernels to drafts of instructions. registers.cpp takes them from there.
#include <spool/autograd/plan/instructions.h>

namespace spool::detail::plan {
namespace {

constexpr size_t kMostKnown = 1 << 12;  // repeats are near each other as a rule, and a small table is quick

template <class... Parts>
void append(std::string& key, const Parts&... parts) {
  (key.append(reinterpret_cast<const char*>(&parts), sizeof parts), ...);
}

Places in_a_row(Place first, int64_t count, int64_t size) {
  Places places(count, first);
  for (int64_t i = 0; i < count; ++i) places[i].offset += static_cast<int32_t>(i * size);
  return places;
}

/// How many elements `b` lies past `a`, if an instruction can step that far.
std::optional<int8_t> step_between(Place a, Place b, int64_t size) {
  const int64_t bytes = b.offset - a.offset;
  if (a.reg != b.reg || bytes % size != 0 || std::abs(bytes / size) > INT8_MAX) return {};
  return static_cast<int8_t>(bytes / size);
}

/// How many of the places, from the first, are evenly spaced, and their step.
std::pair<size_t, int8_t> even_run(std::span<const Place> places, int64_t size) {
  const std::optional<int8_t> step = places.size() > 1 ? step_between(places[0], places[1], size) : std::nullopt;
  size_t count = 1;
  while (step && count < places.size() && step_between(places[count - 1], places[count], size) == step) ++count;
  return {count, step.value_or(0)};
}

size_t even_run(std::span<const int64_t> offsets) {
  size_t count = std::min<size_t>(offsets.size(), 2);
  while (count < offsets.size() && offsets[count] - offsets[count - 1] == offsets[1] - offsets[0]) ++count;
  return count;
}

/// `places` are those of a dense tensor, and `layout` is a view of that.
Places seen_through(const Places& places, const View& layout) {
  std::array<int64_t, kSmallElements> offsets;
  list_offsets(layout, offsets.data());
  Places seen(layout.numel);
  for (size_t i = 0; i < seen.size(); ++i) seen[i] = places[offsets[i]];
  return seen;
}

bool passes_final_zeros(KernelId id) {
  using enum KernelId;
  return std::ranges::count(std::array{kChain, kChainDiv, kSteepChain, kSteepChainDiv, kChainConstant, kChainQuotient,
                                       kChainGradients, kProductOrZero},
                            id) > 0;
}

View densely(const View& view) {
  return {nullptr, view.numel, view.dtype, kCPU, true, view.sizes, dense_strides(view.sizes)};
}

Places broadcast(const Places& places, const View& from, const View& to) {
  if (from.numel == to.numel) return places;
  if (from.numel == 1) return Places(to.numel, places[0]);  // NOLINT(modernize-return-braced-init-list): a count
  const View source = densely(from);
  View layout = to;
  for (int64_t axis = 0; axis < to.sizes.rank(); ++axis)
    layout.strides[axis] = broadcast_stride(source, axis, to.sizes.rank());
  return seen_through(places, layout);
}

}  // namespace

Place Assembler::constant(const void* data, size_t bytes) {
  const auto [found, is_new] = constants_.try_emplace(std::string(static_cast<const char*>(data), bytes));
  if (is_new) {
    found->second = {Place::kConstants, static_cast<int32_t>(plan_.frame.size())};
    plan_.frame.resize(plan_.frame.size() + round_up(static_cast<int64_t>(bytes), 8));
    std::memcpy(&plan_.frame[found->second.offset], data, bytes);
  }
  return found->second;
}

const std::byte* Assembler::value_at(Place place) const {
  return place.reg == Place::kConstants ? &plan_.frame[place.offset] : nullptr;
}

int32_t Assembler::add_register(int64_t bytes) {
  register_bytes_.push_back(static_cast<int32_t>(round_up(bytes, 8)));
  return static_cast<int32_t>(register_bytes_.size()) - 1;
}

Place Assembler::address_of(int buffer) {
  const auto [found, is_new] =
      addresses_.try_emplace(buffer, Place{Place::kConstants, static_cast<int32_t>(plan_.frame.size())});
  if (is_new) plan_.frame.resize(plan_.frame.size() + sizeof(void*));
  return found->second;
}

/// The place of its result, which takes that many bytes.
Place Assembler::emit(Draft draft, int64_t bytes) {
  if (std::ranges::all_of(draft.in, [](int32_t reg) { return reg <= Place::kConstants; })) {
    const size_t end = plan_.frame.size();
    plan_.frame.resize(end + bytes);
    draft.instruction.out = end;
    draft.instruction.run(draft.instruction, plan_.frame.data());
    const std::vector value(plan_.frame.begin() + static_cast<int64_t>(end), plan_.frame.end());
    plan_.frame.resize(end);
    return constant(value.data(), bytes);
  }
  if (known_.size() > kMostKnown) known_.clear();
  std::string key;
  append(key, draft.instruction, draft.in);
  const auto [found, is_new] = known_.try_emplace(std::move(key));
  if (is_new) {
    found->second = {draft.out = add_register(bytes), 0};
    drafts_.push_back(draft);
  }
  return found->second;
}

Places Assembler::load(int buffer, int version, std::span<const int64_t> offsets, int64_t size) {
  const auto count = std::ssize(offsets);
  if (count > 1 && even_run(offsets) == offsets.size() && offsets[0] == offsets[1])
    return Places(count,
                  load(buffer, version, offsets.first(1), size)[0]);  // NOLINT(modernize-return-braced-init-list)
  std::string key(reinterpret_cast<const char*>(offsets.data()), offsets.size_bytes());
  append(key, buffer, version, size, 'l');
  const auto [found, is_new] = known_.try_emplace(std::move(key));
  if (is_new) found->second.reg = add_register(count * size);
  for (int64_t done = 0; is_new && done < count;) {
    const auto length = static_cast<int64_t>(even_run(offsets.subspan(done)));
    Draft& draft = drafts_.emplace_back(Draft{.out = found->second.reg, .buffer = buffer});
    draft.instruction = {move_of<Way::kLoad>(size, length),
                         static_cast<uint32_t>(done * size),
                         {static_cast<uint32_t>(offsets[done]), static_cast<uint32_t>(address_of(buffer).offset),
                          static_cast<uint32_t>(length > 1 ? offsets[done + 1] - offsets[done] : 0)},
                         {static_cast<uint8_t>(length)}};
    done += length;
  }
  return in_a_row(found->second, count, size);
}

void Assembler::store(int buffer, std::span<const int64_t> offsets, const Places& places, int64_t size) {
  for (size_t done = 0; done < places.size();) {
    const auto [length, step] = even_run(std::span(places).subspan(done, even_run(offsets.subspan(done))), size);
    Draft& draft = drafts_.emplace_back(Draft{.buffer = buffer, .has_effect = true});
    draft.instruction = {move_of<Way::kStore>(size, static_cast<int64_t>(length)),
                         static_cast<uint32_t>(offsets[done]),
                         {0, static_cast<uint32_t>(address_of(buffer).offset),
                          static_cast<uint32_t>(length > 1 ? offsets[done + 1] - offsets[done] : 0)},
                         {static_cast<uint8_t>(length)},
                         {step}};
    draft.set_input(0, places[done]);
    done += length;
  }
}

/// The first place of those elements in a row, where they are moved if need be.
Place Assembler::dense(const Places& places, int64_t size) {
  if (places == in_a_row(places[0], std::ssize(places), size)) return places[0];
  std::string key;
  if (std::ranges::all_of(places, [](Place place) { return place.reg == Place::kConstants; })) {
    for (const Place place : places) key.append(reinterpret_cast<const char*>(value_at(place)), size);
    return constant(key.data(), key.size());
  }
  key.assign(reinterpret_cast<const char*>(places.data()), places.size() * sizeof(Place));
  append(key, size, 'd', 'd');
  const auto [found, is_new] = known_.try_emplace(std::move(key));
  if (is_new) found->second.reg = add_register(std::ssize(places) * size);
  for (size_t done = 0; is_new && done < places.size();) {
    const auto [length, step] = even_run(std::span(places).subspan(done), size);
    Draft& draft = drafts_.emplace_back(Draft{.out = found->second.reg});
    draft.instruction = {move_of<Way::kWithinFrame>(size, static_cast<int64_t>(length)),
                         static_cast<uint32_t>(done * size),
                         {},
                         {static_cast<uint8_t>(length)},
                         {step}};
    draft.set_input(0, places[done]);
    done += length;
  }
  return found->second;
}

/// The first place of those elements as a matrix. `steps` gets the step between its rows, and unless it has one
/// column, that along them.
Place Assembler::as_matrix(const Places& places, int64_t columns, int64_t size, int8_t* steps) {
  const auto step_to = [&](int64_t i) -> int64_t {
    return i < std::ssize(places) ? step_between(places[0], places[i], size).value_or(0) : 0;
  };
  const int64_t down = step_to(columns);
  const int64_t across = columns > 1 ? step_to(1) : 0;
  bool is_even = true;
  for (int64_t i = 0; i < std::ssize(places) && is_even; ++i) {
    const int64_t bytes = (i / columns * down + i % columns * across) * size;
    is_even = places[i].reg == places[0].reg && places[i].offset == places[0].offset + bytes;
  }
  steps[0] = static_cast<int8_t>(is_even ? down : columns);
  if (columns > 1) steps[1] = static_cast<int8_t>(is_even ? across : 1);
  return is_even ? places[0] : dense(places, size);
}

/// The dtype in which these bools were all computed, or kBool if there is no such one.
Dtype Assembler::truth_dtype(const Places& places) const {
  const auto dtype_at = [&](Place place) {
    const auto found = truths_.find(place.reg);
    return found != truths_.end() ? found->second.second : kBool;
  };
  const Dtype dtype = dtype_at(places[0]);
  return std::ranges::all_of(places, [&](Place place) { return dtype_at(place) == dtype; }) ? dtype : kBool;
}

Places Assembler::converted(const Places& places, Dtype from, Dtype to) {
  if (from == to) return places;
  if (from == kBool && truth_dtype(places) == to) {
    Places reals;
    for (const Place place : places)
      reals.push_back({truths_[place.reg].first, static_cast<int32_t>(place.offset * element_size(to))});
    return reals;
  }
  Draft draft{{.run = conversion(from, to), .sizes = {static_cast<uint8_t>(places.size())}}};
  draft.set_input(0, as_matrix(places, 1, element_size(from), draft.instruction.steps.data()));
  return in_a_row(emit(draft, std::ssize(places) * element_size(to)), std::ssize(places), element_size(to));
}

std::optional<Places> Assembler::formula(const KernelCall& call, const std::vector<Places>& inputs) {
  const View& out = call.output();
  const auto fits = [&](const View* view) { return has_conversions(view->dtype) && view->numel <= out.numel; };
  if (call.id == KernelId::kCopy && (call.inputs[0]->dtype == out.dtype || (fits(call.inputs[0]) && fits(&out))))
    return broadcast(converted(inputs[0], call.inputs[0]->dtype, out.dtype), *call.inputs[0], out);
  const Dtype dtype = call.dtype == kBool ? kFloat64 : call.dtype;  // 0 and 1 behave alike in any type
  Draft draft{.encoder = backend(kCPU).kernels.encoder(call.id, dtype), .is_add = call.id == KernelId::kAdd};
  if (draft.encoder == nullptr || !fits(&out) || !std::ranges::all_of(call.inputs, fits)) return {};

  const int64_t size = element_size(dtype);
  std::array<Places, 3> operands;
  for (size_t k = 0; k < inputs.size(); ++k)
    operands[k] = broadcast(converted(inputs[k], call.inputs[k]->dtype, dtype), *call.inputs[k], out);

  const auto holds = [&](Place place, double number) {
    return value_at(place) != nullptr && visit_dtype(dtype, [&]<class T>(T) {
             const T value = convert<T>(number);
             return std::memcmp(value_at(place), &value, size) == 0;
           });
  };
  // x + -0 and x * 1 are x. The gradient of a view adds its part to such zeros.
  if (draft.is_add || call.id == KernelId::kMul) {
    const auto is_neutral = [&](Place place) { return holds(place, draft.is_add ? -0.0 : 1.0); };
    Places same;
    for (int64_t i = 0; i < out.numel && (is_neutral(operands[0][i]) || is_neutral(operands[1][i])); ++i)
      same.push_back(operands[is_neutral(operands[0][i]) ? 1 : 0][i]);
    if (std::ssize(same) == out.numel) return converted(same, dtype, out.dtype);
  }

  // A final zero stays one whatever it meets, so what a constant seed leaves out is never computed.
  if (passes_final_zeros(call.id) && std::ranges::all_of(operands[0], [&](Place place) { return holds(place, -0.0); }))
    return converted(operands[0], dtype, out.dtype);

  Instruction& instruction = draft.instruction;
  for (size_t k = 0; k < inputs.size(); ++k) draft.set_input(k, as_matrix(operands[k], 1, size, &instruction.steps[k]));
  if (inputs.size() < 3) draft.set_input(2, constant(&call.attributes, sizeof call.attributes));
  const bool is_one_value = instruction.steps == decltype(instruction.steps){};
  instruction.sizes[0] = is_one_value ? 1 : out.numel;
  instruction.run = draft.encoder(instruction, false);
  const Place first = emit(draft, instruction.sizes[0] * size);
  const Places results = converted(in_a_row(first, instruction.sizes[0], size), dtype, out.dtype);
  const bool gives_ones_and_zeros =
      call.dtype == kBool && (call.id == KernelId::kMinimum || call.id == KernelId::kMaximum);
  if (out.dtype == kBool && first.reg != Place::kConstants && (gives_ones_and_zeros || is_predicate(call.id)))
    truths_[results[0].reg] = {first.reg, dtype};
  return is_one_value ? Places(out.numel, results[0]) : results;
}

std::optional<Places> Assembler::sum(const KernelCall& call, const Places& terms) {
  const View& in = *call.inputs[0];
  const View& out = call.output();
  const Encoder encoder = backend(kCPU).kernels.encoder(call.id, in.dtype);
  if (encoder == nullptr || in.dtype != call.dtype || out.dtype != in.dtype) return {};
  const auto settings = call.attributes.as<Reducing>();
  const int64_t size = element_size(in.dtype);
  const int64_t count = in.numel / out.numel;
  const Places in_order = seen_through(terms, with_axes_last(densely(in), settings.axes));
  if (count == 1 && settings.divisor == 1) return in_order;
  Draft draft{{.sizes = {static_cast<uint8_t>(out.numel), static_cast<uint8_t>(count)}}};
  draft.set_input(0, as_matrix(in_order, count, size, draft.instruction.steps.data()));
  draft.set_input(1, constant(&settings.divisor, sizeof settings.divisor));
  draft.instruction.run = encoder(draft.instruction, false);
  return in_a_row(emit(draft, out.numel * size), out.numel, size);
}

std::optional<Places> Assembler::product(const KernelCall& call, const std::vector<Places>& inputs) {
  const View& out = call.output();
  Draft draft{.encoder = backend(kCPU).kernels.encoder(call.id, call.dtype)};
  const auto is_plain = [&](const View* view) { return view->dtype == call.dtype; };
  if (draft.encoder == nullptr || inputs.size() != 2 || !is_plain(&out) || !std::ranges::all_of(call.inputs, is_plain))
    return {};
  const int64_t size = element_size(call.dtype);
  const int64_t m = out.sizes[out.sizes.rank() - 2];
  const int64_t n = out.sizes.back();
  const int64_t k = call.inputs[0]->sizes.back();
  draft.instruction.sizes = {static_cast<uint8_t>(m), static_cast<uint8_t>(n), static_cast<uint8_t>(k)};
  if ((draft.instruction.run = draft.encoder(draft.instruction, false)) == nullptr) return {};
  Places results;
  for (int64_t member = 0; member < out.numel / (m * n); ++member) {
    const auto factor = [&](size_t which, int64_t rows, int64_t columns) {
      const auto first = inputs[which].begin() + member * rows * columns;
      return as_matrix({first, first + rows * columns}, columns, size, &draft.instruction.steps[2 * which]);
    };
    draft.set_input(0, factor(0, m, k));
    draft.set_input(1, factor(1, k, n));
    std::ranges::copy(in_a_row(emit(draft, m * n * size), m * n, size), std::back_inserter(results));
  }
  return results;
}

/// An input keeps its strides if it has no gaps, since the order of a kernel's sums may depend on them.
std::vector<Places> Assembler::whole_kernel(const KernelCall& call, const std::vector<Places>& inputs) {
  CallSite site{backend(kCPU).kernels.find(call.id, call.dtype),
                blamed_op(call.op),
                call.attributes,
                static_cast<uint32_t>(call.outputs.size()),
                static_cast<uint32_t>(inputs.size()),
                {}};
  std::vector<View> views;
  int64_t bytes = 0;
  for (const View* output : call.outputs) {
    site.offsets[views.size()] = output != nullptr ? static_cast<int32_t>(bytes) : -1;
    views.push_back(output != nullptr ? densely(*output) : View());
    bytes += round_up(views.back().numel * element_size(views.back().dtype), 8);
  }
  Draft draft{.instruction = {call_kernel}, .has_effect = call.id == KernelId::kGather};
  for (size_t k = 0; k < inputs.size(); ++k) {
    const View& input = *call.inputs[k];
    std::array<int64_t, kSmallElements> offsets;
    list_offsets(input, offsets.data());
    const auto [low, high] = extent_of(input);
    Places as_stored(low == 0 ? std::min(high / element_size(input.dtype), input.numel + 1) : 0);
    for (int64_t i = 0; i < input.numel && std::ssize(as_stored) <= input.numel && low == 0; ++i)
      as_stored[offsets[i]] = inputs[k][i];
    const bool has_gaps = low != 0 || std::ranges::count(as_stored, Place()) > 0;
    View& view = views.emplace_back(densely(input));
    if (!has_gaps) std::tie(view.strides, view.contiguous) = std::tie(input.strides, input.contiguous);
    draft.set_input(k, dense(has_gaps ? inputs[k] : as_stored, element_size(input.dtype)));
  }

  std::string key;
  append(key, site);
  for (const View& view : views) append(key, view.dtype, view.sizes, view.strides);
  const auto [found, is_new] = constants_.try_emplace(key + "site", Place{0, static_cast<int32_t>(plan_.frame.size())});
  for (const auto part :
       {std::span<const std::byte>(std::as_bytes(std::span(&site, 1))), std::as_bytes(std::span(views))}) {
    if (is_new) plan_.frame.insert(plan_.frame.end(), part.begin(), part.end());
  }
  std::memcpy(draft.instruction.steps.data(), &found->second.offset, sizeof found->second.offset);
  const Place all = emit(draft, bytes);
  std::vector<Places> results;
  for (size_t k = 0; k < site.outputs; ++k)
    results.push_back(in_a_row({all.reg, all.offset + site.offsets[k]}, views[k].numel, element_size(views[k].dtype)));
  return results;
}

bool Assembler::takes(const KernelCall& call) {
  const auto is_small = [](const View* view) {
    return view == nullptr || (view->device.is_cpu() && view->numel > 0 && view->numel <= kSmallElements &&
                               view->storage->bytes() <= INT32_MAX);
  };
  const auto is_dense = [](const View* view) { return view == nullptr || view->contiguous; };
  return call.outputs.size() <= CallSite::kMostOutputs && call.inputs.size() <= 3 && !reads_outputs(call.id) &&
         std::ranges::all_of(call.outputs, is_small) && std::ranges::all_of(call.inputs, is_small) &&
         (broadcasts(call.id) || std::ranges::all_of(call.outputs, is_dense));
}

std::vector<Places> Assembler::run(const KernelCall& call, std::vector<Places> inputs) {
  std::optional<Places> result;
  if (broadcasts(call.id)) result = formula(call, inputs);
  if (call.id == KernelId::kSum) result = sum(call, inputs[0]);
  if (call.id == KernelId::kMatmul) result = product(call, inputs);
  if (!result) return whole_kernel(call, inputs);
  inputs.resize(1);
  inputs[0] = std::move(*result);
  return inputs;
}

void Assembler::check(const Places& holds) {
  const auto is_sure = [&](Place place) { return value_at(place) != nullptr && *value_at(place) != std::byte{0}; };
  if (std::ranges::all_of(holds, is_sure)) return;
  const Dtype dtype = truth_dtype(holds);
  Draft draft{.instruction = {.run = check_of(dtype), .sizes = {static_cast<uint8_t>(holds.size())}},
              .has_effect = true};
  draft.set_input(0, as_matrix(converted(holds, kBool, dtype), 1, element_size(dtype), draft.instruction.steps.data()));
  drafts_.push_back(draft);
}

}  // namespace spool::detail::plan
