#include <spool/ops/common/rules.h>
#include <spool/ops/ops.h>

#include <bit>
#include <cctype>
#include <cmath>

namespace spool {

using namespace detail;

namespace {

/// A letter for each axis. Those under an ellipsis get digits, which count down to 0 so that they broadcast.
using Labels = std::string;

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

template <class Keep>
Labels those_of(Labels labels, const Keep& keep) {
  std::erase_if(labels, [&](char label) { return !keep(label); });
  return labels;
}

struct Term {
  Tensor values;
  Labels labels;

  int64_t axis_of(char label) const { return static_cast<int64_t>(labels.find(label)); }

  void take_diagonals() {
    for (size_t axis = 0; axis < labels.size();) {
      const char label = labels[axis];
      const size_t twin = labels.find(label, axis + 1);
      if (twin == Labels::npos) {
        ++axis;
        continue;
      }
      const auto first = static_cast<int64_t>(axis);
      const auto second = static_cast<int64_t>(twin);
      if (values.size(first) != values.size(second))
        fail("einsum", "'", label, "' names axes of different sizes in shape ", values.sizes());
      values = diagonal(values, 0, first, second);
      labels.erase(twin, 1).erase(axis, 1).push_back(label);
    }
  }

  void sum_all_but(const Labels& kept) {
    std::vector<int64_t> axes;
    for (const char label : those_of(labels, [&](char each) { return !has(kept, each); }))
      axes.push_back(axis_of(label));
    if (!axes.empty()) values = sum(values, axes, false, values.dtype());
    labels = those_of(labels, [&](char each) { return has(kept, each); });
  }

  Tensor in_order(const Labels& order) const {
    std::vector<int64_t> axes;
    for (const char label : order) axes.push_back(axis_of(label));
    return permute(values, axes);
  }

  Shape shape_of(const Labels& some) const {
    Shape shape;
    for (const char label : some) shape.push_back(values.size(axis_of(label)));
    return shape;
  }

  /// With each group of axes merged.
  Tensor as_stack(const Labels& stack, const Labels& rows, const Labels& columns) const {
    const auto count = [&](const Labels& group) { return checked_numel("einsum", shape_of(group)); };
    return reshape(in_order(stack + rows + columns), {count(stack), count(rows), count(columns)});
  }
};

/// `later` has the labels that are still needed afterwards.
Term contract(Term a, Term b, const Labels& later) {
  a.sum_all_but(b.labels + later);
  b.sum_all_but(a.labels + later);
  const Labels shared = those_of(a.labels, [&](char each) { return has(b.labels, each); });
  const Labels stack = those_of(shared, [&](char each) { return has(later, each); });
  const Labels inner = those_of(shared, [&](char each) { return !has(later, each); });
  const Labels rows = those_of(a.labels, [&](char each) { return !has(shared, each); });
  const Labels columns = those_of(b.labels, [&](char each) { return !has(shared, each); });
  const Tensor left = a.as_stack(stack, rows, inner);
  const Tensor right = b.as_stack(stack, inner, columns);
  Shape shape = a.shape_of(stack + rows);
  for (const int64_t size : b.shape_of(columns)) shape.push_back(size);
  return {reshape(inner.empty() ? left * right : matmul(left, right), shape), stack + rows + columns};
}

/// Chooses which two terms to contract next. A set of labels has a bit for each.
class Order {
 public:
  using Set = uint64_t;

  struct Step {
    size_t first = 0, second = 1;
    double cost = INFINITY;
  };

  /// Refuses sizes that do not broadcast, and drops the axes that would be repeated.
  Order(std::vector<Term>& terms, const Labels& output) {
    for (const Term& term : terms) {
      for (const char label : term.labels) note(label, term.values.size(term.axis_of(label)));
    }
    for (Term& term : terms) {
      for (const char label : Labels(term.labels)) {
        const int64_t axis = term.axis_of(label);
        if (term.values.size(axis) == sizes_[labels_.find(label)]) continue;
        term.values = squeeze(term.values, axis);
        term.labels.erase(axis, 1);
      }
    }
    output_ = set_of(output);
  }

  Step next(const std::vector<Term>& terms) const {
    std::vector<Set> sets(terms.size());
    std::ranges::transform(terms, sets.begin(), [&](const Term& term) { return set_of(term.labels); });
    return best(sets);
  }

 private:
  static constexpr size_t kMostSearched = 6;  // terms, which have 2,700 orders
  static constexpr size_t kMostCompared = 64;

  void note(char label, int64_t size) {
    if (!has(labels_, label)) {
      labels_ += label;
      sizes_.push_back(1);
    }
    int64_t& known = sizes_[labels_.find(label)];
    if (known != size && known != 1 && size != 1)
      fail("einsum", "'", std::isdigit(label) != 0 ? '.' : label, "' names axes of sizes ", known, " and ", size);
    if (known == 1) known = size;
  }

