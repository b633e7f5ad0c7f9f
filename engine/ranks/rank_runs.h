#pragma once

// Runs one rank of each kind that a job has, and makes one trace of them.
//
// The first rank is run alone, with stand-ins for the rest. If it turns out to be a pipeline's
// stage, it is stopped, and all the stages are run at the same time, so that each gets what its
// neighbours send. In any other job the rest are run afterwards: all of a small job, and of a large
// one the second and the last, and more if those two differ. A built-in workload's kinds are known
// beforehand.

#include "tracer/launcher/launcher.h"

namespace vramcast {

// As run_traced(), which it is for a job of one process or on real GPUs.
TraceResult run_ranks(TraceRequest request);

// So that a new run of the trace's recipe need not find its ranks again.
RanksWanted ranks_as_in(const pb::Trace& trace);

// Puts the trace in the place of the request's output.
void replace_output(const TraceRequest& request, pb::Trace& trace);

}  // namespace vramcast
