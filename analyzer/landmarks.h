#pragma once

// Where the program's phases and its failure fall among the moments of a history.

#include "analyzer/memory_history.h"
#include "engine/prediction.h"

namespace vramcast {

// It lasts until the next one.
struct PhaseRun {
  MomentId from = 0;
  std::uint32_t step = 0;
  pb::Phase phase = pb::SETUP;
};

// The first is from moment 0. Empty if the recording tells no phases or steps apart.
std::vector<PhaseRun> phase_runs(const Program& program, const MemoryHistory& history);

// The history is of a card with no limit, so this is where the request that failed is granted.
std::optional<MomentId> failure_moment(const Prediction& prediction, const MemoryHistory& history);

// The moments before it only put in place what an imported recording began with.
MomentId first_recorded_moment(const Program& program, const MemoryHistory& history);

}  // namespace vramcast
