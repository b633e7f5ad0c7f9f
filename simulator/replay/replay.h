#pragma once

#include <optional>
#include <vector>

#include "simulator/replay/memory_program.h"

namespace vramcast {

// The sizes of a program's requests on one card at one batch size.
struct RequestSizes {
  std::vector<Bytes> storages;
  std::vector<std::vector<Bytes>> ladders;     // each different convolution's workspaces, in order
  std::vector<size_t> ladder_of;               // by index into MemoryProgram::convolutions
  std::vector<std::vector<Bytes>> reductions;  // by index into MemoryProgram::reductions
  // By device: where a real GPU put its segments. Only for a replay as recorded.
  std::vector<std::vector<std::int64_t>> segment_addresses;
};

// The figures of PyTorch's own message.
struct FailedRequest {
  int event = 0;
  size_t device = 0;
  Bytes requested, allocated, reserved, free;
};

struct DevicePeaks {
  size_t device = 0;
  Bytes allocated, reserved;
  Bytes taken;              // reserved, plus what was taken outside the allocator
  Bytes external;           // that alone
  int allocated_event = 0;  // the first at which `allocated` was reached
};

struct ReplayResult {
  std::vector<DevicePeaks> devices;  // those that were used
  DevicePeaks fullest;
  std::int64_t flushes = 0;
  std::int64_t smaller_workspaces = 0;
  std::optional<FailedRequest> failure;
};

struct Room {
  Bytes available;                // to this process, after its context
  std::optional<Bytes> capacity;  // what a memory fraction is a fraction of
};

inline constexpr Room kUnlimitedRoom = {Bytes(std::int64_t{1} << 56), std::nullopt};

// Runs the program until it ends or a request fails. Each device has its own allocator, and that
// much room.
ReplayResult replay(const pb::Trace& trace, const MemoryProgram& program, const RequestSizes& sizes,
                    Room room);

}  // namespace vramcast
