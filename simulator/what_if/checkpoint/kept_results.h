#pragma once

// The results of products and convolutions that a selective region keeps, and hands back in the
// place of those calls when it is recomputed.

#include <map>

#include "simulator/what_if/checkpoint/regions.h"
#include "simulator/what_if/reference_counts.h"

namespace vramcast {

class KeptResults {
 public:
  struct Kept {
    int end = 0;     // the call's last event
    int worked = 0;  // its last that makes or computes anything
    std::vector<std::pair<StorageId, NewStorage>> results;
  };
  using ByBegin = std::map<int, Kept>;

  KeptResults(const Program& program, TraceRewriter& out, ReferenceCounts& counts)
      : program_(program), out_(out), counts_(counts) {}

  // For a call that has just ended within a selective region.
  void offer(RegionId region, CallId call, int begin);

  // Lets go of those that the region's recomputation stops short of.
  void drop_after(RegionId region, int event);

  // The caller unpins them.
  ByBegin take(RegionId region) { return std::exchange(kept_[region], {}); }
  void unpin(const Kept& kept);

 private:
  const Program& program_;
  TraceRewriter& out_;
  ReferenceCounts& counts_;
  std::vector<bool> is_product_;  // by call; made on first use
  std::map<RegionId, ByBegin> kept_;
};

}  // namespace vramcast
