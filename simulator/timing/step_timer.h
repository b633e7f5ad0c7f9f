#pragma once

#include <mutex>

#include "simulator/prediction.h"
#include "simulator/timing/timeline.h"
#include "simulator/timing/work_reader.h"
#include "simulator/what_if/change_notes.h"

namespace vramcast {

// Times a trace's step on any card. Threads can share it.
class StepTimer {
 public:
  StepTimer(const CallTree& tree, const ChangeNotes& changes) : tree_(tree), changes_(changes) {}

  // Fills in the time, where the trace holds a step, and adds what that rests on.
  void add_time(const BatchAnalysis* growth, double batch_ratio, Prediction& prediction);

  // By call: how long its own kernels take. Empty if the step cannot be timed.
  std::vector<double> seconds_by_call(const Gpu& gpu, JobSize size);

 private:
  void lower_step();
  struct TaskTimes {
    std::vector<KernelTime> times;
    std::int64_t measured = 0, unknown = 0;
  };

  [[nodiscard]] TaskTimes time_tasks(const Gpu& gpu, JobSize size) const;
  [[nodiscard]] double samples_in_step(std::int64_t batch, std::int64_t world) const;
  [[nodiscard]] std::int64_t traced_passes() const;
  void explain(const TaskTimes& tasks, const Gpu& gpu, Prediction& prediction) const;

  const CallTree& tree_;
  const ChangeNotes& changes_;
  std::once_flag lowered_;
  StepProgram program_;
  Gpu traced_gpu_;  // only if it measured kernels
};

}  // namespace vramcast
