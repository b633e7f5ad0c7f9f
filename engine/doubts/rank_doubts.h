#pragma once

// What a prediction for one rank of many rests on: the other ranks, NCCL, and the experts' load.

#include "simulator/trial.h"

namespace vramcast {

// The notice of a trace that has NCCL's memory as a fixed allowance, and no Communicator events.
inline constexpr std::string_view kUnsizedCommunicator = "ncclCommInitRank";

void add_rank_doubts(Simulator& simulator, const Trial& trial, const DevicePeaks& peaks,
                     std::vector<Doubt>& list);

}  // namespace vramcast
