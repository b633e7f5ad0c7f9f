#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace vramcast {

// An operator that --parallel writes, with no kernel, where the real change moves its result.
struct StandIn {
  enum Order {
    kBehind,    // it overlaps with what follows, until the phase ends
    kAhead,     // it overlaps with what comes before
    kBlocking,  // what follows waits for it
    kTakesUp,   // it waits for those before it
  };
  std::string_view name;
  std::string_view collective;  // NCCL's name for it; empty if there is none
  Order order;
  double copies;          // of the result, on the GPU itself
  bool is_shard = false;  // its result is one rank's part of what is moved
};

inline constexpr std::array<StandIn, 7> kStandIns = {{
    {"ddp::all_reduce", "ncclAllReduce", StandIn::kBehind, 2},
    {"fsdp::all_gather", "ncclAllGather", StandIn::kAhead, 0},
    {"fsdp::split_with_sizes_copy", "", StandIn::kTakesUp, 1},
    {"fsdp::chunk_cat", "", StandIn::kBehind, 1},
    {"fsdp::reduce_scatter", "ncclReduceScatter", StandIn::kBehind, 0, true},
    {"Broadcast", "ncclBroadcast", StandIn::kBlocking, 0},
    {"ReduceAddCoalesced", "ncclReduce", StandIn::kBlocking, 0},
}};

inline const StandIn* stand_in_named(std::string_view name) {
  const auto* found = std::ranges::find(kStandIns, name, &StandIn::name);
  return found == kStandIns.end() ? nullptr : found;
}

}  // namespace vramcast
