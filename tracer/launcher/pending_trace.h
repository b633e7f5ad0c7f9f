#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "proto/trace.pb.h"

namespace vramcast {

// A trace on its way to its name. It begins as a file beside that name, holding the provenance;
// each process of the command that uses CUDA continues a copy of it, named with its process id.
class PendingTrace {
 public:
  // Throws InputError if the output cannot be written, or is a file other than a trace.
  PendingTrace(const std::filesystem::path& output, const pb::Provenance& provenance);
  PendingTrace(const PendingTrace&) = delete;
  PendingTrace& operator=(const PendingTrace&) = delete;
  ~PendingTrace();

  [[nodiscard]] const std::filesystem::path& beginning() const { return beginning_; }

  // Picks the process that took the most steps, or else the most memory, and returns its
  // provenance and outcome. Nothing if no process used CUDA.
  std::optional<pb::Trace> choose_recording();

  // Appends a last chunk, and gives the trace its name. One that is there already is moved aside,
  // to the returned path, unless it is a run of the same built-in workload, which this one repeats.
  std::optional<std::filesystem::path> finish(const pb::Trace& last, bool is_shareable);

 private:
  [[nodiscard]] std::vector<std::filesystem::path> recordings() const;
  [[nodiscard]] bool repeats_existing() const;
  void rewrite_for_sharing() const;

  std::filesystem::path output_;
  std::filesystem::path beginning_;
  pb::Provenance provenance_;
};

}  // namespace vramcast
