// For GoogleTest users. <spool/spool.h> does not include it.
#pragma once

#include <spool/autograd/gradcheck.h>

#include <gtest/gtest.h>

namespace spool::detail {

inline ::testing::AssertionResult as_assertion(const GradcheckReport& report) {
  return ::testing::AssertionResult(report.ok()) << report;
}

}  // namespace spool::detail

/// `EXPECT_GRADCHECK(f, {x, y})`, with options as a third argument if wanted. A failure shows the report.
#define EXPECT_GRADCHECK(...) EXPECT_TRUE(::spool::detail::as_assertion(::spool::gradcheck(__VA_ARGS__)))
#define ASSERT_GRADCHECK(...) ASSERT_TRUE(::spool::detail::as_assertion(::spool::gradcheck(__VA_ARGS__)))
