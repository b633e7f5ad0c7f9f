#pragma once

// Under FSDP and DataParallel, a gradient ends up as a view of the buffer that it was reduced into.
// That buffer lives until the program has dropped every gradient in it.

#include <map>
#include <span>

#include "program/backward.h"
#include "simulator/what_if/trace_rewriter.h"

namespace vramcast {

class ReducedGradients {
 public:
  explicit ReducedGradients(TraceRewriter& out) : out_(out) {}

  // Binds the new gradients to `buffer`. It is freed if all were added to ones that were there.
  void store(NewStorage buffer, std::span<const Arrival* const> arrivals);

  // Stands in for the free of an old storage. False if that is no reduced gradient.
  bool drop(StorageId gradient);

 private:
  TraceRewriter& out_;
  std::map<StorageId, NewStorage> buffers_;
  std::map<NewStorage, int> views_;
};

}  // namespace vramcast
