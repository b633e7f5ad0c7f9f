#pragma once

#include "cli/gate/judge.h"
#include "cli/gate/workers.h"

namespace vramcast::cli::gate {

struct FinishedJobs {
  std::vector<JobOutcome> outcomes;  // in the order of the jobs
  Baseline figures;                  // of those that passed
  int interruption = 0;              // a signal; then the others are incomplete
};

// Traces and judges each job in a process of its own.
FinishedJobs run_jobs(std::span<const Job> jobs, const Terms& terms, const WorkerBudget& budget);

}  // namespace vramcast::cli::gate
