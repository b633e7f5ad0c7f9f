#pragma once

#include "engine/workers.h"
#include "gate/judge.h"

namespace vramcast::gate {

struct FinishedJobs {
  std::vector<JobOutcome> outcomes;  // in the order of the jobs
  Baseline figures;                  // of those that passed
  int interruption = 0;              // a signal; then the others are incomplete
};

// Traces and judges each job in a process of its own.
FinishedJobs run_jobs(std::span<const SuiteJob> jobs, const Terms& terms,
                      const WorkerBudget& budget);

}  // namespace vramcast::gate
