// What a write in place does to the tape.
#pragma once

#include <spool/core/tensor.h>

namespace spool::detail {

struct Picking;

/// Whether the stretches of memory that they lie in meet.
bool may_overlap(const View& a, const View& b);

/// Whether two indices may name one element.
bool overlaps_itself(const View& view);

/// Refuses a target whose gradient could not follow a write, such as a leaf.
void check_overwritable(const char* op, const Tensor& target);

/// What `target` holds, for the op whose result will replace it. Its gradient goes straight to the base, at the cost of
/// that part alone, however large the views in between are.
Tensor before_overwrite(const Tensor& target);

/// Records that `target` now holds `source`, which broadcasts to it. The elements have been written already.
void record_overwrite(const Tensor& target, const Tensor& source);

/// The same for the elements that `index` picks (indexing/picking.h).
void record_scatter(const Tensor& target, const Tensor& index, const Tensor& source, const Picking& picking);

/// For a write with no gradient on either side. Others that share the elements may have one, which is now out of date.
void note_constant_write(const Tensor& target);

}  // namespace spool::detail
