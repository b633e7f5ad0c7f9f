#pragma once

// One step, boiled down to what the host does and what it gives the GPUs to do.

#include <vector>

#include "program/step_window.h"

namespace vramcast {

// The kernels that do one piece of work. On a GPU a library's call can be several, and so can an
// operator.
struct Task {
  enum class Kind { kKernel, kHostCopy, kPeerCopy, kCollective };

  Kind kind = Kind::kKernel;
  CallId call = CallId::kNone;
  std::string_view kernel;        // the first one's name
  std::uint32_t convolution = 0;  // in the trace
  std::int64_t kernels = 0;
  std::optional<double> measured;     // seconds, of them all
  const pb::Kernel* first = nullptr;  // null for a what-if's
};

struct Command {
  enum class Kind : std::uint8_t {
    kOperators,  // the host dispatches `count` of them
    kLaunch,     // a task, in a stream
    kGraph,      // `count` launches follow, for which the host pays once
    kWait,       // `waiting`, or else the host, for a stream or for all; `count` is later_events

    // A what-if's collectives have no streams or events, and are ordered by these.
    kReduce,  // a task, once the GPU has done what it was given so far
    kGather,  // a task, once the GPU has taken up the last one's result
    kJoin,    // the GPU goes on when the collectives so far have ended
  };

  Kind kind;
  std::uint32_t count = 0;
  size_t task = 0;
  std::int32_t device = 0;
  std::optional<std::uint32_t> stream, waiting;
  std::int64_t ordinal = 0;  // how many events came before, of those that later_events counts
};

struct StepProgram {
  StepWindow window;
  std::vector<Task> tasks;
  std::vector<Command> commands;
  std::vector<size_t> input_copies;  // tasks that are the data loader's, and so in no command
  std::int64_t ordinals = 0;
  std::vector<size_t> backward_passes;  // the command at which each begins
};

StepProgram step_program(const Program& program, const StepWindow& window);

// The commands, with the last of the step's batches taken twice. Empty if the step has only one.
std::vector<Command> with_another_batch(const StepProgram& lowered);

}  // namespace vramcast
