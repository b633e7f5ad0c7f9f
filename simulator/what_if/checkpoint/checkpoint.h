#pragma once

#include "simulator/what_if/change.h"
#include "simulator/what_if/checkpoint/module_selection.h"

namespace vramcast {

// Those that the program recomputes itself.
ModuleSet modules_called_in_backward(const Program& program);

// As checkpoint_modules(), for modules that are already chosen.
bool checkpoint_selected(Change& change, const ModuleSet& modules);

}  // namespace vramcast
