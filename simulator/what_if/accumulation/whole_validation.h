#pragma once

#include <set>

#include "simulator/batch/batch_analysis.h"
#include "simulator/what_if/trace_rewriter.h"

namespace vramcast {

// Validation keeps its batch. The simulator scales the whole trace down to one part, so its
// requests are scaled up beforehand.
class WholeValidation {
 public:
  WholeValidation(const Program& program, TraceRewriter& out, std::int64_t parts);

  void restore(int event, pb::Event& copy);

 private:
  const Program& program_;
  TraceRewriter& out_;
  double parts_;
  std::optional<BatchAnalysis> growth_;  // only for a trace that validates
  // A batch is copied before its phase begins.
  std::set<std::uint32_t> validated_, trained_on_;
};

}  // namespace vramcast
