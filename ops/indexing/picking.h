// What the ops that take an index tensor share. Each costs as much as its index, however large the table is.
#pragma once

#include <spool/core/tape.h>

#include <optional>

namespace spool::detail {

/// An index picks from a *table* along one axis, as in `gather`. The table is a tensor, or that tensor with several of
/// its axes merged into the indexed one.
struct Picking : Scattering {
  AxisMask merged = 0;  // bit 0 stands for the last axis, so that a batch leaves it as it is
};

inline Picking picking_along(int64_t axis, bool overwrites = false) { return {{{axis}, overwrites}}; }

/// `gather`, with no check of the shapes. With merged axes, the indices must be in range.
Tensor pick(const Tensor& x, const Tensor& index, const Picking& picking);

/// Whether it is the op of `pick`.
bool is_pick(const Op& op);

/// `sum`, plus the gradient that a table gets from a stack of picks, whose own gradients are the stack `g`.
/// It takes the memory of `sum`, if no other handle has that.
Tensor add_gradient_of_picks(const Tensor& sum, const Tensor& indices, const Tensor& g, const Picking& picking);

/// A copy of `x`, into which `source` is written or added. That has the shape of `index`.
Tensor scatter_picks(const Tensor& x, const Tensor& index, const Tensor& source, const Picking& picking);

/// The same in place, on the tape or off it (elementwise/in_place.cpp).
void scatter_in_place(const char* op, const Tensor& target, const Tensor& index, const Tensor& source,
                      const Picking& picking);

/// The picks from `part`, which is a view of `whole`, as positions in all of that. None unless `whole` is dense
/// and those are few, so that to name each costs less than a gradient of `part` would.
std::optional<std::pair<Tensor, Picking>> picks_in_whole(const Tensor& whole, const Tensor& part, const Tensor& index,
                                                         const Picking& picking);

/// The write of `scatter_in_place`, which the tape does not see. On the CPU, a bad index leaves the target as it was.
void write_picks(const Tensor& target, const Tensor& index, const Tensor& source, const Picking& picking);

/// `target` as it is after that write, with an entry that says so. It computes nothing.
Tensor with_picks_written(const Tensor& target, const Tensor& index, const Tensor& source, const Picking& picking);

}  // namespace spool::detail
