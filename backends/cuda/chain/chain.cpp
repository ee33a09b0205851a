#include <spool/backends/cuda/chain/chain.h>
#include <spool/backends/cuda/chain/compiler.h>
#include <spool/backends/cuda/chain/source.h>
#include <spool/backends/cuda/work.h>
#include <spool/backends/walk.h>

#include <map>
#include <mutex>

namespace spool::detail::gpu {
namespace {

using Access = ChainSignature::Access;

static_assert(KernelChain::kMostOperands <= kMaxOperands);
constexpr int64_t kPackBytes = 16;  // what one instruction loads
constexpr size_t kMostPtxBytes = 1 << 17;

/// How many elements a thread does at once. A long chain does fewer, since it is not held up by memory, and the time
/// to compile it grows with each.
int width_of(const KernelChain& chain) {
  size_t bytes = 0;
  for (const KernelChain::Link& link : chain.links) bytes += link_ptx(link.id, chain.dtype).size();
  auto width = static_cast<int>(kPackBytes / element_size(chain.dtype));
  while (width > 1 && bytes * width > kMostPtxBytes) width /= 2;
  return width;
}

ChainSignature::Operand operand_of(const View& view, const Shape& shape, int width) {
  if (view.device.is_cpu()) return {kFloat64, Access::kNumber, {}};
  const Walk walk = walk_of(std::array{&view}, shape);
  ChainSignature::Operand operand{view.dtype, Access::kScattered, {}};
  const int64_t size = element_size(view.dtype);
  const int64_t alignment = std::min(size * width, kPackBytes);
  bool is_aligned = reinterpret_cast<uintptr_t>(view.data) % alignment == 0;
  for (int axis = walk.rank() - 1; axis >= 0; --axis) {
    if (walk[axis].size == 1 && !operand.axes.empty()) continue;
    is_aligned = is_aligned && (operand.axes.empty() || walk[axis].strides[0] % alignment == 0);
    operand.axes.emplace_back(walk[axis].size, walk[axis].strides[0]);
  }
  operand.axes.back().first = 0;
  const auto [length, stride] = operand.axes.front();
  if (length % width != 0) return operand;  // a thread's elements may lie on two lines
  if (stride == 0) operand.access = Access::kRepeated;
  if (stride == size && is_aligned && !is_complex(view.dtype)) operand.access = Access::kPacked;
  return operand;
}

bool has_small_offsets(const View& view) {
  int64_t span = 0;
  for (int64_t axis = 0; axis < view.sizes.rank(); ++axis)
    span += (view.sizes[axis] - 1) * std::abs(view.strides[axis]);
  return span * element_size(view.dtype) <= INT32_MAX;
}

ChainSignature signature_of(const KernelChain& chain, Views views) {
  const View& out = *views[0];
  const int width = width_of(chain);
  ChainSignature signature{chain.dtype, {}, chain.outputs, {}, width, out.numel % width != 0, out.numel <= INT32_MAX};
  for (const auto& [id, inputs] : chain.links) signature.links.push_back({id, std::to_array(inputs)});
  for (const View* view : views) {
    signature.operands.push_back(operand_of(*view, out.sizes, width));
    signature.fits_32_bits = signature.fits_32_bits && has_small_offsets(*view);
  }
  return signature;
}

int capability_of(Device device) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device.index()), "asking for a GPU's kind");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device.index()), "asking for a GPU's kind");
  return 10 * major + minor;
}

/// Kernels are kept until the process ends, as graphs refer to them.
const void* kernel_for(ChainSignature signature, Device device) {
  static std::mutex mutex;
  static auto* const kernels = new std::map<std::pair<int, ChainSignature>, const void*>;
  const std::lock_guard lock(mutex);
  auto& [key, kernel] = *kernels->try_emplace({device.index(), std::move(signature)}).first;
  if (kernel == nullptr) kernel = compile_kernel(chain_source(key.second), kChainKernelName, capability_of(device));
  return kernel;
}

/// What the kernel takes for an operand.
union Argument {
  std::byte* address;
  float single;
  double wide;
};

Argument argument_for(const View& view, Dtype dtype) {
  if (view.device.is_cuda()) return {.address = view.data};
  return visit_dtype(view.dtype, [&]<class S>(S /*zero*/) {
    const S number = *reinterpret_cast<const S*>(view.data);
    return dtype == kFloat64 ? Argument{.wide = convert<double>(number)} : Argument{.single = convert<float>(number)};
  });
}

}  // namespace

bool can_chain(KernelId id, Dtype dtype) {
  if (id == KernelId::kCopy && is_half(dtype)) return false;  // which would go by way of float32, and might change
  return is_floating(dtype) && !link_ptx(id, dtype).empty() && has_nvrtc();
}

void run_chain(const KernelChain& chain, const KernelCall& call) {
  int64_t count = call.output().numel;
  if (count == 0) return;
  const Work work(call);
  const ElementwiseOperands operands(call);
  const Views views(operands.views.data(), operands.count);

  std::array<Argument, kMaxOperands> values{};
  std::array<void*, 1 + kMaxOperands> arguments{&count};
  for (size_t k = 0; k < views.size(); ++k) arguments[1 + k] = &(values[k] = argument_for(*views[k], chain.dtype));

  ChainSignature signature = signature_of(chain, views);
  const int64_t blocks = std::min<int64_t>(divide_up(count, signature.width * kChainBlock), work.queue().most_blocks);
  const void* const kernel = kernel_for(std::move(signature), work.queue().device);
  check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(blocks)), dim3(kChainBlock), arguments.data(), 0,
                         work.queue().stream),
        "launching a fused kernel", call.op);
}

}  // namespace spool::detail::gpu
