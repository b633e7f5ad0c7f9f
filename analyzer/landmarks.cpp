#include "analyzer/landmarks.h"

#include <algorithm>

namespace vramcast {

std::vector<PhaseRun> phase_runs(const Program& program, const MemoryHistory& history) {
  std::vector<PhaseRun> runs;
  for (MomentId moment = 0; moment < std::ssize(history.levels()); ++moment) {
    const Place& place = program.place(history.at(moment).event);
    if (runs.empty() || runs.back().step != place.step || runs.back().phase != place.phase) {
      runs.push_back({moment, place.step, place.phase});
    }
  }
  if (runs.size() == 1 && runs.front().phase == pb::SETUP) runs.clear();
  return runs;
}

std::optional<MomentId> failure_moment(const Prediction& prediction, const MemoryHistory& history) {
  if (!prediction.oom) return std::nullopt;
  const int event = prediction.oom->request.event;
  const auto levels = history.levels().begin();
  const auto fullest =
      std::ranges::max_element(levels + history.moment_of(event),
                               levels + history.moment_of(event + 1), {}, &Level::allocated);
  return std::min(fullest, history.levels().end() - 1) - levels;
}

MomentId first_recorded_moment(const Program& program, const MemoryHistory& history) {
  MomentId first = 0;
  for (const HeldBlock& block : history.blocks()) {
    const pb::Event& event = program.trace().events(program.allocation(block.storage).event);
    if (block.storage == StorageId::kNone || event.allocate().age() == pb::Allocate::NEW) break;
    first = block.from + 1;
  }
  return first;
}

}  // namespace vramcast
