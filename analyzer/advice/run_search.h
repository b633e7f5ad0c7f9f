#pragma once

// Searches the libraries' switches by running the program with them.
//
// Runs take seconds, so it goes in rounds whose runs are made side by side. The first has each
// harmless switch alone, and all of them together. If none of that fits, each ladder is climbed on
// top of them all until a rung fits, and at last with the smallest batch too. Those that change the
// results, and then those that need other hardware, come only if the rest fail. Whatever fits then
// drops one remedy in each round, where it still fits without. All those runs are of two steps;
// what is left is run as the first trace was.
//
// Each verdict is the engine's, on a trace of that very combination. Only the allocator's settings,
// and accumulation that a run cannot make, are replayed on top of it.

#include "analyzer/advice/advice.h"

namespace vramcast {

struct RunsFound {
  std::vector<Option> options;  // those that fit, or else the one that comes nearest
  std::vector<Untried> failed;
};

// Throws RerunInterrupted.
RunsFound search_by_runs(Evidence& evidence, const Job& job, const SwitchRemedies& remedies,
                         const std::optional<Remedy>& expandable, Deadline deadline);

}  // namespace vramcast
