#pragma once

// A plan copies the small tensors that a recomputed call reads without being given them, such as
// buffers and masks: once when the call is made, and once more to recompute it on.

#include <unordered_map>
#include <vector>

#include "simulator/what_if/checkpoint/regions.h"

namespace vramcast {

struct OutsideCopies {
  std::unordered_map<int, std::vector<StorageId>> by_member;  // by the event of its ModuleBegin
  // At most, of those that are too small to be worth a place in the trace.
  Bytes left_out;

  [[nodiscard]] std::span<const StorageId> of(int member_begin) const;
};

OutsideCopies outside_copies(const Program& program, const Regions& regions);

}  // namespace vramcast
