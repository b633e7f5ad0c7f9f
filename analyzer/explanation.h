#pragma once

#include "analyzer/breakdown.h"

namespace vramcast {

// What the device holds at its peak beyond the allocated peak.
struct Overheads {
  Bytes graph_pools;    // free within them
  Bytes fragmentation;  // free in the eager cache
  Bytes libraries;      // taken past the allocator, as by NCCL
  Bytes context;
};

// The allocated peak as a line in the batch size, through the moment at which the batch takes most.
struct BatchCost {
  Bytes fixed;
  Breakdown sample;
  Bytes floor;   // the peak of all that does not grow with the batch
  Bytes logits;  // of a sample's cost, the tensors that have a number for each class or token id
};

struct LargeTensor {
  BlockLabel label;
  std::string holder;
};

struct Explanation {
  Site site;  // of the peak
  Breakdown peak;
  Overheads overheads;
  std::vector<LargeTensor> tensors;
  std::optional<BatchCost> batch_cost;  // nothing if the trace does not show its batch
  std::string autocast;                 // its type; empty if it is never on
};

Explanation explain_peak(const Analysis& analysis);

}  // namespace vramcast
