#pragma once

#include <span>

#include "simulator/timing/kernel_time.h"
#include "simulator/timing/step_program.h"

namespace vramcast {

// Of one step in a long run, in seconds.
struct Timeline {
  double step = 0;
  double host = 0;  // at work, not waiting
  // Of the busiest GPU. Its `link` is of copies in its streams.
  KernelTime kernels;
  double collectives = 0;  // and copies between GPUs, whether or not they overlap with kernels
};

// `times` has one for each of the program's tasks. The step is taken to accumulate that many more
// batches than the program has.
Timeline run_timeline(const StepProgram& lowered, std::span<const KernelTime> times,
                      std::int64_t more_batches = 0);

}  // namespace vramcast
