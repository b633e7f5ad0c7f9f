#pragma once

#include "tracer/layer/held_back.h"

namespace vramcast::cli {

// One line on standard error, or none if the command changed no file.
void say_held_back(const layer::HeldBack& held_back);

}  // namespace vramcast::cli
