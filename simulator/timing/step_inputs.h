#pragma once

// How much of the data one step takes, on all ranks together.

#include "program/step_window.h"
#include "simulator/timing/work_reader.h"

namespace vramcast {

struct StepInputs {
  double samples = 0, tokens = 0;  // 0: not known, or no tokens
};

struct StepSize {
  std::int64_t batch;          // that is asked about
  std::int64_t traced_passes;  // in the traced step, written or not
  std::int64_t passes;         // in the step that is asked about
};

StepInputs step_inputs(const Program& program, const StepWindow& window, const JobSize& size,
                       const StepSize& step);

}  // namespace vramcast
