#include <spool/backends/cuda/chain/chain.h>
#include <spool/backends/cuda/kernels/kernels.h>
#include <spool/backends/cuda/work.h>
#include <spool/core/error.h>
#include <spool/core/log.h>

namespace spool::detail::gpu {
namespace {

void drain(Device device) noexcept {
  cudaError_t status = cudaSuccess;
  try {
    status = wait_for_streams(device);
  } catch (const Error&) {  // there is no context, and so no work
    return;
  }
  // Any failure but a capture's means that the context is broken or gone: no kernel runs, and every call reports it.
  if (status < cudaErrorStreamCaptureUnsupported || status > cudaErrorStreamCaptureWrongThread) return;
  write_log(LogLevel::kWarn, "cannot wait for the kernels on ", device, " before releasing what they use, since other ",
            "code is capturing one of Spool's streams, or a blocking one (", cudaGetErrorName(status), ")");
  std::terminate();
}

bool owns(Device device, const void* data) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, data), "looking up a pointer");
  return attributes.type == cudaMemoryTypeManaged ||
         (attributes.type == cudaMemoryTypeDevice && attributes.device == device.index());
}

void run_foreign(const KernelCall& call, const std::function<void(CUstream_st*)>& launch) {
  const Work work(call);
  launch(work.queue().stream);
  check(cudaGetLastError(), "launching a kernel", call.op);
}

bool suits(KernelId id, const KernelCall& call) {
  switch (id) {
    case KernelId::kConv:
    case KernelId::kConvInputGrad:
      return suits_convolution(call);
    case KernelId::kAttention:
    case KernelId::kAttentionGrad:
      return suits_attention(id, call);
    case KernelId::kRowSoftmax:
    case KernelId::kRowSoftmaxGrad:
    case KernelId::kRowLogSoftmax:
    case KernelId::kRowLogSoftmaxGrad:
    case KernelId::kCrossEntropy:
    case KernelId::kLayerNorm:
      return suits_whole_rows(call.inputs[0]->sizes, call.attributes.as<OverAxes>().axes);
    case KernelId::kBatchNorm:
      return suits_batch_norm(call.inputs[0]->sizes);
    default:
      return true;
  }
}

Backend make_backend() {
  Backend made{.allocate = allocate,
               .free = release,
               .resolve = resolve,
               .transfer = transfer,
               .drain = drain,
               .owns = owns,
               .run_foreign = run_foreign,
               .suits = suits,
               .can_chain = can_chain,
               .run_chain = run_chain,
               .make_graph = make_graph};
  add_arithmetic_kernels(made.kernels);
  add_elementary_kernels(made.kernels);
  add_activation_kernels(made.kernels);
  add_gamma_kernels(made.kernels);
  add_special_kernels(made.kernels);
  add_shape_kernels(made.kernels);
  add_window_kernels(made.kernels);
  add_attention_kernels(made.kernels);
  add_sort_kernels(made.kernels);
  add_solver_kernels(made.kernels);
  add_copy_kernels(made.kernels);
  add_gather_kernels(made.kernels);
  add_scatter_kernels(made.kernels);
  add_reduce_kernels(made.kernels);
  add_scan_kernels(made.kernels);
  add_matmul_kernels(made.kernels);
  add_generate_kernels(made.kernels);
  add_softmax_kernels(made.kernels);
  add_cross_entropy_kernels(made.kernels);
  add_layer_norm_kernels(made.kernels);
  add_batch_norm_kernels(made.kernels);
  add_list_kernels(made.kernels);
  return made;
}

}  // namespace

const Backend& backend() {
  static const Backend instance = make_backend();
  return instance;
}

}  // namespace spool::detail::gpu
