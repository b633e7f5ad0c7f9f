#pragma once

// How a job's ranks are laid out, as far as its recipe says. Whatever throws, throws InputError.

#include <cstdint>
#include <vector>

#include "job/job.h"
#include "proto/trace.pb.h"

namespace vramcast {

// Of a built-in workload. A rank's number counts through the parts of a layer first, then through
// the replicas, and then through the stages.
struct Layout {
  explicit Layout(const pb::Recipe& recipe);

  [[nodiscard]] std::int64_t ranks_of_replica() const { return tensor_parts * stages; }
  // The first stage, the next, which holds the most micro-batches of those between, and the last.
  [[nodiscard]] std::vector<std::int32_t> ranks_to_run() const;

  std::int64_t tensor_parts, stages, world;
};

void check_layout(const pb::Recipe& recipe);

// What a first run has for its batch size, from --bs or --global-batch; 0 if neither is given.
std::int64_t first_batch(const Job& job, const pb::Recipe& recipe);

}  // namespace vramcast
