// A table of estimates and standard errors, beside those of another package.
#pragma once

#include <spool/spool.h>

#include <cstdio>
#include <span>

struct Estimate {
  const char* name;
  double value, error;
};

/// Prints the table, and gives the largest difference from `package`, in its standard errors.
inline double compare_estimates(const spool::Tensor& values, const spool::Tensor& errors, const char* package,
                                std::span<const Estimate> reference) {
  std::printf("%-16s %10s %10s %12s %10s\n", "", "estimate", "error", package, "error");
  spool::Tensors gaps;
  for (int64_t k = 0; const Estimate& theirs : reference) {
    std::printf("%-16s %10.6f %10.6f %12.6f %10.6f\n", theirs.name, values[k].item<double>(), errors[k].item<double>(),
                theirs.value, theirs.error);
    gaps.push_back(maximum(abs(values[k] - theirs.value), abs(errors[k] - theirs.error)) / theirs.error);
    ++k;
  }
  const auto gap = max(spool::stack(gaps)).item<double>();
  std::printf("the largest difference is %.0e of a standard error\n", gap);
  return gap;
}
