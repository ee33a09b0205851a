// This folder is compiled once for each instruction set. Nothing in it may have a dynamic initialiser,
// which would run on every CPU.
#pragma once

#include <spool/core/backend.h>

namespace spool::detail::cpu {

void add_arithmetic_kernels(KernelTable& table);
void add_elementary_kernels(KernelTable& table);
void add_activation_kernels(KernelTable& table);
void add_gamma_kernels(KernelTable& table);
void add_special_kernels(KernelTable& table);
void add_shape_kernels(KernelTable& table);
void add_convolution_kernels(KernelTable& table);
void add_pooling_kernels(KernelTable& table);
void add_norm_kernels(KernelTable& table);
void add_softmax_kernels(KernelTable& table);
void add_scan_zeros_kernels(KernelTable& table);
void add_leader_kernels(KernelTable& table);
void add_attention_kernels(KernelTable& table);
void add_copy_kernels(KernelTable& table);
void add_index_kernels(KernelTable& table);
void add_reduce_kernels(KernelTable& table);
void add_scan_kernels(KernelTable& table);
void add_matmul_kernels(KernelTable& table);
void add_linalg_kernels(KernelTable& table);
void add_update_kernels(KernelTable& table);
void add_generate_kernels(KernelTable& table);

}  // namespace spool::detail::cpu
