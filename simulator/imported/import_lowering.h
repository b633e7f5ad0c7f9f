#pragma once

#include "simulator/replay/memory_program.h"

namespace vramcast {

// lower(), for a snapshot or a profile. Every request stays as it was recorded.
MemoryProgram lower_imported(const Program& program);

}  // namespace vramcast
