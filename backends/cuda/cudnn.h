// Convolution and its two gradients by cuDNN 9, which is optional both when Spool is built and when it runs.
#pragma once

#include <spool/backends/cuda/work.h>

namespace spool::detail::gpu {

/// Whether cuDNN is there, and has an engine for this call that keeps Spool's rules of accuracy and repeatability.
/// The answer rests on the shapes alone, so it holds for every replay of a captured step.
bool cudnn_takes(KernelId id, const KernelCall& call);

/// For a call that it takes. This leaves out the bias.
void cudnn_convolve(Work& work, KernelId id, const KernelCall& call);

}  // namespace spool::detail::gpu
