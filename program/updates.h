#pragma once

#include <vector>

#include "program/program.h"

namespace vramcast {

// What one call of an optimizer's step() does after its closure, if it has one, as events.
struct Update {
  int begin = 0;
  int end = 0;
  std::vector<TensorUse> parameters;  // those that it reads and that have a gradient
};

std::vector<Update> updates_of(const Program& program);

}  // namespace vramcast
