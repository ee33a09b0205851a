// What the less plain instructions do. These run on a GPU too, which shows that the interpreter has them right.
#include "support/kernel.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <bit>
#include <cmath>
#include <random>

namespace spool::test {
namespace {

constexpr unsigned kAll = ~0U;

struct GpuInstructions : KernelTest {};

/// For the instructions that came with Ampere.
struct GpuAmpereInstructions : KernelTest {
  void SetUp() override {
    KernelTest::SetUp();
    int major = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    if (major < 8) GTEST_SKIP() << "there is no GPU that has these";
  }
};

struct Row {
  unsigned of[12];
};
using Expected = std::vector<unsigned>;

Expected first(const Row& row, size_t count) { return {row.of, row.of + count}; }

__global__ void exchange(Row* rows) {
  const unsigned t = threadIdx.x;
  const unsigned own_half = t % 32 < 16 ? 0xffff : 0xffff0000;
  unsigned in_branch = 0;
  if (t % 2 == 1) in_branch = __shfl_xor_sync(0xaaaaaaaa, t, 2);
  rows[t] = {{__shfl_up_sync(kAll, t, 3, 8), __shfl_down_sync(kAll, t, 3, 16), __shfl_xor_sync(kAll, t, 9),
              __shfl_sync(kAll, t, 5, 4), in_branch, __ballot_sync(own_half, t % 3 == 0),
              __all_sync(kAll, t < 40) ? 1U : 0U, __any_sync(kAll, t == 40) ? 1U : 0U, __match_any_sync(kAll, t / 4),
              static_cast<unsigned>(__syncthreads_count(t % 5 == 0)), __syncthreads_and(t != 63) ? 1U : 0U,
              __syncthreads_or(t == 63) ? 1U : 0U}};
}

TEST_F(GpuInstructions, LanesExchangeValuesAndVote) {
  const std::vector<Row> rows = run_kernel(exchange, 1, 64, std::vector<Row>(64));
  for (unsigned t = 0; t < 64; ++t) {
    const unsigned thirds = (t < 32 ? 0x49249249 : 0x92492492) & (t % 32 < 16 ? 0xffff : 0xffff0000);
    EXPECT_EQ(first(rows[t], 12),
              (Expected{t % 8 < 3 ? t : t - 3, t % 16 < 13 ? t + 3 : t, t ^ 9, t / 4 * 4 + 1, t % 2 == 1 ? t ^ 2 : 0,
                        thirds, t < 32, t >= 32, 0xfU << (t % 32 / 4 * 4), 13, 0, 1}))
        << t;
  }
}

__global__ void work_on_bits(Row* rows) {
  Row& row = rows[threadIdx.x];
  const unsigned a = row.of[0];
  const unsigned b = row.of[1];
  int field = 0;
  asm("bfe.s32 %0, %1, 5, 9;" : "=r"(field) : "r"(a));
  row = {{__funnelshift_l(a, b, b), __funnelshift_rc(a, b, b % 40), __byte_perm(a, b, 0x7250), __brev(a) >> 31,
          static_cast<unsigned>(__clz(a >> b % 32)), static_cast<unsigned>(__popc(a)),
          static_cast<unsigned>(__ffs(a << b % 32)), static_cast<unsigned>(__mulhi(a, b)),
          static_cast<unsigned>(field)}};
}

TEST_F(GpuInstructions, BitsAreShiftedAndCounted) {
  std::mt19937 random;
  std::vector<Row> inputs(100);
  for (Row& row : inputs) row = {{static_cast<unsigned>(random()) | 0x80000001, static_cast<unsigned>(random())}};
  const std::vector<Row> rows = run_kernel(work_on_bits, 1, 100, inputs);
  for (size_t k = 0; k < rows.size(); ++k) {
    const unsigned a = inputs[k].of[0];
    const unsigned b = inputs[k].of[1];
    const uint64_t both = uint64_t{b} << 32 | a;
    const auto low = [](auto x) { return static_cast<unsigned>(x); };
    EXPECT_EQ(first(rows[k], 9), (Expected{low(both << b % 32 >> 32), low(both >> std::min(b % 40, 32U)),
                                           (a & 0xff00ff) | (b & 0xff00ff00), 1, b % 32, low(std::popcount(a)),
                                           b % 32 + 1, low(int64_t{static_cast<int>(a)} * static_cast<int>(b) >> 32),
                                           low(static_cast<int>(a << 18) >> 23)}));
  }
}

__global__ void round_reals(Row* rows) {
  Row& row = rows[threadIdx.x];
  const float x = __uint_as_float(row.of[0]);
  const __half2_raw halves = __floats2half2_rn(x, -x);
  const __nv_bfloat162_raw bfloats = __floats2bfloat162_rn(x, -x);
  row = {{halves.x, halves.y, bfloats.x, bfloats.y, __half_raw(__float2half_rz(x)).x,
          __float_as_uint(__fadd_ru(x, 0x1p-60F)), static_cast<unsigned>(__float2int_rn(x)), __float2uint_rd(x)}};
}

TEST_F(GpuInstructions, RealsAreRoundedAsTheyAreTold) {
  const std::vector<std::pair<float, Expected>> cases{
      {2.5F, {0x4100, 0xc100, 0x4020, 0xc020, 0x4100, 0x40200001, 2, 2}},
      {0x1.006p0F, {0x3c02, 0xbc02, 0x3f80, 0xbf80, 0x3c01, 0x3f803001, 1, 1}},   // half way between two float16s
      {-0x1.8p-24F, {0x8002, 0x0002, 0xb3c0, 0x33c0, 0x8001, 0xb3bfffff, 0, 0}},  // and two subnormal ones
      {0x1p40F, {0x7c00, 0xfc00, 0x5380, 0xd380, 0x7bff, 0x53800001, 0x7fffffff, 0xffffffff}},
      {NAN, {0x7fff, 0x7fff, 0x7fff, 0x7fff, 0x7fff, 0x7fffffff, 0, 0}},
  };
  for (const auto& [x, expected] : cases) {
    EXPECT_EQ(first(run_kernel(round_reals, 1, 1, std::vector{Row{{std::bit_cast<unsigned>(x)}}})[0], 8), expected)
        << x;
  }
}

constexpr size_t kLargeSharedBytes = 60 << 10;

/// Each block adds up its threads' coordinates at the far end of its dynamic shared memory.
__global__ void count_places(unsigned* totals) {
  extern __shared__ unsigned words[];
  unsigned& total = words[kLargeSharedBytes / 4 - 1];
  const bool is_first = threadIdx.x + threadIdx.y + threadIdx.z == 0;
  if (is_first) total = 0;
  __syncthreads();
  atomicAdd(&total, threadIdx.x + 100 * threadIdx.y + 10000 * threadIdx.z);
  __syncthreads();
  if (is_first) atomicMax(&totals[(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x], total + blockIdx.z);
}

TEST_F(GpuInstructions, GridsHaveThreeAxesAndDynamicSharedMemory) {
  ASSERT_EQ(cudaFuncSetAttribute(count_places, cudaFuncAttributeMaxDynamicSharedMemorySize, kLargeSharedBytes),
            cudaSuccess);
  constexpr unsigned kTotal = 120 * 64 + 100 * 28 * 128 + 10000 * 28 * 128;
  Expected expected(12, kTotal);
  std::fill(expected.begin() + 6, expected.end(), kTotal + 1);
  EXPECT_EQ(run_kernel(count_places, dim3(3, 2, 2), dim3(16, 8, 8), Expected(12), kLargeSharedBytes), expected);
}

struct alignas(16) Product {
  uint16_t a[16][16];
  uint16_t b[16][8];
  float sums[16][8];
  unsigned lane_total;
};

/// sums += a b, by way of cp.async, ldmatrix and mma.
template <bool IsBfloat>
__global__ void multiply([[maybe_unused]] Product* product) {
#if __CUDA_ARCH__ >= 800
  __shared__ Product copy;
  const unsigned lane = threadIdx.x;
  const auto shared = [](const void* at) { return static_cast<unsigned>(__cvta_generic_to_shared(at)); };
  const auto fetch = [&](void* to, const void* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared(to)), "l"(from) : "memory");
  };
  fetch(&copy.a[lane / 2][lane % 2 * 8], &product->a[lane / 2][lane % 2 * 8]);
  if (lane < 16) fetch(copy.b[lane], product->b[lane]);
  asm volatile("cp.async.commit_group; cp.async.wait_group 0;" ::: "memory");
  __syncwarp();

