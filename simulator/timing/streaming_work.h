#pragma once

#include "simulator/timing/sized_call.h"

namespace vramcast {

// Of any operator that is not a product. The call must have a tensor.
StreamingWork streaming_work(const SizedCall& call);

}  // namespace vramcast
