// Matrix products on AVX-512's instruction for bfloat16, which adds two terms at once. Two terms that are neighbours
// along k share a word, and the words go through the same loop as floats do. The instruction takes the upper half
// first, so the earlier term goes there, and the bits are those of `gemm`.
#include <spool/backends/cpu/kernels/gemm_panel.h>
#include <spool/backends/cpu/kernels/grid.h>
#include <spool/backends/cpu/kernels/rows.h>
#include <spool/backends/cpu/kernels/short_floats.h>
#include <spool/core/memory.h>

#ifdef __AVX512F__
namespace spool::detail::cpu {
namespace {

struct TwoTerms {
  static Floats spread(const float& a) { return _mm512_set1_ps(a); }  // moves bits that may look like a NaN
  static Floats add_product(Floats a, Floats b, Floats sum) {
    // The intrinsic needs a compiler flag, under which other code could use what the CPU may lack.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};

/// The instruction flushes subnormal numbers to zero. This keeps them, and otherwise gives the same bits.
struct TwoSmallTerms : TwoTerms {
  static Floats add_product(Floats a, Floats b, Floats sum) {
    const auto x = from_pairs<BFloat16>(math::bits_of(a));
    const auto y = from_pairs<BFloat16>(math::bits_of(b));
    return math::fma(x.values[0], y.values[0], math::fma(x.values[1], y.values[1], sum));
  }
};

/// Some columns of a factor that has k rows, as panels of words. A panel's rows are padded with zeros to whole lanes.
template <int64_t Columns>
class PairPanels {
 public:
  PairPanels(int64_t k, int64_t most_columns)
      : k_(k), words_(padded(pairs()) * round_up(most_columns, kWidth<Floats>)) {}

  int64_t pairs() const { return divide_up(k_, 2); }
  /// These are of the panel that starts at that column.
  float* panel(int64_t column) const { return words_.data() + column * padded(pairs()); }
  int64_t width(int64_t column) const { return std::min(Columns, columns_ - column); }
  int64_t pitch(int64_t column) const { return round_up(width(column), kWidth<Floats>); }

  void pack(Rows<const BFloat16> from, int64_t first, int64_t columns) {
    from.data += first * from.step;
    columns_ = columns;
    from.step == 1 ? interleave_rows(from) : transpose_words(from);
  }

  /// The least exponent field of a number that is not 0. It is 0 for a subnormal one.
  int least_exponent() const {
    __m512i least = _mm512_set1_epi16(-1);
    for (int64_t j = 0; j < columns_; j += Columns) {
      const float* const end = panel(j) + pairs() * pitch(j);
      for (const float* at = panel(j); at != end; at += kWidth<Floats>) {
        const __m512i unsigned_bits = _mm512_slli_epi16(_mm512_loadu_si512(at), 1);
        least = _mm512_min_epu16(least, _mm512_sub_epi16(unsigned_bits, _mm512_set1_epi16(1)));  // 0 wraps to the top
      }
    }
    const auto words = __builtin_bit_cast(math::FloatBits, least);
    uint32_t lowest = 0xffff;
    for (int i = 0; i < kWidth<Floats>; ++i) lowest = std::min({lowest, words[i] >> 16, words[i] & 0xffffU});
    return static_cast<int>(lowest + 1) >> 8;
  }

 private:
  void interleave_rows(const Rows<const BFloat16>& from) {
    for (int64_t p = 0; p < k_; p += 2) {
      const BFloat16* const first = from[p];
      const BFloat16* const second = p + 1 < k_ ? from[p + 1] : nullptr;
      for (int64_t j = 0; j < columns_; j += Columns) {
        float* const to = panel(j) + p / 2 * pitch(j);
        const auto interleave = [&](int64_t v, auto count) __attribute__((always_inline)) {
          const Floats upper = load_wide<float>(first + j + v, count);
          const Floats lower = second != nullptr ? load_wide<float>(second + j + v, count) : Floats{};
          store(to + v, math::from_bits<Floats>(math::bits_of(lower) >> 16 | math::bits_of(upper)));
        };
        for_each_lane<float>(0, width(j), interleave);
      }
    }
  }

  /// Where the columns are dense, the pairs are words already, but with their halves the other way round.
  void transpose_words(const Rows<const BFloat16>& from) {
    const Grid words{reinterpret_cast<std::byte*>(const_cast<BFloat16*>(from.data)), kFloat32, 4, 2 * from.step};
    for (int64_t j = 0; j < columns_; j += Columns) {
      if (pitch(j) != width(j)) std::fill_n(panel(j), pairs() * pitch(j), 0.0F);
      copy_grid(dense_grid(panel(j), pitch(j)), words.at(0, j), k_ / 2, width(j));
      for (int64_t i = 0; k_ % 2 != 0 && i < width(j); ++i)
        panel(j)[k_ / 2 * pitch(j) + i] = __builtin_bit_cast(float, uint32_t{from[k_ - 1][(j + i) * from.step].bits});
      for (float *at = panel(j), *const end = at + pairs() * pitch(j); at != end; at += kWidth<Floats>) {
        const math::FloatBits pair = math::bits_of(load<Floats>(at));
        store(at, math::from_bits<Floats>(pair << 16 | pair >> 16));
      }
    }
  }

  int64_t k_;
  int64_t columns_ = 0;
  Scratch<float> words_;
};

/// A bfloat16 with the exponent field e is a multiple of 2^(e - 134). If every product is one of 2^-126, so is every
/// sum, and none is subnormal.
bool may_meet_subnormals(int a_exponent, int b_exponent) {
  return std::min(a_exponent, b_exponent) == 0 || a_exponent + b_exponent - 2 * 134 < -126;
}

}  // namespace

// The gain has been measured on AMD's CPUs alone.
bool has_bfloat16_products() { return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16"); }

void gemm_bfloat16(const GemmSizes& sizes, Rows<const BFloat16> a, Rows<const BFloat16> b, Rows<float> c,
                   Rows<const float> start) {
  constexpr int64_t kBand = 8 * kGemmRows;
  constexpr int64_t kPanel = kGemmColumnBytes / sizeof(float);
  constexpr int64_t kBlock = 4 * kPanel;
  const auto [m, n, k] = sizes;
  PairPanels<kBand> bands(k, m);
  bands.pack(a.transposed(), 0, m);
  const int a_exponent = bands.least_exponent();
  PairPanels<kPanel> block(k, std::min(n, kBlock));
  for (int64_t left = 0; left < n; left += kBlock) {
    const int64_t columns = std::min(kBlock, n - left);
    block.pack(b, left, columns);
    const bool is_small = may_meet_subnormals(a_exponent, block.least_exponent());
    Strip<float> strip{};
    for (int64_t top = 0; top < m; top += strip.rows) {
      const int64_t band = top - top % kBand;
      strip.rows = next_strip_rows(band + bands.width(band) - top);
      strip.a_step = bands.pitch(band);
      for (int i = 0; i < kGemmRows; ++i) {
        const int64_t row = top + std::min<int64_t>(i, strip.rows - 1);
        strip.a[i] = bands.panel(band) + (row - band);
        strip.start[i] = start.data != nullptr ? start[row] : nullptr;
        strip.c[i] = c[row];
      }
      for (int64_t j = 0; j < columns; j += kPanel) {
        is_small ? multiply_narrowest<TwoSmallTerms>(strip, block.panel(j), block.pairs(), left + j, block.width(j))
                 : multiply_narrowest<TwoTerms>(strip, block.panel(j), block.pairs(), left + j, block.width(j));
      }
    }
  }
}

}  // namespace spool::detail::cpu
#endif
