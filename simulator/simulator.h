#pragma once

#include "simulator/assumptions.h"

namespace vramcast {

// Answers questions about one trace, which must outlive it. It prints nothing and runs nothing that
// the trace names.
class Simulator {
 public:
  // Throws InputError for a trace with no allocations.
  Simulator(const pb::Trace& trace, CudnnOracle& oracle);
  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;

  // Both throw InputError if they need another batch size and the trace does not show its batch.
  Prediction predict(const Scenario& scenario);
  BatchLimits batch_limits(Scenario scenario);

  bool can_change_batch() { return sizer_.batch_analysis().found_batch(); }

  [[nodiscard]] const TraceSummary& summary() const { return summary_; }

 private:
  class Trial;

  Bytes replay_as_recorded();
  void require_batch();
  const BatchAnalysis* growth_for(std::int64_t batch);

  TraceSummary summary_;
  CallTree tree_;
  ModelInputs inputs_;
  MemoryProgram program_;
  RequestSizer sizer_;
  AssumptionFinder assumptions_;
};

}  // namespace vramcast
