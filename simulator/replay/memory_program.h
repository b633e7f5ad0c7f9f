#pragma once

// A trace boiled down to what the allocator is asked. Requests whose size the card or the batch
// decides by some rule of their own are lifted out as such, so that they can be sized again.

#include <cstdint>
#include <set>
#include <vector>

#include "simulator/allocator/caching_allocator.h"
#include "simulator/call_tree.h"

namespace vramcast {

struct Target {
  Arena arena;
  size_t device = 0;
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
    kEmptyCache,
    kFraction,  // the event holds it
    kCaptures,  // +1 or -1
    kRetainPool,
    kReleasePool,
  };
  Kind kind;
  Target target;
  int event;
  std::int64_t operand = 0;
};

struct ConvolutionUse {
  std::uint32_t convolution;  // in the trace
  CallId call;
  Bytes taken;
  std::uint32_t thread;  // each has its own cache of plans
};

struct MemoryProgram {
  std::vector<Instruction> instructions;
  std::vector<ConvolutionUse> convolutions;
  std::vector<CallId> reductions;
  std::set<StorageId> cublas_workspaces;  // and cuBLASLt's
  size_t devices = 1;                     // one more than the highest that is named
};

MemoryProgram lower(const CallTree& tree);

// The arguments of reduction_scratch() for a call of sum or mean.
struct Reduction {
  TensorUse input;
  std::vector<bool> reduced;
  int accumulator_bytes;
};
Reduction reduction_of(const CallTree& tree, const Call& call);

}  // namespace vramcast
