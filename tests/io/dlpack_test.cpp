#if __has_include(<dlpack/dlpack.h>)
#include <spool/io/dlpack.h>

#include "support/check.h"

namespace spool::test {
namespace {

/// The layout of DLManagedTensorVersioned, which older headers lack.
struct Versioned {
  struct {
    uint32_t major, minor;
  } version;
  void* manager_ctx;
  void (*deleter)(Versioned*);
  uint64_t flags;
  DLTensor dl_tensor;
};

TEST(Dlpack, GoesThereAndBackWithNoCopy) {
  for (const Dtype dtype : detail::kDtypes) {
    const Tensor x = scattered((rand({2, 3}) * 9).to(devices().back(), dtype));
    for (const Tensor& back : {io::from_dlpack(io::to_dlpack(x)), io::from_dlpack(io::to_dlpack<Versioned>(x))}) {
      EXPECT_EQ(back.data_ptr(), x.data_ptr());
      EXPECT_EQ(back.device(), x.device());
      EXPECT_TRUE(has_same_bits(back, x));
    }
  }
  EXPECT_TRUE(has_values(io::from_dlpack(io::to_dlpack(leaf(ones({})))), {1}));
}

TEST(Dlpack, AnEmptyTensorHasANullPointer) {
  for (const Device device : devices()) {
    for (const Tensor& x : {ones({0, 2}, device), narrow(ones({3, 2}, device), 0, 1, 0)}) {
      DLManagedTensor* managed = io::to_dlpack(x);
      EXPECT_EQ(managed->dl_tensor.data, nullptr);
      const Tensor back = io::from_dlpack(managed);
      EXPECT_EQ(back.device(), x.device());
      EXPECT_EQ((back + 1).cpu().sizes(), (Shape{0, 2}));
    }
  }
}

TEST(Dlpack, ReleasesAProducersMemoryOnceAndNotAfterAnError) {
  std::array<float, 3> values{1, 2, 3};
  int64_t size = 2;
  int releases = 0;
  Versioned managed{{1, 0},
                    &releases,
                    [](Versioned* self) { ++*static_cast<int*>(self->manager_ctx); },
                    0,
                    {values.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, 4}};
  Tensor view = io::from_dlpack(&managed)[1];
  EXPECT_TRUE(has_values(view, {3}));
  EXPECT_EQ(releases, 0);
  view = Tensor();
  EXPECT_EQ(releases, 1);

  managed.flags = 1;  // read-only
  io::from_dlpack(&managed).zero_();
  EXPECT_EQ(values[2], 3);
  managed.dl_tensor.dtype = {kDLInt, 16, 1};
  EXPECT_FAILS(io::from_dlpack(&managed), "from_dlpack", "16 bits");
  managed.dl_tensor.device.device_type = kDLMetal;
  EXPECT_FAILS(io::from_dlpack(&managed), "from_dlpack", "device type 8");
  managed.version.major = 2;
  EXPECT_FAILS(io::from_dlpack(&managed), "from_dlpack", "version is 2");
  EXPECT_EQ(releases, 2);
}

}  // namespace
}  // namespace spool::test
#endif
