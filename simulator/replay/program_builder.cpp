#include "simulator/replay/program_builder.h"

#include "base/input_error.h"
#include "base/limits.h"

namespace vramcast {

void ProgramBuilder::add(Instruction::Kind kind, int event, std::int64_t operand, Target target) {
  const auto [known, is_new] = targets_.try_emplace(target, lowered_.targets.size());
  lowered_.instructions.push_back({kind, known->second, event, operand});
  using Kind = Instruction::Kind;
  if (kind == Kind::kAttempt) lowered_.caught_failures.push_back(event);
  if (kind == Kind::kEmptyCache || kind == Kind::kFlush || kind == Kind::kPressure) {
    flushed_arenas_ += std::ssize(lowered_.targets);
    if (flushed_arenas_ > kMostFlushedArenas) {
      throw InputError(
          "the trace is past the limit of {} on its flushes times its streams and pools",
          kMostFlushedArenas);
    }
  }
  if (!is_new) return;
  lowered_.targets.push_back(target);
  lowered_.devices = std::max(lowered_.devices, target.device + 1);
  if (std::ssize(lowered_.targets) > kMostArenas) {
    throw InputError("the trace is past the limit of {} pairs of a stream and a pool", kMostArenas);
  }
}

}  // namespace vramcast
