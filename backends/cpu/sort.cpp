// Stable sorts of rows. Each key is read as its code: an unsigned number that sorts as the key does. Keys that cannot
// have the wanted ranks are dropped first. The rest are sorted by comparison if they are few, and else by digits.
#include <spool/backends/cpu/backend.h>
#include <spool/backends/cpu/thread_pool.h>
#include <spool/core/memory.h>

#include <numeric>

namespace spool::detail::cpu {
namespace {

constexpr int64_t kCodesAtOnce = 32;
constexpr int64_t kFewToCount = 48;
constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;

/// NaN is the greatest, and the two zeros get one code.
template <class Code, class Key>
Code code_of(Key key) {
  using Signed = std::make_signed_t<Code>;
  constexpr Signed kMost = std::numeric_limits<Signed>::max();
  Signed number;
  if constexpr (std::integral<Key>) {
    number = key;
  } else if constexpr (std::floating_point<Key>) {
    const auto bits = std::bit_cast<Signed>(static_cast<std::conditional_t<sizeof(Code) == 4, float, double>>(key));
    const Signed sign = bits >> (8 * sizeof(Code) - 1);
    const Signed is_nan = -Signed{key != key};  // NOLINT(misc-redundant-expression)
    number = ((((bits & kMost) ^ sign) - sign) & ~is_nan) | (kMost & is_nan);
  } else {
    const Signed size = key.bits & 0x7fff;
    const bool is_nan = size > (std::same_as<Key, Half> ? 0x7c00 : 0x7f80);
    number = (is_nan ? 0x7fff : key.bits == size ? size : -size) * 0x10000;  // so that only two digits differ
  }
  return static_cast<Code>(number) ^ ~static_cast<Code>(kMost);
}

/// For at most `kCodesAtOnce` keys. `flip` is all ones to reverse their order.
template <class Code, class Key>
void encode(Code* __restrict codes, const std::byte* __restrict from, int64_t count, Code flip) {
  const auto* keys = reinterpret_cast<const Key*>(from);
  if (count == kCodesAtOnce) {  // with a constant count, the loop is vectorised
    for (int64_t i = 0; i < kCodesAtOnce; ++i) codes[i] = code_of<Code>(keys[i]) ^ flip;
  } else {
    for (int64_t i = 0; i < count; ++i) codes[i] = code_of<Code>(keys[i]) ^ flip;
  }
}

template <class Code>
struct Ranked {
  Code position, code;

  bool operator<(const Ranked& other) const {
    if constexpr (sizeof(Code) == 4) {
      return (uint64_t{code} << 32 | position) < (uint64_t{other.code} << 32 | other.position);
    } else {
      return (code < other.code) | ((code == other.code) & (position < other.position));
    }
  }
  int digit(int place) const { return static_cast<int>(code >> (place * kDigitBits)) & (kDigits - 1); }
};

/// One thread's work on a series of rows.
template <class Code>
class RowSorter {
 public:
  explicit RowSorter(const KernelCall& call)
      : keys_(*call.inputs[0]),
        length_(keys_.sizes[1]),
        first_(call.inputs.size() > 1 ? *reinterpret_cast<const int64_t*>(call.inputs[1]->data) : 0),
        wanted_(call.outputs[0]->sizes[1]),
        flip_(call.attributes.as<Sorting>().descending ? ~Code{0} : 0),
        wants_few_(first_ + wanted_ <= std::min<int64_t>(length_ / 32, 1024)),
        buffer_(wants_few_ ? 2 * (first_ + wanted_) + kCodesAtOnce : 2 * length_) {
    visit_dtype(keys_.dtype, [&]<class Key>(Key) {
      if constexpr (sizeof(Key) <= sizeof(Code) && !is_complex(dtype_of<Key>())) encode_ = encode<Code, Key>;
    });
  }

  void sort(int64_t row, int64_t* positions) {
    items_ = buffer_.data();
    count_ = 0;
    skipped_ = first_;
    wants_few_ ? read_least(row) : read_all(row);
    const auto are_many = [&] { return !wants_few_ && count_ > 16 * kPlaces; };
    for (int place = kPlaces - 1; place >= 0 && are_many() && count_ > 2 * wanted_; --place) {
      if (!drop_by_digit(place)) break;
    }
    if (are_many()) {
      sort_by_digits();
    } else if (count_ <= kFewToCount) {
      sort_by_counting();
    } else {
      Item* const end = items_ + skipped_ + wanted_;
      std::nth_element(items_, end, items_ + count_);
      if (skipped_ > 0) std::nth_element(items_, items_ + skipped_, end);
      std::sort(items_ + skipped_, end);
    }
    for (int64_t i = 0; i < wanted_; ++i) positions[i] = static_cast<int64_t>(items_[skipped_ + i].position);
  }

 private:
  using Item = Ranked<Code>;
  using Counts = std::array<Code, kDigits>;
  static constexpr int kPlaces = 8 * sizeof(Code) / kDigitBits;