  unsigned a[4];
  unsigned b[2];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(shared(&copy.a[lane % 16][lane / 16 * 8])));
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(b[0]), "=r"(b[1])
               : "r"(shared(copy.b[lane % 16])));
  float* const top = &product->sums[lane / 4][lane % 4 * 2];
  float* const bottom = &product->sums[lane / 4 + 8][lane % 4 * 2];
#define SPOOL_MMA(type)                                              \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type         \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "          \
      "{%0, %1, %2, %3};"                                            \
      : "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (IsBfloat) {
    SPOOL_MMA("bf16");
  } else {
    SPOOL_MMA("f16");
  }
  product->lane_total = __reduce_add_sync(kAll, lane);
#endif
}

TEST_F(GpuAmpereInstructions, TensorCoresMultiplyTiles) {
  const auto a_at = [](int i, int k) { return static_cast<float>((i * 7 + k * k) % 23 - 11); };
  const auto b_at = [](int k, int j) { return static_cast<float>((k * 5 + j * j * j) % 19 - 9); };
  for (const bool is_bfloat : {false, true}) {
    const auto bits = [&](float x) {
      return is_bfloat ? __nv_bfloat16_raw(__float2bfloat16(x)).x : __half_raw(__float2half(x)).x;
    };
    Product product{};
    for (int i = 0; i < 16; ++i) {
      for (int k = 0; k < 16; ++k) product.a[i][k] = bits(a_at(i, k));
      for (int j = 0; j < 8; ++j) product.b[i][j] = bits(b_at(i, j));
      std::fill_n(product.sums[i], 8, 0.5F * i);
    }
    product = run_kernel(is_bfloat ? multiply<true> : multiply<false>, 1, 32, std::vector{product})[0];
    for (int i = 0; i < 16; ++i) {
      for (int j = 0; j < 8; ++j) {
        float expected = 0.5F * i;
        for (int k = 0; k < 16; ++k) expected += a_at(i, k) * b_at(k, j);
        ASSERT_EQ(product.sums[i][j], expected) << i << ", " << j;
      }
    }
    EXPECT_EQ(product.lane_total, 31 * 32 / 2);
  }
}

}  // namespace
}  // namespace spool::test
