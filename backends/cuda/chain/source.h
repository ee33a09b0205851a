#pragma once

#include <spool/core/backend.h>

#include <compare>
#include <string>
#include <string_view>

namespace spool::detail::gpu {

/// All that a chain's kernel is compiled for. The number of elements is left out, so dense operands of any shape
/// share a kernel. The sizes and strides of others are constants in it, which makes their divisions cheap.
struct ChainSignature {
  /// How a thread gets its `width` elements of an operand.
  enum class Access {
    kNumber,    // it is on the CPU, and travels in the kernel's arguments
    kRepeated,  // they are all one element
    kPacked,    // they are neighbours, and aligned
    kScattered,
  };

  struct Operand {
    Dtype dtype;
    Access access;
    /// Sizes, and strides in bytes, from the innermost out. The last size is 0, as it does not matter.
    std::vector<std::pair<int64_t, int64_t>> axes;
    auto operator<=>(const Operand&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  struct Link {
    KernelId id;
    std::array<uint8_t, 3> inputs;
    auto operator<=>(const Link&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  Dtype dtype;
  std::vector<Link> links;
  std::vector<uint8_t> outputs;
  std::vector<Operand> operands;  // the outputs, then the inputs
  int width;
  bool has_remainder;  // whether some elements are left after the last whole `width`
  bool fits_32_bits;
  auto operator<=>(const ChainSignature&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// The PTX of a formula for the type that `dtype` is computed in. Empty if it cannot be a link.
std::string_view link_ptx(KernelId id, Dtype dtype);

inline constexpr const char* kChainKernelName = "chain";
inline constexpr int kChainBlock = 256;
/// CUDA C++ for a kernel whose arguments are the number of elements, and then each operand's address or number.
std::string chain_source(const ChainSignature& signature);

}  // namespace spool::detail::gpu
