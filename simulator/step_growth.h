#pragma once

#include <span>

#include "program/program.h"

namespace vramcast {

// How much more is alive at the end of each step than of the one before, as when a program keeps
// every loss or output. Zero unless the last three steps show it steadily: batches of varying
// shapes also make the total rise now and then. `sizes` is by storage.
Bytes growth_per_step(const Program& program, std::span<const Bytes> sizes);

}  // namespace vramcast