  Set set_of(const Labels& some) const {
    Set set = 0;
    for (const char label : some) set |= Set{1} << labels_.find(label);
    return set;
  }

  double elements(Set set) const {
    double count = 1;
    for (; set != 0; set &= set - 1) count *= static_cast<double>(sizes_[std::countr_zero(set)]);
    return count;
  }

  /// Of a few terms, the first step of the cheapest order. Of more, the cheapest step that is no outer product.
  Step best(const std::vector<Set>& sets) const {
    constexpr double kCostOfElement = 16;  // of a result, in multiplications
    std::array<Set, 3> seen{};             // once at least, twice, and three times
    for (const Set set : sets) seen = {seen[0] | set, seen[1] | (seen[0] & set), seen[2] | (seen[1] & set)};
    const bool looks_ahead = sets.size() <= kMostSearched;
    Step found;
    for (size_t j = 1; j < std::min(sets.size(), kMostCompared); ++j) {
      for (size_t i = 0; i < j; ++i) {
        const Set shared = sets[i] & sets[j];
        if (!looks_ahead && shared == 0 && seen[1] != 0) continue;
        const Set read = (sets[i] | sets[j]) & (output_ | seen[1]);
        const Set kept = read & (output_ | seen[2] | ~shared);
        double cost = elements(read) + kCostOfElement * elements(kept);
        if (looks_ahead && sets.size() > 2 && cost < found.cost) {
          std::vector<Set> rest = sets;
          rest[i] = kept;
          rest.erase(rest.begin() + j);
          cost += best(rest).cost;
        }
        if (cost < found.cost) found = {i, j, cost};
      }
    }
    return found;
  }

  Labels labels_;
  std::vector<int64_t> sizes_;
  Set output_ = 0;
};

/// `hidden` is the number of axes that an ellipsis stands for.
Labels labels_of(std::string text, int64_t hidden) {
  const size_t dots = text.find("...");
  const std::string letters = dots == Labels::npos ? text : text.substr(0, dots) + text.substr(dots + 3);
  if (!std::all_of(letters.begin(), letters.end(), [](unsigned char c) { return c < 128 && std::isalpha(c) != 0; })) {
    fail("einsum", "'", text, "' is not letters and one '...'");
  }
  if (dots != Labels::npos) text.replace(dots, 3, Labels("9876543210").substr(kMaxRank - std::max<int64_t>(hidden, 0)));
  return text;
}

}  // namespace

Tensor einsum(std::string_view equation, const Tensors& operands) {
  const OpScope scope("einsum");
  const std::string text = those_of(std::string(equation), [](char c) { return c != ' '; });
  const size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow) + ',';
  if (const auto count = std::count(left.begin(), left.end(), ','); count != std::ssize(operands)) {
    fail("einsum", "'", equation, "' is for ", count, " operands, not ", operands.size());
  }

  std::vector<Term> terms;
  Labels used;
  int64_t hidden = 0;
  const Dtype dtype = result_dtype(std::vector<Input>(operands.begin(), operands.end()));
  // Whatever order it chooses, no product on the way is rounded to 16 bits.
  const Dtype inner = operands.size() > 2 && is_half(dtype) ? kFloat32 : dtype;
  for (size_t start = 0; start < left.size(); start = left.find(',', start) + 1) {
    const std::string part = left.substr(start, left.find(',', start) - start);
    const Tensor& operand = operands[terms.size()];
    const int64_t unnamed = operand.dim() - std::ssize(labels_of(part, 0));
    Term& term = terms.emplace_back(Term{to(operand, inner), labels_of(part, unnamed)});
    if (std::ssize(term.labels) != operand.dim()) fail("einsum", "'", part, "' does not fit shape ", operand.sizes());
    hidden = std::max(hidden, unnamed);
    used += term.labels;
    term.take_diagonals();
  }

  Labels once =
      those_of(used, [&](char each) { return std::isdigit(each) == 0 && used.find(each) == used.rfind(each); });
  std::sort(once.begin(), once.end());
  const Labels output = labels_of(arrow != Labels::npos ? text.substr(arrow + 2) : "..." + once, hidden);
  for (const char label : output) {
    if (!has(used, label) || output.find(label) != output.rfind(label))
      fail("einsum", "the output's '", label, "' is there twice, or in no operand");
  }

  const Order order(terms, output);
  while (terms.size() > 1) {
    const auto [first, second, cost] = order.next(terms);
    Labels later = output;
    for (size_t k = 0; k < terms.size(); ++k) later += k == first || k == second ? "" : terms[k].labels;
    terms[first] = contract(terms[first], terms[second], later);
    terms.erase(terms.begin() + second);
  }
  terms[0].sum_all_but(output);
  return inner == dtype ? terms[0].in_order(output) : to(terms[0].in_order(output), dtype);
}

}  // namespace spool
