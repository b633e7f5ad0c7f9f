#pragma once

#include <torch/csrc/utils/pybind.h>

#include "tracer/probe/cpu_twin.h"

namespace vramcast::probe {

// Calls `function(name, overload, arguments)`, which returns a tuple of results.
Substitute substitute_in_python(pybind11::handle function);

}  // namespace vramcast::probe
