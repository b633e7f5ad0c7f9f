#pragma once

#include "engine/prediction.h"
#include "simulator/simulator.h"

namespace vramcast::cli {

// Draws memory over time in a few lines, as wide as the terminal allows. In a pipe, or in a window
// too narrow to show anything, it does nothing and costs nothing.
void print_memory_sketch(Simulator& simulator, const Prediction& prediction);

}  // namespace vramcast::cli
