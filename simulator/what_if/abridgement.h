#pragma once

#include "program/program.h"
#include "proto/trace_reader.h"

namespace vramcast {

// The trace with only its first step and the one given. What the steps between leave behind is
// still made and let go of, so that step finds the tensors that it found, though not the cache.
// Throws InputError if the trace cannot be cut there.
LoadedTrace abridged(const Program& program, std::uint32_t step);

}  // namespace vramcast
