#include "proto/ranks.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace vramcast {

std::vector<const pb::Trace*> kinds_of_rank(const pb::Trace& trace) {
  std::vector<const pb::Trace*> kinds = {&trace};
  for (const pb::Trace& other : trace.other_ranks()) kinds.push_back(&other);
  return kinds;
}

std::vector<pb::Trace*> kinds_of_rank(pb::Trace& trace) {
  std::vector<pb::Trace*> kinds = {&trace};
  for (pb::Trace& other : *trace.mutable_other_ranks()) kinds.push_back(&other);
  return kinds;
}

const pb::Trace& kind_with(const pb::Trace& trace, std::int32_t rank) {
  for (const pb::Trace& other : trace.other_ranks()) {
    if (std::ranges::count(other.ranks().members(), rank) > 0) return other;
  }
  return trace;
}

std::string ranks_text(std::span<const std::int32_t> ranks) {
  constexpr size_t kMostStretches = 4;
  std::vector<std::string> stretches;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    if (stretches.size() == kMostStretches) {
      stretches.push_back(fmt::format("... ({} in all)", ranks.size()));
      break;
    }
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    stretches.push_back(first == last ? std::to_string(ranks[first])
                                      : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + joined(stretches, ", ");
}

}  // namespace vramcast
