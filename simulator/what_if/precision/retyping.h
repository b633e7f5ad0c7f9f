#pragma once

#include "simulator/what_if/precision/float_types.h"

namespace vramcast {

// Writes the trace with autocast to `added` around each forward pass, or else without its autocast
// to `removed`. The other of the two is kNone.
void retype(const Program& program, TraceRewriter& out, FloatType added, FloatType removed);

}  // namespace vramcast