  /// Calls `use(codes, the position of the first, count)` along a row.
  template <class Use>
  void for_each_run(int64_t row, const Use& use) const {
    std::array<Code, kCodesAtOnce> codes{};
    const int64_t size = element_size(keys_.dtype);
    for (int64_t at = 0; at < length_; at += kCodesAtOnce) {
      const int64_t count = std::min(kCodesAtOnce, length_ - at);
      encode_(codes.data(), keys_.data + (row * length_ + at) * size, count, flip_);
      use(codes, at, count);
    }
  }

  void read_all(int64_t row) {
    for_each_run(row, [&](const auto& codes, int64_t at, int64_t count) {
      for (int64_t i = 0; i < count; ++i) items_[at + i] = {static_cast<Code>(at + i), codes[i]};
    });
    count_ = length_;
  }

  /// Keeps only keys below a bar, which falls each time that twice as many as are needed have passed it.
  void read_least(int64_t row) {
    const int64_t needed = first_ + wanted_;
    Item* end = items_;
    Code bar = 0;
    bool has_bar = false;
    for_each_run(row, [&](const auto& codes, int64_t at, int64_t count) {
      Code passing = has_bar ? 0 : 1;
      for (const Code code : codes) passing |= code < bar ? 1 : 0;
      for (int64_t i = 0; i < count && passing != 0; ++i) {
        *end = {static_cast<Code>(at + i), codes[i]};
        end += codes[i] < bar || !has_bar ? 1 : 0;
      }
      if (end - items_ < 2 * needed) return;
      std::nth_element(items_, items_ + needed - 1, end);
      end = items_ + needed;
      bar = end[-1].code;
      has_bar = true;
    });
    count_ = end - items_;
  }

  /// For items whose higher digits are equal. Returns whether those that are left have this one in common too.
  bool drop_by_digit(int place) {
    Item* const items = items_;
    const int64_t count = count_;
    std::array<Counts, 2> halves{};  // so that a run of one digit does not wait on one counter
    for (int64_t i = 0; i < count; ++i) ++halves[i & 1][items[i].digit(place)];
    const auto with = [&](int digit) { return static_cast<int64_t>(halves[0][digit]) + halves[1][digit]; };
    int low = 0;
    while (skipped_ >= static_cast<int64_t>(with(low))) skipped_ -= with(low++);
    int high = low;
    for (count_ = with(low); count_ < skipped_ + wanted_;) count_ += with(++high);
    if (count_ == count) return low == high;
    Item* end = items;
    for (int64_t i = 0; i < count; ++i) {
      const Item item = items[i];
      *end = item;
      end += static_cast<unsigned>(item.digit(place) - low) <= static_cast<unsigned>(high - low) ? 1 : 0;
    }
    return low == high;
  }

  /// An item goes after all that are less. No branch depends on the keys, so none is mispredicted.
  void sort_by_counting() {
    std::array<Item, kFewToCount> room;
    const std::span unsorted(room.begin(), std::copy_n(items_, count_, room.begin()));
    for (const Item item : unsorted) {
      int64_t rank = 0;
#pragma GCC unroll 4
      for (const Item& other : unsorted) rank += other < item ? 1 : 0;
      items_[rank] = item;
    }
  }

  /// From the lowest digit up. The items are in the order of their positions, and each pass keeps the order of ties.
  void sort_by_digits() {
    const auto count = static_cast<size_t>(count_);
    std::array<Counts, kPlaces> counts{};
    for (const Item item : std::span(items_, count)) {
#pragma GCC unroll 8
      for (int place = 0; place < kPlaces; ++place) ++counts[place][item.digit(place)];
    }
    Item* spare = items_ + count;
    for (int place = 0; place < kPlaces; ++place) {
      Counts& next = counts[place];
      if (next[items_->digit(place)] == count) continue;
      std::exclusive_scan(next.begin(), next.end(), next.begin(), Code{0});
      for (const Item item : std::span(items_, count)) spare[next[item.digit(place)]++] = item;
      std::swap(items_, spare);
    }
  }

  const View& keys_;
  int64_t length_;
  int64_t first_, wanted_;  // ranks
  Code flip_;
  bool wants_few_;
  Scratch<Item> buffer_;
  void (*encode_)(Code*, const std::byte*, int64_t, Code) = nullptr;

  // The keys of this row that are still in the running, of which `skipped_` come before the wanted ones.
  Item* items_ = nullptr;
  int64_t count_ = 0, skipped_ = 0;
};

template <class Code>
void sort_rows(const KernelCall& call) {
  const View& out = *call.outputs[0];
  parallel_for(Partition(out.sizes[0], 16 * call.inputs[0]->sizes[1]), [&](int64_t begin, int64_t end) {
    RowSorter<Code> sorter(call);
    for (int64_t row = begin; row < end; ++row)
      sorter.sort(row, reinterpret_cast<int64_t*>(out.data) + row * out.sizes[1]);
  });
}

/// A second input is the first rank that is wanted.
void argsort(const KernelCall& call) {
  const View& keys = *call.inputs[0];
  (element_size(keys.dtype) <= 4 && keys.sizes[1] <= UINT32_MAX ? sort_rows<uint32_t> : sort_rows<uint64_t>)(call);
}

}  // namespace

void add_sort_kernels(KernelTable& table) {
  for (const Dtype computed : {kFloat32, kFloat64, kInt64}) table.add(KernelId::kArgsort, computed, argsort);
}

}  // namespace spool::detail::cpu
