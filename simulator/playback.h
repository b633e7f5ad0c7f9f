#pragma once

#include "simulator/replay/replay.h"

namespace vramcast {

// All that the allocator does in the run whose peaks a prediction gives.
struct Playback {
  ReplayLog log;
  DevicePeaks peaks;         // of the fullest device
  std::vector<Bytes> sizes;  // by storage, as requested
};

}  // namespace vramcast
