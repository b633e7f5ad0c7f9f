#pragma once

// A trace boiled down to what the allocator is asked. Requests whose size the card or the batch
// decides by some rule of their own are lifted out as such, so that they can be sized again.

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "program/program.h"
#include "simulator/allocator/caching_allocator.h"
#include "simulator/imported/recorded_flushes.h"
#include "simulator/imported/recorded_start.h"

namespace vramcast {

struct Target {
  Arena arena;
  size_t device = 0;
  auto operator<=>(const Target&) const = default;
};

struct Instruction {
  enum class Kind : std::uint8_t {
    kAllocate,     // operand: a storage
    kFree,         // a storage
    kConvolution,  // an index into `convolutions`: the first of its workspaces that can be had
    kBenchmark,    // a storage: as much of it as can be had, for cudnn.benchmark's trials
    kReduction,    // an index into `reductions`
    kAttempt,      // bytes that the program failed to get, and went on without
    kLastRequest,  // bytes that the program died asking for
    kExternal,     // bytes
    kConnect,      // an index into `connections`
    kStreamUse,    // a storage, and above it the stream
    kFraction,     // the event holds it

    // Of imported recordings.
    kInherit,       // the target device's start
    kStarting,      // a storage of that, where the start is not inherited
    kFlush,         // a pool, on the target's device alone
    kPressure,      // the recorded card refused the next request
    kMaybeCapture,  // +1 or -1: around a request to a private pool

    // For every device.
    kEmptyCache,  // a pool
    kCaptures,    // +1 or -1
    kPool,        // a pool, and above it a PoolCall
    kSettings,    // an index into AllocatorPlan::settings
    kStreamDone,  // a moment, and above it the stream
  };
  Kind kind;
  std::uint32_t target;  // an index into `targets`
  int event;
  std::int64_t operand = 0;

  // Two numbers in one operand.
  static std::int64_t pair(std::uint32_t low, std::uint32_t high) {
    return static_cast<std::int64_t>(std::uint64_t{high} << 32U | low);
  }
  [[nodiscard]] std::uint32_t low() const { return static_cast<std::uint32_t>(operand); }
  [[nodiscard]] std::uint32_t high() const { return static_cast<std::uint64_t>(operand) >> 32U; }
};

struct ConvolutionUse {
  std::uint32_t convolution;  // in the trace
  CallId call;
  Bytes taken;
  std::uint32_t thread;  // each has its own cache of plans
};

struct MemoryProgram {
  std::vector<Instruction> instructions;
  std::vector<Target> targets = {{}};
  std::vector<ConvolutionUse> convolutions;
  std::vector<CallId> reductions;
  std::vector<int> connections;           // the event of each change to one of NCCL's communicators
  std::set<StorageId> cublas_workspaces;  // and cuBLASLt's
  size_t devices = 1;                     // one more than the highest that is named
  // Whether it matters how soon streams get their work done, which the trace does not tell.
  bool depends_on_timing = false;
  bool benchmarks = false;                      // cudnn.benchmark chose some plan
  std::vector<RecordedStart> starts;            // by device
  std::map<size_t, RoomBounds> recorded_rooms;  // by device
  std::vector<int> caught_failures;             // the event of each kAttempt
  // The events of the requests that a program made to find out what fits, in order. It goes on
  // without any of them.
  std::vector<int> probing_requests;
};

MemoryProgram lower(const Program& program);

// The arguments of reduction_scratch() for a call of sum or mean.
struct Reduction {
  TensorUse input;
  std::vector<bool> reduced;
  int accumulator_bytes;
};
Reduction reduction_of(const Program& program, const Call& call);

}  // namespace vramcast
