// Errors in units of the last place.
#pragma once

#include "support/check.h"

namespace spool::test {

struct Exact {
  long double value;
  long double size;  // that an ulp is taken of
};

/// Also records the worst error as a property of the test, which --gtest_output shows. `arguments` has a row or a
/// number for each element of `result`.
void expect_within(const std::string& name, double limit, const Tensor& arguments, const Tensor& result,
                   const std::vector<Exact>& exact);

}  // namespace spool::test
