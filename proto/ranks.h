#pragma once

// A trace of a distributed job holds one recording for each kind of rank. The trace itself is the
// kind that was fullest when it was made.

#include <span>
#include <string>
#include <vector>

#include "proto/trace.pb.h"

namespace vramcast {

// The trace itself first.
std::vector<const pb::Trace*> kinds_of_rank(const pb::Trace& trace);
std::vector<pb::Trace*> kinds_of_rank(pb::Trace& trace);

// The kind that stands for that rank, or else the trace itself.
const pb::Trace& kind_with(const pb::Trace& trace, std::int32_t rank);

// "rank 3", "ranks 1-6" or "ranks 0, 4, 8, ... (16 in all)". They must be in order.
std::string ranks_text(std::span<const std::int32_t> ranks);

}  // namespace vramcast
