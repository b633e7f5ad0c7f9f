#pragma once

// What a trace shows that makes a module's call unfit for a plan: with one, vramcast.apply() would
// raise an error, give other gradients, or keep memory that the planner has counted as saved.

#include "analyzer/analysis.h"
#include "program/step_window.h"

namespace vramcast {

struct PassCall;

enum class Hazard : std::uint8_t {
  kNone,
  kKeepsCache,     // of keys and values
  kKeepsTensors,   // others that it does not return
  kReachesOut,     // for a tensor that it was not given, and that would be gone otherwise
  kChangingState,  // it reads a tensor that is not copied, and that is written to before long
  kUnseenKernels,  // it launches them itself, where no tape can record them
  kHiddenSaves,    // by functions that a tape does not see
  kWrittenAfter,   // through .data, to what it saved; so not even offloading is right
};

class CallHazards {
 public:
  CallHazards(const Analysis& analysis, const StepWindow& step);

  [[nodiscard]] Hazard of(const PassCall& call) const;

 private:
  [[nodiscard]] int begin_of(CallId op) const { return flow_.calls().of(op).begin_event; }
  [[nodiscard]] bool is_provided(StorageId id) const;
  [[nodiscard]] bool precedes_backward(int from, int to) const;
  [[nodiscard]] bool changes_while_needed(StorageId id, std::uint32_t reader) const;
  [[nodiscard]] bool is_written_after(const PassCall& call) const;
  [[nodiscard]] Hazard of_tensors_left(const PassCall& call) const;
  [[nodiscard]] bool is_for_extension(const Call& op) const;
  [[nodiscard]] Hazard of_reading(const PassCall& call, const Call& op, const TensorUse& use) const;
  [[nodiscard]] Hazard of_event(const PassCall& call, int event) const;

  const Analysis& analysis_;
  const Program& program_;
  const Dataflow& flow_;
  StepWindow step_;
  std::vector<int> tasks_;  // the events at which those of the step's backward passes begin
};

}  // namespace vramcast
