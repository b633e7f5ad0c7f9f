#pragma once

// Transformers reads values back to see whether attention can do without a mask. During a capture
// it does not look, and passes the mask. Each attention call then saves that as numbers, and has
// its keys and values repeated for every head.

#include <map>

#include "simulator/what_if/trace_rewriter.h"

namespace vramcast {

class CaptureMasks {
 public:
  CaptureMasks(const Program& program, TraceRewriter& out) : program_(program), out_(out) {}

  // For a wait in a capture: whether it is that look.
  bool skips(int event);
  [[nodiscard]] bool are_written() const { return are_written_; }

  // After each captured event is copied. Returns what it allocates.
  std::vector<NewStorage> follow(int event);

 private:
  const Program& program_;
  TraceRewriter& out_;
  bool are_written_ = false;
  std::map<StorageId, std::vector<NewStorage>> saved_;  // by the call's log-sum-exp
};

}  // namespace vramcast
