#pragma once

#include <spool/core/backend.h>

namespace spool::detail::gpu {

void add_arithmetic_kernels(KernelTable& table);
void add_elementary_kernels(KernelTable& table);
void add_activation_kernels(KernelTable& table);
void add_gamma_kernels(KernelTable& table);
void add_special_kernels(KernelTable& table);
void add_shape_kernels(KernelTable& table);
void add_window_kernels(KernelTable& table);
void add_attention_kernels(KernelTable& table);
void add_sort_kernels(KernelTable& table);
void add_copy_kernels(KernelTable& table);
void add_gather_kernels(KernelTable& table);
void add_scatter_kernels(KernelTable& table);
void add_reduce_kernels(KernelTable& table);
void add_scan_kernels(KernelTable& table);
void add_matmul_kernels(KernelTable& table);
void add_generate_kernels(KernelTable& table);
void add_softmax_kernels(KernelTable& table);
void add_cross_entropy_kernels(KernelTable& table);
void add_layer_norm_kernels(KernelTable& table);
void add_batch_norm_kernels(KernelTable& table);
void add_list_kernels(KernelTable& table);

/// Whether rows along those axes can each be left to one block. A few long ones would leave most of the GPU idle.
bool suits_whole_rows(const Shape& shape, AxisMask axes);
bool suits_batch_norm(const Shape& shape);

bool suits_attention(KernelId id, const KernelCall& call);
bool suits_convolution(const KernelCall& call);

}  // namespace spool::detail::gpu
