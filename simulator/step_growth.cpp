#include "simulator/step_growth.h"

#include <algorithm>
#include <array>

namespace vramcast {

Bytes growth_per_step(const Program& program, std::span<const Bytes> sizes) {
  constexpr std::uint32_t kStepsCompared = 3;
  const std::vector<int>& ends = program.step_ends();
  if (ends.size() < kStepsCompared) return {};

  struct Alive {
    Bytes bytes;
    std::int64_t count = 0;
  };
  std::array<Alive, kStepsCompared> alive;
  for (size_t storage = 1; storage < sizes.size(); ++storage) {
    const Allocation& allocation = program.allocations()[storage];
    for (size_t i = 0; i < kStepsCompared; ++i) {
      const int end = ends[ends.size() - kStepsCompared + i];
      if (allocation.event > end || allocation.free_event < end) continue;
      alive.at(i).bytes = std::min(alive.at(i).bytes + sizes[storage], kLargestSize);
      ++alive.at(i).count;
    }
  }
  const auto& [first, second, third] = alive;
  // Steps that were left out of the trace lie between some of these.
  const auto each_step = [&](Bytes rise, size_t from_last) {
    const auto step = [&](size_t back) { return program.place(ends[ends.size() - 1 - back]).step; };
    return Bytes(rise.count() / std::max(step(from_last) - step(from_last + 1), 1U));
  };
  const Bytes earlier = each_step(second.bytes - first.bytes, 1);
  const Bytes later = each_step(third.bytes - second.bytes, 0);
  const bool steady = third.count > second.count || earlier == later;
  return steady && earlier > Bytes() && later > Bytes() ? later : Bytes();
}

}  // namespace vramcast
