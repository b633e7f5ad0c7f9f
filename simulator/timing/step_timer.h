#pragma once

// How long a step takes, on any card.
//
// One step of the trace is lowered, once, to tasks and to the commands that launch and wait for
// them. For a scenario, each task's work is read from its operands at that batch size, and priced
// by the card's rates. If the trace measured the task, the measurement is scaled by the ratio of
// the two prices instead, so that the model's error on that kernel cancels. timeline.h then plays
// the commands on clocks for the host and each stream, which shows whether kernels, launches or
// links set the pace.
//
// It assumes that the usual step stands for all, that the host is a typical one, and that data is
// always ready. A kernel whose work is not known has a lower bound only. If it may matter, so has
// the step, and there is no rate.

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

// Threads can share it.
class StepTimer {
 public:
  StepTimer(const Program& program, const ChangeNotes& changes)
      : program_(program), changes_(changes) {}

  // `spilled` is the share of the job's memory that lies on the host.
  TimedStep time_step(const Scenario& scenario, JobSize size, double spilled);

  // By call: how long its own kernels take. Empty if the step cannot be timed.
  std::vector<double> seconds_by_call(const Gpu& gpu, JobSize size);

 private:
  void lower_step();
  struct TaskTimes {
    std::vector<KernelTime> times;
    std::int64_t measured = 0;
    std::int64_t unknown = 0;  // of those that may matter
    double at_peak_rate = 0;
  };

  [[nodiscard]] TaskTimes time_tasks(const Gpu& gpu, const Links& links, JobSize size) const;
  [[nodiscard]] Links links_for(const Gpu& gpu, const Scenario& scenario, std::int64_t world) const;
  [[nodiscard]] std::int64_t traced_passes() const;
  void explain(const TaskTimes& tasks, const Links& links, const Scenario& scenario,
               TimedStep& timed) const;

  const Program& program_;
  const ChangeNotes& changes_;
  std::once_flag lowering_;
  StepProgram lowered_;
  Gpu traced_gpu_;  // only if it measured kernels
};

}  // namespace vramcast
