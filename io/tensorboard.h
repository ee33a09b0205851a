#pragma once

#include <spool/core/tensor.h>

#include <string>

namespace spool::io {

/// Training curves, for `tensorboard --logdir FOLDER`. Each point reaches the file at once, so a kill loses none.
/// Threads may share a writer.
class SummaryWriter {
 public:
  /// Makes the folder if need be, and a new file in it. A run that resumes gives its first step as `purge_step`, and
  /// TensorBoard then drops what earlier files have from that step on.
  explicit SummaryWriter(const std::string& folder, std::optional<int64_t> purge_step = {});
  ~SummaryWriter();
  SummaryWriter(const SummaryWriter&) = delete;
  SummaryWriter& operator=(const SummaryWriter&) = delete;

  /// The format keeps a float32.
  void add_scalar(const std::string& tag, double value, int64_t step) const;
  /// Of one element.
  void add_scalar(const std::string& tag, const Tensor& value, int64_t step) const;

  const std::string& path() const { return path_; }

 private:
  void append(const std::string& records) const;

  std::string path_;
  int descriptor_;
};

}  // namespace spool::io
