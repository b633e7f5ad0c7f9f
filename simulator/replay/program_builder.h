#pragma once

#include <map>

#include "simulator/replay/memory_program.h"

namespace vramcast {

inline Target target_of(const pb::Allocate& request) {
  return {{StreamId{request.stream()}, PoolId{request.pool()}},
          static_cast<size_t>(request.device())};
}

inline Target target_of(const Program& program, std::uint32_t storage) {
  return target_of(program.trace().events(program.allocations()[storage].event).allocate());
}

// Adds instructions to a program, and their targets to its table.
class ProgramBuilder {
 public:
  explicit ProgramBuilder(MemoryProgram& lowered) : lowered_(lowered) {}

  // Throws InputError past the limits on targets, each of which costs every replay some memory and
  // every flush some time.
  void add(Instruction::Kind kind, int event, std::int64_t operand = 0, Target target = {});

 private:
  MemoryProgram& lowered_;
  std::map<Target, std::uint32_t> targets_ = {{{}, 0}};
  std::int64_t flushed_arenas_ = 0;
};

}  // namespace vramcast
