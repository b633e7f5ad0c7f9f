#pragma once

// Where steps differ in size, what the largest needs depends on those before it. It finds the cache
// cut into their sizes, and a segment with one live block in it cannot be given back. A trace is
// one order of sizes: another run shuffles its data, takes the steps that were passed over, and
// gets slightly different workspaces from a real cuDNN. On an H100, three such programs ran out of
// memory where their own order had room to spare.
//
// So the trace is replayed in other orders. In each, some steps keep their sizes, and the others'
// activations shrink to somewhere between their own and the smallest step's. No step grows, so what
// differs is what the allocator strands. Expandable segments strand next to nothing, and
// the same replays show that.

#include "engine/step_spread.h"
#include "simulator/trial.h"

namespace vramcast {

// `allocated` is the trial's peak. Nothing for a job with only one or two sizes of step, such as a
// full batch and the last of an epoch.
std::optional<Doubt> about_other_orders(Simulator& simulator, const StepSpread& spread,
                                        const Trial& trial, Bytes allocated);

}  // namespace vramcast
