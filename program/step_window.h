#pragma once

#include <optional>

#include "program/program.h"

namespace vramcast {

// The stretch of a trace's events that stands for every later step.
struct StepWindow {
  int begin = 0, end = 0;
  bool has_optimizer = false;  // or else it is one of the program's passes through its model
  bool is_first = false;       // so it also makes the optimizer's state, and warms up
  std::int64_t batches = 1;    // whose gradients it adds up, and which the trace has
  std::int64_t left_out = 0;   // further ones, which repeated those
};

// Nothing if the program broke off before it had taken a step.
std::optional<StepWindow> step_window(const Program& program);

}  // namespace vramcast
