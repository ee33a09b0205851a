// A lookup is a pick of a few elements from a table that all the steps of a scan share. Its gradients are stacked, and
// reach the table a block of steps at a time: a sum that the steps carried would cost each of them the whole table.
#pragma once

#include <spool/autograd/graph/program.h>

namespace spool::detail {

struct Lookup {
  const Node* node;
  size_t table;  // among the body's inputs
};

/// Those whose table is wanted, and is an input from `shared_from` on. A table that nothing else reads is then wanted
/// no longer.
std::vector<Lookup> take_lookups(const Program& body, size_t shared_from, std::vector<bool>& is_wanted);

/// As many as keep the stacks to about the size of the tables.
int64_t steps_in_a_block(const Program& body, const std::vector<Lookup>& lookups);

}  // namespace spool::detail
