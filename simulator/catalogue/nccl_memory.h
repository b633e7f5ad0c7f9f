#pragma once

// What one of NCCL's communicators takes on a GPU, outside PyTorch's allocator. It follows NCCL
// 2.30's source; docs/several-gpus.md has the rules and what they were held against. The virtual
// device uses it too, so it needs nothing but the standard library.

#include <cstdint>

#include "simulator/catalogue/card.h"

namespace vramcast {

// "NVLINK NODES" for the virtual device: 1 if the cards have it, and --nodes or 0.
inline constexpr const char* kLinksVariable = "VRAMCAST_LINKS";

// As pb::Communicator.
struct Communicator {
  struct Settings {
    std::int64_t buffer_bytes = 0;
    int least_channels = 0, most_channels = 0, most_peer_channels = 0;
    bool without_peer_access = false;  // so the buffers are in host memory
    bool without_switch = false;       // NVLink's, which can add up by itself
    bool without_pages = false;        // NCCL_CUMEM_ENABLE=0
    bool connects_at_once = false;     // and not at each first use, as from 2.22 on
  };

  std::uint32_t id = 0;
  int device = 0;
  int ranks = 1, stride = 1;
  bool is_first = false;  // on its device, where it has the driver enlarge every thread's stack
  bool has_ring = false;  // any collective connects that
  bool has_tree = false;  // an all-reduce may connect that
  int peer_links = 0;
  bool is_destroyed = false;
  Settings settings;
};

struct Machines {
  bool has_nvlink = false;
  std::int64_t ranks_on_each = 1;

  // Of a group whose ranks are `stride` apart.
  [[nodiscard]] std::int64_t together(std::int64_t ranks, std::int64_t stride) const;
};

struct NcclBytes {
  std::int64_t usual = 0, most = 0;
};

NcclBytes nccl_bytes(const Communicator& one, const Card& card, const Machines& machines);

}  // namespace vramcast
