// Runs the checks, and weighs and orders what they find.

#include "analyzer/findings/finding.h"

#include <algorithm>

#include "analyzer/findings/checks.h"
#include "base/input_error.h"

namespace vramcast {
namespace {

// The replay's blocks, less what the releases take from them.
Bytes fall_by_releases(const Analysis& analysis, std::span<const Release> releases) {
  const MemoryHistory& history = analysis.history;
  std::vector<const Release*> by_storage(analysis.program.allocations().size());
  for (const Release& one : releases) by_storage[index_of(one.storage)] = &one;
  const auto is_never_made = [&](std::uint32_t id) {
    const Release* release = by_storage[id];
    return id != 0 && release != nullptr && release->event == 0 && release->kept == 0;
  };
  // A sum's scratch memory goes with its operand.
  const auto goes_too = [&](const HeldBlock& block) {
    const Call& call =
        analysis.program.call(analysis.flow.calls().call_at(history.at(block.from).event));
    return call.is(Trait::kSums) &&
           std::ranges::any_of(call.begin->arguments().storages(), is_never_made);
  };
  std::vector<HeldBlock> freed;
  for (const HeldBlock& block : history.blocks()) {
    if (block.storage == StorageId::kNone && goes_too(block)) freed.push_back(block);
    const Release* release = by_storage[index_of(block.storage)];
    if (release == nullptr || block.storage == StorageId::kNone) continue;
    HeldBlock& part = freed.emplace_back(block);
    part.bytes = block.bytes.times(1 - release->kept);
    part.from = std::clamp(history.moment_of(release->event + 1), block.from, block.until);
  }
  const std::vector<Bytes> gone = history.total_of(freed, [](const HeldBlock&) { return true; });
  Bytes peak;
  for (size_t i = 0; i < gone.size(); ++i)
    peak = std::max(peak, history.levels()[i].allocated - gone[i]);
  return analysis.peak() - peak;
}

Bytes fall_by_checkpoints(const Analysis& analysis, std::span<const std::string> paths) {
  if (analysis.engine == nullptr) return {};
  Job job = analysis.job;
  std::ranges::copy(paths, std::back_inserter(job.changes.checkpoint));
  try {
    return analysis.prediction.peaks.allocated - analysis.engine->predict(job).peaks.allocated;
  } catch (const InputError&) {  // PyTorch could not checkpoint them either
    return {};
  }
}

bool is_grave(const Analysis& analysis, const Finding& finding) {
  if (finding.gravity == Gravity::kDoom) return true;
  const double share = std::max({finding.least_share, finding.is_in_library ? 0.5 : 0,
                                 finding.gravity == Gravity::kCost ? 0.1 : 0});
  return matters(analysis, finding.bytes) && finding.bytes >= analysis.peak().times(share) &&
         (finding.gravity != Gravity::kHabit ||
          finding.bytes >= std::max(analysis.peak().times(0.2), mebibytes(1024)));
}

// Without those whose memory an earlier one accounts for, and which would save little more. The
// checks go from the most particular.
void drop_repeats(const Analysis& analysis, FindingList& found) {
  std::vector<Bytes> claims(analysis.program.allocations().size());  // what each claimant saves
  FindingList kept;
  for (Finding& one : found) {
    Bytes all;
    Bytes claimed;
    for (const Release& release : one.releases) {
      const Bytes bytes = analysis.history.bytes_of(release.storage);
      all += bytes;
      if (claims[index_of(release.storage)] > one.bytes.times(0.8)) claimed += bytes;
    }
    if (!one.stands_alone && claimed > all.times(0.7)) continue;
    for (const Release& release : one.releases) {
      Bytes& claim = claims[index_of(release.storage)];
      if (!one.is_hint) claim = std::max(claim, one.bytes);
    }
    kept.push_back(std::move(one));
  }
  found = std::move(kept);
}

}  // namespace

std::vector<Finding> find_curable_faults(const Analysis& analysis) {
  FindingList found;
  if (analysis.program.trace().provenance().source() != pb::Provenance::TRACED) return found;
  for (const auto check :
       {check_checkpointing, check_idle_tensors, check_passes, check_bulges, check_operators,
        check_needless_saves, check_saved_twice, check_side_passes}) {
    check(analysis, found);
  }
  for (Finding& one : found) {
    one.bytes = one.releases.empty() ? fall_by_checkpoints(analysis, one.checkpoints)
                                     : fall_by_releases(analysis, one.releases);
    one.is_hint |= !is_grave(analysis, one);
  }
  std::ranges::stable_sort(found, {}, &Finding::gravity);
  drop_repeats(analysis, found);
  return found;
}

Findings find_faults(const Analysis& analysis) {
  Findings found = {find_curable_faults(analysis)};
  std::erase_if(found.list, [&](const Finding& one) {
    return one.gravity != Gravity::kDoom && !matters(analysis, one.bytes);
  });
  if (analysis.program.trace().provenance().source() == pb::Provenance::TRACED) {
    std::ranges::copy(find_starved_library(analysis), std::back_inserter(found.list));
    check_strays(analysis, found.list);
    check_data_shapes(analysis, found);
  }
  check_allocator(analysis, found.list);
  std::ranges::stable_sort(found.list, std::greater(), [&](const Finding& one) {
    const bool is_large = one.gravity <= Gravity::kMistake && one.is_curable() &&
                          one.bytes >= analysis.peak().times(0.25);
    return std::tuple(!one.is_hint, is_large, !is_large && one.gravity == Gravity::kDoom,
                      one.is_hint || one.gravity != Gravity::kCost, one.bytes);
  });
  return found;
}

}  // namespace vramcast
