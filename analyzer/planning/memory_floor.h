#pragma once

#include "analyzer/breakdown.h"

namespace vramcast {

// What is allocated at some moment whatever is recomputed or offloaded: all but the tensors that
// only autograd holds, and that the node at work does not read.
struct MemoryFloor {
  Site site;
  Breakdown blame;
};

MemoryFloor memory_floor(const Analysis& analysis);

// A sentence, with what is to blame.
std::string floor_text(const MemoryFloor& floor);

}  // namespace vramcast
