#pragma once

// One trace, made ready to be replayed on any card and at any batch size.
//
// It lowers the trace once to the allocator's requests, and replays them as they were recorded,
// which shows how well the replay follows this program. A Trial then sizes those requests for one
// scenario. Both only measure: what the figures mean for a user is for engine/ to say.

#include "program/model_inputs.h"
#include "proto/trace_summary.h"
#include "simulator/change_notes.h"
#include "simulator/replay/replay.h"
#include "simulator/replay/request_sizer.h"
#include "simulator/scenario.h"
#include "simulator/timing/step_timer.h"

namespace vramcast {

// The trace must outlive it. It prints nothing and runs nothing that the trace names. Threads can
// share it.
class Simulator {
 public:
  // Throws InputError for a trace with no allocations.
  Simulator(const pb::Trace& trace, CudnnOracle& oracle, ChangeNotes changes = {});
  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;

  [[nodiscard]] const pb::Provenance& traced() const { return program_.trace().provenance(); }
  [[nodiscard]] bool is_imported() const { return traced().source() != pb::Provenance::TRACED; }
  [[nodiscard]] const TraceSummary& summary() const { return summary_; }
  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] const ModelInputs& inputs() const { return inputs_; }
  [[nodiscard]] const ChangeNotes& changes() const { return changes_; }
  [[nodiscard]] const MemoryProgram& lowered() const { return lowered_; }
  [[nodiscard]] const AllocatorPlan& traced_allocator() const { return plan_; }

  [[nodiscard]] const ReplayResult& as_recorded() const { return as_recorded_; }
  // The same again, with all that the allocator does in it.
  ReplayResult replay_as_recorded(ReplayLog* log);
  // Of the device that reserved most there.
  [[nodiscard]] Bytes replayed_reserved() const;
  // By what share PyTorch's own reserved peak is above that.
  [[nodiscard]] double replay_gap() const;

  const BatchAnalysis& batch_analysis() { return sizer_.batch_analysis(); }
  RequestSizer& sizer() { return sizer_; }
  [[nodiscard]] bool has_batch_laws() const {
    return size_index(program_.trace(), kBatchName).has_value();
  }
  bool can_change_batch() {
    return has_batch_laws() || (sizer_.batch_analysis().found_batch() && !batch_may_be_length_);
  }
  // Throws InputError, with the cause, unless it can.
  void require_batch();
  // Of one pass on one device.
  [[nodiscard]] std::int64_t part_of(std::int64_t batch) const {
    return (batch + changes_.batch_parts - 1) / changes_.batch_parts;
  }

  // How many GPUs the job has, in processes of their own or not.
  [[nodiscard]] std::int64_t world() const {
    return changes_.world.value_or(std::max(traced().world(), 1));
  }
  // As Scenario::outside.
  [[nodiscard]] Bytes outside_of(const Scenario& scenario) const;

  // These throw as require_batch() does, if the scenario has another batch size than the trace.
  const BatchAnalysis* growth_for(const Scenario& scenario);  // null at the traced size
  SizedRequests sized_for(const Scenario& scenario, Effort effort);
  // `spilled` is the share of the job's memory that lies on the host.
  TimedStep time_step(const Scenario& scenario, const SizedRequests& sized, double spilled);
  // By call: how long its own kernels take in the step that is timed. Empty if none is.
  std::vector<double> seconds_by_call(const Scenario& scenario);

 private:
  ReplayResult settle_release();
  SizedRequests with_connections(SizedRequests sized, const Gpu& gpu,
                                 std::optional<std::int64_t> nodes, std::int64_t ranks) const;
  JobSize size_of(const Scenario& scenario);

  ChangeNotes changes_;
  TraceSummary summary_;
  Program program_;
  ModelInputs inputs_;
  bool batch_may_be_length_ = inputs_.batch_may_be_length();
  MemoryProgram lowered_;
  RequestSizer sizer_;
  AllocatorPlan plan_;
  ReplayResult as_recorded_;
  StepTimer timer_{program_, changes_};
};

// The scenario's allocator settings with that one added. Nothing if the run has it already, or if
// its PyTorch does not.
std::optional<std::string> with_expandable_segments(const Simulator& simulator,
                                                    const Scenario& scenario);

}  // namespace vramcast
