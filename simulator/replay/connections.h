#pragma once

#include "simulator/cluster.h"
#include "simulator/replay/memory_program.h"

namespace vramcast {

// What NCCL's communicators take on one kind of machine.
struct SizedConnections {
  std::vector<Bytes> changes;  // as RequestSizes::connections
  // On the device that has most, when it has.
  std::int64_t communicators = 0;
  Bytes usual, most;
};

// Groups of the whole traced job have `world` ranks.
SizedConnections size_connections(const pb::Trace& trace, const MemoryProgram& lowered,
                                  const Card& card, const Machines& machines, std::int64_t world);

}  // namespace vramcast
