#include <spool/backends/cpu/kernels/kernels.h>

extern "C" void SPOOL_KERNELS_ENTRY(spool::detail::KernelTable& table) {
  using namespace spool::detail::cpu;
  add_arithmetic_kernels(table);
  add_elementary_kernels(table);
  add_activation_kernels(table);
  add_gamma_kernels(table);
  add_special_kernels(table);
  add_shape_kernels(table);
  add_convolution_kernels(table);
  add_pooling_kernels(table);
  add_norm_kernels(table);
  add_softmax_kernels(table);
  add_scan_zeros_kernels(table);
  add_leader_kernels(table);
  add_attention_kernels(table);
  add_copy_kernels(table);
  add_index_kernels(table);
  add_reduce_kernels(table);
  add_scan_kernels(table);
  add_matmul_kernels(table);
  add_linalg_kernels(table);
  add_update_kernels(table);
  add_generate_kernels(table);
}
