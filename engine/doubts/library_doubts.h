#pragma once

#include <vector>

#include "proto/trace.pb.h"
#include "simulator/doubts.h"

namespace vramcast {

// About what stood in for absent weights and packages, and about managed memory.
void add_library_doubts(const pb::Libraries& libraries, std::vector<Doubt>& list);

}  // namespace vramcast
