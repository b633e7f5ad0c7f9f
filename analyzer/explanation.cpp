#include "analyzer/explanation.h"

#include <algorithm>

namespace vramcast {
namespace {

Overheads overheads_of(const Analysis& analysis) {
  const DevicePeaks& peaks = analysis.playback.peaks;
  const MemoryHistory& history = analysis.history;
  const Bytes unused = peaks.reserved - analysis.peak();
  const Bytes in_pools = history.at(history.reserved_peak()).private_reserved -
                         history.at(history.peak()).private_allocated;
  const Bytes pools = std::max(std::min(in_pools, unused), Bytes());
  return {pools, unused - pools, peaks.taken - peaks.reserved, analysis.scenario.context()};
}

Breakdown divided(Breakdown whole, std::int64_t count) {
  const auto divide = [&](Bytes& bytes) { bytes = Bytes(bytes.count() / count); };
  divide(whole.total);
  std::ranges::for_each(whole.categories, divide);
  for (auto* shares : {&whole.modules, &whole.operators, &whole.lines}) {
    for (Share& share : *shares) divide(share.bytes);
  }
  return whole;
}

std::optional<BatchCost> batch_cost_of(const Analysis& analysis) {
  if (!analysis.simulator.can_change_batch()) return std::nullopt;
  const BatchAnalysis& growth = analysis.simulator.batch_analysis();
  const MemoryHistory& history = analysis.history;
  // A convolution's workspace follows the batch loosely, and gives way when memory is short.
  const auto grows = [&](const HeldBlock& block) {
    return block.storage != StorageId::kNone && growth.degree(block.storage) > 0;
  };
  const auto stays = [&](const HeldBlock& block) {
    return block.storage != StorageId::kNone && growth.degree(block.storage) == 0;
  };
  const std::vector<Bytes> growing = history.total_of(grows);
  const std::vector<Bytes> fixed = history.total_of(stays);
  MomentId most = 0;
  for (MomentId i = 0; i < std::ssize(growing); ++i) {
    if (std::pair(growing[i], fixed[i]) > std::pair(growing[most], fixed[most])) most = i;
  }
  std::vector<HeldBlock> blocks = blocks_at(history, most);
  std::erase_if(blocks, std::not_fn(grows));
  return BatchCost{fixed[most],
                   divided(break_down(analysis, blocks, history.at(most).event),
                           analysis.simulator.part_of(analysis.scenario.batch)),
                   std::ranges::max(fixed)};
}

std::string autocast_of(const CallTree& tree) {
  const auto found = std::ranges::find_if(
      tree.calls(), [](const Call& call) { return call.begin->autocast_type() != 0; });
  return found == tree.calls().end() ? ""
                                     : entry(tree.trace().strings(), found->begin->autocast_type());
}

}  // namespace

Explanation explain_peak(const Analysis& analysis) {
  constexpr size_t kLargestListed = 10;
  const int event = analysis.peak_event();
  std::vector<HeldBlock> blocks = blocks_at(analysis.history, analysis.history.peak());
  Explanation explanation = {.site = analysis.tree.describe(event),
                             .peak = break_down(analysis, blocks, event),
                             .overheads = overheads_of(analysis),
                             .batch_cost = batch_cost_of(analysis),
                             .autocast = autocast_of(analysis.tree)};
  std::ranges::stable_sort(blocks, std::greater(), &HeldBlock::bytes);
  for (const HeldBlock& block : std::span(blocks).first(std::min(blocks.size(), kLargestListed))) {
    explanation.tensors.push_back(
        {label_of(analysis, block, event), holder_of(analysis, block, event)});
  }
  return explanation;
}

}  // namespace vramcast
