#pragma once

#include "simulator/doubt_finder.h"
#include "simulator/playback.h"
#include "simulator/timing/step_timer.h"
#include "simulator/what_if/change_notes.h"

namespace vramcast {

// Answers questions about one trace, which must outlive it. It prints nothing and runs nothing that
// the trace names. Threads can share it.
class Simulator {
 public:
  // Throws InputError for a trace with no allocations.
  Simulator(const pb::Trace& trace, CudnnOracle& oracle, ChangeNotes changes = {});
  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;

  // Both throw InputError if they need another batch size and the trace does not show its batch,
  // or if the scenario's allocator settings are refused.
  Prediction predict(const Scenario& scenario);
  BatchLimits batch_limits(Scenario scenario);

  // They throw as those do.
  Playback play(const Scenario& scenario);
  bool surely_fits(const Scenario& scenario);
  // By call: how long its own kernels take in the step that is timed. Empty if none is.
  std::vector<double> seconds_by_call(const Scenario& scenario);
  // The least factor at which the job fails, if each storage grows by that to its own power.
  // Nothing if the capacity is not known, or if a million is not enough.
  std::optional<double> failing_growth(const Scenario& scenario, std::span<const int> powers);

  // All that the allocator does in the run as it was recorded.
  ReplayLog log_as_recorded();

  // By what share PyTorch's own reserved peak is above that of the replay as recorded.
  [[nodiscard]] double replay_gap() const;

  const BatchAnalysis& batch_analysis() { return sizer_.batch_analysis(); }
  bool can_change_batch() { return sizer_.batch_analysis().found_batch() && !batch_may_be_length_; }

  // Of one pass on one device.
  [[nodiscard]] std::int64_t part_of(std::int64_t batch) const {
    return (batch + changes_.batch_parts - 1) / changes_.batch_parts;
  }

  [[nodiscard]] const TraceSummary& summary() const { return summary_; }
  [[nodiscard]] const CallTree& tree() const { return tree_; }

 private:
  friend class Trial;

  [[nodiscard]] const pb::Provenance& traced() const { return tree_.trace().provenance(); }
  [[nodiscard]] bool is_imported() const { return traced().source() != pb::Provenance::TRACED; }
  ReplayResult replay_as_recorded(ReplayLog* log = nullptr);
  ReplayResult settle_release();
  void require_batch();
  const BatchAnalysis* growth_for(std::int64_t batch);

  ChangeNotes changes_;
  TraceSummary summary_;
  CallTree tree_;
  ModelInputs inputs_;
  bool batch_may_be_length_ = inputs_.batch_may_be_length();
  MemoryProgram program_;
  RequestSizer sizer_;
  AllocatorPlan plan_;  // as traced
  ReplayResult as_recorded_;
  DoubtFinder doubts_;
  StepTimer timer_{tree_, changes_};
};

// The prediction's scenario with that setting added. Nothing if the run has it already, or if its
// PyTorch does not.
std::optional<Scenario> with_expandable_segments(const Simulator& simulator,
                                                 const Prediction& prediction);

}  // namespace vramcast
