#pragma once

// Writes a trace as it is with non-reentrant torch.utils.checkpoint around each region.
//
// The first backward node to read one of a region's placeholders runs the region again, as far as
// its last placeholder. A tensor that is so recomputed lives until the node that reads it returns.
// A region keeps its inputs until the last of its placeholders is released. A plan's regions work
// the same way, member by member, but for what kept_results.h, host_copies.h and
// outside_copies.h add.

#include "simulator/what_if/checkpoint/outside_copies.h"
#include "simulator/what_if/checkpoint/regions.h"
#include "simulator/what_if/trace_rewriter.h"

namespace vramcast {

enum class Means : std::uint8_t { kCheckpoint, kPlan };

// Throws InputError where PyTorch would fail: a region's input has been changed in place.
void write_with_recomputation(const Program& program, const Regions& regions,
                              const OutsideCopies& copies, Means means, TraceRewriter& out);

}  // namespace vramcast
