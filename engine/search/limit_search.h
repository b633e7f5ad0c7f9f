#pragma once

// Finds the largest value of a size at which a job has room, by runs.
//
// Replays propose a value and a run tests it. What the replay missed that run by is allowed for in
// the next proposal. Where no replay can scale the size, or runs keep refuting them, it gallops and
// bisects. Fitting is not monotonic, so it may stop below a larger value that fits; but the value
// that it gives has been run. The jobs go round by round together, and share their runs' traces.
//
// A program may also fail at a value: because its model wants a multiple of something, or has only
// so many positions. Values are first kept to larger divisors of those that have run. A failure at
// a multiple of those is a ceiling.

#include "base/deadline.h"
#include "base/limits.h"
#include "engine/search/evidence.h"

namespace vramcast {

struct LimitRequest {
  std::string name;
  Standard standard = Standard::kFits;
  RunKind kind = RunKind::kEnforced;
  double tolerance = 0;           // a gain of this share is not worth a run
  bool outlives_failures = true;  // or else a program's failure is thrown on
  Deadline deadline = Deadline::max();
};

struct Limit {
  Job job;                 // its size has the value to start from
  std::int64_t start = 1;  // that value
  std::int64_t ceiling = kLargestBatch;
  // What is found. They are kept up to date, so they hold the best so far if a run is interrupted.
  std::int64_t value = 0;
  std::optional<Prediction> prediction;  // by the trace of its run
  std::string note;                      // what set it, if not the card's memory
};

void find_limits(Evidence& evidence, std::span<Limit> limits, const LimitRequest& request);

}  // namespace vramcast
