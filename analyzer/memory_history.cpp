#include "analyzer/memory_history.h"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace vramcast {
namespace {

using ActionKind = AllocatorAction::Kind;

StorageId storage_made_at(const Program& program, int event) {
  if (!program.trace().events(event).has_allocate()) return StorageId::kNone;
  const auto all = std::span(program.allocations()).subspan(1);
  return static_cast<StorageId>(std::ranges::lower_bound(all, event, {}, &Allocation::event) -
                                all.begin() + 1);
}

// Part of an expandable segment can be given back by itself.
void cut_out(std::map<std::int64_t, HeldSegment>& segments, std::int64_t begin, std::int64_t end) {
  auto one = segments.upper_bound(begin);
  if (one != segments.begin()) --one;
  while (one != segments.end() && one->first < end) {
    const HeldSegment old = one->second;
    const std::int64_t old_end = old.address + old.bytes.count();
    if (old_end <= begin) {
      ++one;
      continue;
    }
    one = segments.erase(one);
    if (old.address < begin) {
      segments[old.address] = {old.address, Bytes(begin - old.address), old.is_private};
    }
    if (old_end > end) segments[end] = {end, Bytes(old_end - end), old.is_private};
  }
}

}  // namespace

MemoryHistory::MemoryHistory(const Program& program, const Playback& playback)
    : storages_(program.allocations().size()) {
  std::unordered_map<std::int64_t, size_t> by_address;
  for (const LoggedAction& logged : playback.log.actions) {
    const AllocatorAction& action = logged.action;
    if (logged.device != playback.peaks.device || action.kind == ActionKind::kFreeCompleted ||
        action.kind == ActionKind::kOutOfMemory) {
      continue;
    }
    const auto moment = static_cast<MomentId>(levels_.size());
    Level now = levels_.back();
    now.event = std::max(now.event, logged.event);
    const bool is_private = action.arena.pool != PoolId::kDefault;
    Bytes allocated;
    Bytes reserved;
    if (action.kind == ActionKind::kAllocate) {
      const StorageId storage = storage_made_at(program, logged.event);
      by_address[action.address] = blocks_.size();
      blocks_.push_back({storage, action.size, action.address, is_private, moment});
      if (storage != StorageId::kNone) storages_[index_of(storage)] = action.size;
      allocated = action.size;
    } else if (action.kind == ActionKind::kFreeRequested) {
      const auto found = by_address.extract(action.address);
      if (!found) continue;
      blocks_[found.mapped()].until = moment;
      allocated = -blocks_[found.mapped()].bytes;
    } else {
      const bool adds =
          action.kind == ActionKind::kSegmentAllocate || action.kind == ActionKind::kSegmentMap;
      reserved = adds ? action.size : -action.size;
      segment_changes_.push_back({moment, {action.address, reserved, is_private}});
    }
    now.allocated += allocated;
    now.reserved += reserved;
    now.private_allocated += is_private ? allocated : Bytes();
    now.private_reserved += is_private ? reserved : Bytes();
    levels_.push_back(now);
  }
  for (const auto& [address, block] : by_address) {
    blocks_[block].until = static_cast<MomentId>(levels_.size());
  }
  peak_ = std::ranges::max_element(levels_, {}, &Level::allocated) - levels_.begin();
  reserved_peak_ = std::ranges::max_element(levels_, {}, &Level::reserved) - levels_.begin();
}

MomentId MemoryHistory::moment_of(int event) const {
  return std::ranges::lower_bound(levels_, event, {}, &Level::event) - levels_.begin();
}

std::vector<HeldSegment> MemoryHistory::segments_at(MomentId moment) const {
  std::map<std::int64_t, HeldSegment> held;
  for (const auto& [when, change] : segment_changes_) {
    if (when > moment) break;
    if (change.bytes > Bytes()) {
      held[change.address] = change;
    } else {
      cut_out(held, change.address, change.address - change.bytes.count());
    }
  }
  // A block can lie across stretches that were mapped one after another.
  std::map<std::int64_t, std::int64_t> spans;
  for (const HeldBlock& block : blocks_) {
    if (block.is_alive_at(moment)) spans[block.address] = block.address + block.bytes.count();
  }
  std::vector<HeldSegment> segments;
  for (const auto& [address, segment] : held) {
    const auto after = spans.lower_bound(address);
    if (!segments.empty() && after != spans.begin() && std::prev(after)->second > address) {
      segments.back().bytes += segment.bytes;
    } else {
      segments.push_back(segment);
    }
  }
  return segments;
}

}  // namespace vramcast
