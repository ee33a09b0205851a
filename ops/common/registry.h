// Every op, by name. Each family lists its own, so nothing rests on static initialisers that a static link drops.
#pragma once

#include <spool/core/op.h>

#include <vector>

namespace spool::detail {

using OpList = std::vector<const Op*>;

/// Sorted by name.
OpList all_ops();

OpList activation_ops();
OpList arithmetic_ops();
OpList attention_ops();
OpList convolution_ops();
OpList cholesky_ops();
OpList decomposition_ops();
OpList layer_norm_ops();
OpList solve_ops();
OpList cofactor_ops();
OpList chain_ops();
OpList compare_ops();
OpList complex_ops();
OpList copy_ops();
OpList distance_ops();
OpList elementary_ops();
OpList gamma_ops();
OpList index_ops();
OpList join_ops();
OpList lerp_ops();
OpList loss_ops();
OpList matmul_ops();
OpList pad_ops();
OpList reduce_ops();
OpList region_ops();
OpList resample_ops();
OpList scan_ops();
OpList running_ops();
OpList softmax_ops();
OpList shape_ops();
OpList special_ops();
OpList view_ops();

}  // namespace spool::detail
