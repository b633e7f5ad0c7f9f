#pragma once

// Each writes the whole changed trace, and its notes.

#include "program/backward.h"
#include "simulator/what_if/change.h"

namespace vramcast {

void wrap_in_ddp(Change& change);
void shard_fully(Change& change);
void wrap_in_data_parallel(Change& change);

}  // namespace vramcast
