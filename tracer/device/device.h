#pragma once

// The virtual device as a whole: one or more cards of one kind.

#include "simulator/catalogue/card.h"
#include "tracer/preload/listeners.h"

namespace vramcast::device {

// Null if no card is described, or CUDA_VISIBLE_DEVICES hides it.
const Card* card();

// How many the runtime shows, and how many the machine has. A program that picks "3" through
// CUDA_VISIBLE_DEVICES finds a machine with at least four.
int visible_devices();
int installed_devices();

inline bool is_device(int ordinal) { return ordinal >= 0 && ordinal < visible_devices(); }

// The calling thread's.
int& current_device();

}  // namespace vramcast::device
