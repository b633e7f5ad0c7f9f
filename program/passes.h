#pragma once

#include <vector>

#include "program/program.h"

namespace vramcast {

// One forward and backward pass of training, as events. A step with accumulation has several.
struct Pass {
  int begin = 0;  // of all that leads up to it: after the pass or step before, or after the set-up
  int forward = 0;   // the first event of that phase
  int backward = 0;  // the same
  int end = 0;       // one past the backward phase
  std::uint32_t step = 0;
  bool starts_step = true;
  bool ends_step = true;
};

// Those that have both phases, in order.
std::vector<Pass> passes_of(const Program& program);

}  // namespace vramcast
