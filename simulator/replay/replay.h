#pragma once

// Runs a trace's requests through a model of PyTorch's allocator.
//
// A replay is exact if the program would make the same requests whatever the allocator answers.
// Mostly it would. Where PyTorch does react to an answer, the reaction is an instruction of its
// own, and is decided again here: a convolution goes down its ladder of workspaces, cudnn.benchmark
// halves what it asks for, and a program that caught a failure goes on.
//
// The one thing that a trace cannot show is when a stream's work is done, which decides when a
// block that streams share is free. So a replay takes either extreme, and a verdict needs both.
//
// Searches replay thousands of times, so this looks at no event but for rare instructions, and
// keeps no history unless it is given a log.

#include <optional>
#include <span>
#include <vector>

#include "simulator/replay/allocator_plan.h"
#include "simulator/replay/memory_program.h"

namespace vramcast {

// The sizes of a program's requests on one card at one batch size.
struct RequestSizes {
  std::vector<Bytes> storages;
  std::vector<std::vector<Bytes>> ladders;     // each different convolution's workspaces, in order
  std::vector<size_t> ladder_of;               // by index into MemoryProgram::convolutions
  std::vector<std::vector<Bytes>> reductions;  // by index into MemoryProgram::reductions
  std::vector<Bytes> connections;  // the change, by index into MemoryProgram::connections
  // By device: where a real GPU put its segments. Only for a replay as recorded.
  std::vector<std::vector<std::int64_t>> segment_addresses;
  bool addresses_rise = false;  // where there are none of those
};

// The figures of PyTorch's own message.
struct FailedRequest {
  int event = 0;
  size_t device = 0;
  Bytes requested, allocated, reserved, free;
  bool is_start = false;  // what a recording began with is too much by itself
  Bytes private_pools;    // the part of `reserved` that is in them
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
  // Where the card refuses as recorded: the requests with a recorded address, and those put there.
  std::int64_t compared = 0, same_address = 0;
  std::optional<FailedRequest> failure;
  std::optional<Bytes> limit;  // the lowest that a memory fraction set
};

// One thing that a device's allocator did.
struct LoggedAction {
  AllocatorAction action;
  int event = 0;
  size_t device = 0;
  Bytes requested;            // for an allocation
  Bytes device_free;          // afterwards
  bool is_inherited = false;  // it happened before an imported recording began
};

struct ReplayLog {
  std::vector<LoggedAction> actions;
  std::vector<std::vector<SegmentLayout>> layouts;  // at the end, by device
};

enum class Timing {
  kEarly,  // streams do their work at once
  kLate,   // as late as the program allows; for an imported recording, as recorded
};

struct ReplayConditions {
  Room room;
  const AllocatorPlan& allocator;
  Timing timing = Timing::kEarly;
  // For an imported recording: whether it begins with the recorded segments, and whether the card
  // refuses where the recorded one did.
  bool inherits = false;
  bool refuses_as_recorded = false;
  ReplayLog* log = nullptr;
  std::span<const Room> rooms;  // by device, where they differ from `room`
  bool stretches = false;       // a request that would fail makes the room just large enough
};

// Runs the program until it ends or a request fails. Each device has its own allocator, and that
// much room.
ReplayResult replay(const pb::Trace& trace, const MemoryProgram& lowered, const RequestSizes& sizes,
                    const ReplayConditions& conditions);

}  // namespace vramcast
