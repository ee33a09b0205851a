#include <spool/ops/common/registry.h>

#include <algorithm>
#include <string_view>

namespace spool::detail {

OpList all_ops() {
  OpList ops;
  for (const OpList& family :
       {activation_ops(), arithmetic_ops(), attention_ops(), cholesky_ops(), convolution_ops(), decomposition_ops(),
        layer_norm_ops(), solve_ops(),      cofactor_ops(),  chain_ops(),    compare_ops(),     complex_ops(),
        copy_ops(),       elementary_ops(), gamma_ops(),     index_ops(),    join_ops(),        lerp_ops(),
        loss_ops(),       matmul_ops(),     pad_ops(),       reduce_ops(),   resample_ops(),    region_ops(),
        scan_ops(),       running_ops(),    shape_ops(),     softmax_ops(),  special_ops(),     view_ops(),
        distance_ops()}) {
    ops.insert(ops.end(), family.begin(), family.end());
  }
  std::sort(ops.begin(), ops.end(), [](const Op* a, const Op* b) { return std::string_view(a->name) < b->name; });
  return ops;
}

}  // namespace spool::detail
