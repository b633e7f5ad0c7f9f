#pragma once

// After a program has been traced, it is run again to measure what one run cannot show: how each
// storage grows with each size, what other cards do, and what the guessed values decide.
//
// The runs are on the virtual device, leave nothing behind, and share their imports. What they
// measured goes into the trace, so that `simulate` still needs only the file. One that fails costs
// only its measurement, for which a doubt then stands.

#include <functional>
#include <span>

#include "engine/shared_runs.h"

namespace vramcast {

struct FurtherWishes {
  bool sizes = true, cards = true, guesses = true;
  std::string only_size;
  bool is_slow = false;  // each run takes minutes, as when it compiles anew
};

// Makes the runs, and gives each one's trace to the function, in order.
using FurtherRunner = std::function<void(std::span<const TraceRequest>,
                                         const std::function<void(size_t, const pb::Trace&)>&)>;

// Whether any are to be expected after that run, so that it had better share its imports too.
bool foresees_further_runs(const TraceRequest& first);

// Adds to the trace that `first` made. False if we were interrupted.
bool add_further_runs(const TraceRequest& first, const FurtherWishes& wishes,
                      const WorkerBudget& budget, pb::Trace& trace);
// The same, among the other runs of a command.
bool add_further_runs(const TraceRequest& first, const FurtherWishes& wishes, SharedRuns& runs,
                      pb::Trace& trace);

}  // namespace vramcast
