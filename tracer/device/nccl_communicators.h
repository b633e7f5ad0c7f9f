#pragma once

#include <nccl.h>

#include <set>

#include "simulator/catalogue/nccl_memory.h"

// The type behind ncclComm_t.
struct ncclComm {  // NOLINT(readability-identifier-naming)
  vramcast::Communicator state;
  int rank = 0;
  bool has_local_peers = false;          // the other ranks are other devices of this process
  std::set<std::pair<int, bool>> peers;  // each with whether it is sent to
  std::int64_t bytes = 0;
};

namespace vramcast::device {

// To a new observer. Returns what they take on that device.
std::int64_t report_communicators(int device);

// These make the connections that NCCL would at a first such use. They fail if the card is full.
ncclResult_t connect_ring(ncclComm& communicator, bool with_tree);
ncclResult_t connect_peers(ncclComm& communicator);

}  // namespace vramcast::device
