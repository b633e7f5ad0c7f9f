#pragma once

#include <mutex>

#include "simulator/change_notes.h"
#include "simulator/scenario.h"
#include "simulator/timing/step_time.h"
#include "simulator/timing/timeline.h"
#include "simulator/timing/work_reader.h"

namespace vramcast {

struct TimedStep {
  std::optional<StepTime> time;  // nothing if the trace holds no whole step of kernels
  std::vector<Doubt> doubts;
};

// Times a trace's step on any card. Threads can share it.
class StepTimer {
 public:
  StepTimer(const CallTree& tree, const ChangeNotes& changes) : tree_(tree), changes_(changes) {}

  // `spilled` is the share of the job's memory that lies on the host.
  TimedStep time_step(const Scenario& scenario, JobSize size, double spilled);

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
  void explain(const TaskTimes& tasks, const Gpu& gpu, const Scenario& scenario,
               TimedStep& timed) const;

  const CallTree& tree_;
  const ChangeNotes& changes_;
  std::once_flag lowered_;
  StepProgram program_;
  Gpu traced_gpu_;  // only if it measured kernels
};

}  // namespace vramcast
