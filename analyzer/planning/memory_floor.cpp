#include "analyzer/planning/memory_floor.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/difference.h"
#include "base/text.h"

namespace vramcast {

MemoryFloor memory_floor(const Analysis& analysis) {
  const MemoryHistory& history = analysis.history;
  std::vector<HeldBlock> needed;
  for (const HeldBlock& block : history.blocks()) {
    const StorageFacts& tensor = analysis.flow[block.storage];
    if (block.storage == StorageId::kNone) continue;
    HeldBlock& early = needed.emplace_back(block);
    if (!tensor.is_unpacked || tensor.is_weight() || tensor.let_go >= tensor.saved_until) continue;
    const CallId reader = analysis.flow.calls().at(tensor.saved_until).task;
    const MomentId away = std::max(history.moment_of(tensor.let_go), block.from);
    const MomentId back = history.moment_of(analysis.flow.calls().of(reader).begin_event);
    if (away >= back) continue;
    early.until = away;
    needed.emplace_back(block).from = back;
  }
  const std::vector<Bytes> levels =
      history.total_of(needed, [](const HeldBlock& /*any*/) { return true; });
  const MomentId worst = std::ranges::max_element(levels) - levels.begin();
  std::erase_if(needed, [&](const HeldBlock& block) { return !block.is_alive_at(worst); });
  const int event = history.at(worst).event;
  return {analysis.program.describe(event), break_down(analysis, needed, event)};
}

std::string floor_text(const MemoryFloor& floor) {
  constexpr size_t kMostBlamed = 4;
  std::vector<Share> shares = category_shares(floor.blame);
  for (size_t i = 0; i < kCategories; ++i) shares[i].name = kCategoryNames[i].label;
  std::ranges::stable_sort(shares, std::greater(), &Share::bytes);
  std::vector<std::string> parts;
  for (const Share& one : std::span(shares).first(kMostBlamed)) {
    if (one.bytes > floor.blame.total.times(0.02))
      parts.push_back(fmt::format("{} {}", one.name, to_string(one.bytes)));
  }
  const Site& site = floor.site;
  return fmt::format("No plan can get below {} allocated: {}, in the {} phase{}{}.",
                     to_string(floor.blame.total), joined(parts, ", "), site.phase,
                     site.module.empty() ? "" : " of " + site.module,
                     site.source.empty() ? "" : " at " + site.source);
}

}  // namespace vramcast
