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

// By storage. A workspace of cuBLAS has one size, whatever the batch of the call that made it.
std::vector<bool> growing_storages(const Analysis& analysis) {
  std::vector<bool> grows = {false};
  for (const StorageId storage : analysis.flow.storages()) {
    const Law* law = analysis.simulator.sizer().batch_law(storage);
    grows.push_back((law != nullptr ? degree_of(*law)
                                    : analysis.simulator.batch_analysis().degree(storage)) > 0);
  }
  for (const int event : analysis.program.events_of(pb::Event::kLibraryCall)) {
    const pb::LibraryCall& call = analysis.program.trace().events(event).library_call();
    if (call.library() != pb::LibraryCall::CUDNN) grows[call.workspace()] = false;
  }
  return grows;
}

// The first step has no optimizer state yet, so it counts only if its batch takes clearly more.
MomentId fullest_moment(const Analysis& analysis, const std::vector<Bytes>& growing,
                        const std::vector<Bytes>& fixed) {
  const auto fullest_from = [&](MomentId most) {
    for (MomentId i = most; i < std::ssize(growing); ++i) {
      if (std::pair(growing[i], fixed[i]) > std::pair(growing[most], fixed[most])) most = i;
    }
    return most;
  };
  const MomentId of_all = fullest_from(0);
  const std::vector<int>& ends = analysis.program.step_ends();
  const MomentId second_step = ends.empty() ? 0 : analysis.history.moment_of(ends.front());
  if (second_step == std::ssize(growing)) return of_all;
  const MomentId later = fullest_from(second_step);
  return growing[later] >= growing[of_all].times(0.95) ? later : of_all;
}

// The classes of the widest log-softmax, or the rows of a larger table of embeddings.
std::int64_t vocabulary_of(const Program& program) {
  std::int64_t most = 0;
  for (const Call& call : program.calls()) {
    if (call.place.phase == pb::BACKWARD) continue;
    if (!call.is(Trait::kLogSoftmax) && !call.is(Trait::kEmbeds)) continue;
    const std::vector<TensorUse> given = program.tensors(call.begin->arguments());
    if (given.empty() || given[0].tensor->sizes_size() < 2) continue;
    const auto& sizes = given[0].tensor->sizes();
    const std::int64_t width = *sizes.rbegin();
    most = std::max(most, call.is(Trait::kLogSoftmax) ? width : sizes[0] > width ? sizes[0] : 0);
  }
  return most;
}

Bytes logits_among(const Analysis& analysis, std::span<const HeldBlock> blocks) {
  const std::int64_t vocabulary = vocabulary_of(analysis.program);
  Bytes total;
  for (const HeldBlock& block : blocks) {
    const pb::Tensor* shape = analysis.flow[block.storage].shape;
    if (shape != nullptr && shape->sizes_size() > 1 && *shape->sizes().rbegin() == vocabulary) {
      total += block.bytes;
    }
  }
  return total;
}

std::optional<BatchCost> batch_cost_of(const Analysis& analysis) {
  if (!analysis.simulator.can_change_batch()) return std::nullopt;
  const MemoryHistory& history = analysis.history;
  const std::vector<bool> grows = growing_storages(analysis);
  std::vector<HeldBlock> grow;
  std::vector<HeldBlock> stay;
  for (const HeldBlock& block : history.blocks()) {
    // A convolution's workspace follows the batch loosely, and gives way when memory is short.
    if (block.storage == StorageId::kNone) continue;
    if (grows[index_of(block.storage)]) {
      // As requested, since what the allocator adds does not grow.
      grow.emplace_back(block).bytes = analysis.playback.sizes[index_of(block.storage)];
    } else {
      stay.push_back(block);
    }
  }
  const auto any = [](const HeldBlock&) { return true; };
  const std::vector<Bytes> fixed = history.total_of(stay, any);
  const MomentId most = fullest_moment(analysis, history.total_of(grow, any), fixed);
  std::erase_if(grow, [&](const HeldBlock& block) { return !block.is_alive_at(most); });
  const std::int64_t samples = analysis.simulator.part_of(analysis.scenario.batch);
  return BatchCost{fixed[most],
                   divided(break_down(analysis, grow, history.at(most).event), samples),
                   std::ranges::max(fixed), Bytes(logits_among(analysis, grow).count() / samples)};
}

std::string autocast_of(const Program& program) {
  const auto found = std::ranges::find_if(
      program.calls(), [](const Call& call) { return call.begin->autocast_type() != 0; });
  return found == program.calls().end()
             ? ""
             : entry(program.trace().strings(), found->begin->autocast_type());
}

}  // namespace

Explanation explain_peak(const Analysis& analysis) {
  constexpr size_t kLargestListed = 10;
  const int event = analysis.peak_event();
  std::vector<HeldBlock> blocks = blocks_at(analysis.history, analysis.history.peak());
  Explanation explanation = {.site = analysis.program.describe(event),
                             .peak = break_down(analysis, blocks, event),
                             .overheads = overheads_of(analysis),
                             .batch_cost = batch_cost_of(analysis),
                             .autocast = autocast_of(analysis.program)};
  std::ranges::stable_sort(blocks, std::greater(), &HeldBlock::bytes);
  for (const HeldBlock& block : std::span(blocks).first(std::min(blocks.size(), kLargestListed))) {
    explanation.tensors.push_back(
        {label_of(analysis, block, event), holder_of(analysis, block, event)});
  }
  return explanation;
}

}  // namespace vramcast
