// The end of the assembler: from drafts to the code of a plan's steps.
#include <spool/autograd/plan/assembler.h>

#include <map>

namespace spool::detail::plan {

void Assembler::end_step() {
  if (drafts_.size() == (ends_.empty() ? 0 : ends_.back().second)) return;
  ends_.emplace_back(plan_.steps.size(), drafts_.size());
  plan_.steps.push_back({.op = "instructions"});
}

/// A dropped draft has no code. Gives how often each register is read.
std::vector<int32_t> Assembler::drop_dead_drafts() {
  std::vector<int32_t> uses(register_bytes_.size());
  for (auto draft = drafts_.rbegin(); draft != drafts_.rend(); ++draft) {
    if (!draft->has_effect && uses[draft->out] == 0) draft->instruction.run = nullptr;
    for (const int32_t reg : draft->in) {
      if (draft->instruction.run != nullptr && reg > Place::kConstants) ++uses[reg];
    }
  }
  return uses;
}

/// f(a, b) + c becomes one instruction, if nothing else reads f(a, b). Of two such terms, the later is on the longer
/// path as a rule.
void Assembler::fuse_additions(std::vector<int32_t>& uses) {
  std::vector<Draft*> writers(register_bytes_.size());
  for (Draft& draft : drafts_) {
    if (draft.instruction.run == nullptr || draft.encoder == nullptr) continue;
    const Instruction add = draft.instruction;
    const size_t later = draft.in[1] > draft.in[0] ? 1 : 0;
    for (const size_t k : {later, 1 - later}) {
      Draft* term = draft.is_add && (add.sizes[0] == 1 || add.steps[k] == 1) ? writers[draft.in[k]] : nullptr;
      if (term == nullptr || uses[term->out] != 1 || add.in[k] != 0) continue;
      const auto& sizes = term->instruction.sizes;
      const Instruction::Run both = term->encoder(term->instruction, true);
      if (both == nullptr || sizes[0] * std::max<int>(sizes[1], 1) != add.sizes[0]) continue;
      Draft fused = *term;
      fused.set_input(2, {draft.in[1 - k], static_cast<int32_t>(add.in[1 - k])});
      std::tie(fused.instruction.run, fused.out, fused.encoder) = std::tuple(both, draft.out, nullptr);
      fused.instruction.steps[4] = add.steps[1 - k];
      fused.is_add = false;
      term->instruction.run = nullptr;
      draft = fused;
    }
    if (draft.encoder != nullptr) writers[draft.out] = &draft;
  }
}

/// `positions` has, for each draft and one more, how many instructions come before it.
void Assembler::give_steps_their_code(const std::vector<size_t>& positions) {
  size_t first = 0;
  for (const auto& [index, end] : ends_) {
    Step& step = plan_.steps[index];
    step.code = std::span(*plan_.code).subspan(positions[first], positions[end] - positions[first]);
    std::map<int, bool> is_written;
    for (; first < end; ++first) {
      const Draft& draft = drafts_[first];
      if (draft.instruction.run != nullptr && draft.buffer >= 0) is_written[draft.buffer] |= draft.has_effect;
    }
    for (const bool as_output : {true, false}) {
      for (const auto& [buffer, is_output] : is_written) {
        if (is_output == as_output)
          step.operands.push_back({{.numel = 1}, buffer, 0, static_cast<uint32_t>(address_of(buffer).offset)});
      }
      if (as_output) step.outputs = step.operands.size();
    }
  }
}

void Assembler::finish() {
  end_step();
  known_ = {};
  std::vector<int32_t> uses = drop_dead_drafts();
  fuse_additions(uses);

  auto code = std::make_shared<std::vector<Instruction>>();
  code->reserve(std::ranges::count_if(drafts_, [](const Draft& draft) { return draft.instruction.run != nullptr; }));
  std::vector<size_t> positions;
  std::vector<int64_t> homes(register_bytes_.size(), -1);
  std::unordered_map<int32_t, std::vector<int64_t>> vacant;  // by size
  auto end = std::ssize(plan_.frame);
  for (const Draft& draft : drafts_) {
    positions.push_back(code->size());
    if (draft.instruction.run == nullptr) continue;
    Instruction& instruction = code->emplace_back(draft.instruction);
    if (draft.out != Place::kNone) {
      if (int64_t& home = homes[draft.out]; home < 0) {
        std::vector<int64_t>& of_its_size = vacant[register_bytes_[draft.out]];
        if (of_its_size.empty()) of_its_size.push_back(std::exchange(end, end + register_bytes_[draft.out]));
        home = of_its_size.back();
        of_its_size.pop_back();
      }
      instruction.out += homes[draft.out];
    }
    for (size_t k = 0; k < draft.in.size(); ++k) {
      const int32_t reg = draft.in[k];
      if (reg <= Place::kConstants) continue;
      instruction.in[k] += homes[reg];
      if (--uses[reg] == 0) vacant[register_bytes_[reg]].push_back(homes[reg]);
    }
  }
  positions.push_back(code->size());
  if (end > INT32_MAX) fail("Graph", "its small values take ", end, " bytes, which is past the limit of 2^31");
  plan_.frame.resize(end);
  plan_.code = std::move(code);
  give_steps_their_code(positions);
}

}  // namespace spool::detail::plan
