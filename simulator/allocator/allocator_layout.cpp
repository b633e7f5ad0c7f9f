// The allocator's state as a list of segments: given at the start, or asked for.

#include <algorithm>

#include "simulator/allocator/caching_allocator.h"

namespace vramcast {

using State = Block::State;

std::vector<SegmentLayout> CachingAllocator::layout() const {
  std::vector<SegmentLayout> segments;
  for (const Block& first : blocks_.all()) {
    if (first.cache == nullptr || first.state == State::kUnmapped) continue;
    if (first.previous != nullptr && first.previous->state != State::kUnmapped) continue;
    SegmentLayout& segment = segments.emplace_back(SegmentLayout{first.address,
                                                                 {},
                                                                 first.cache->arena,
                                                                 first.cache->is_small,
                                                                 first.reservation != nullptr});
    for (const Block* block = &first; block != nullptr && block->state != State::kUnmapped;
         block = block->next) {
      segment.size += block->size;
      segment.blocks.push_back({block->address, block->size, block->state});
    }
  }
  std::ranges::sort(segments, {}, &SegmentLayout::address);
  return segments;
}

Bytes CachingAllocator::largest_cached_block() const {
  Bytes largest;
  for (const Block& block : blocks_.all()) {
    if (block.cache != nullptr && block.state == State::kFree) {
      largest = std::max(largest, block.size);
    }
  }
  return largest;
}

// A snapshot does not say where a reservation begins, so the lowest stretch is taken to. `tails`
// has the unmapped end of each cache's latest one. The result is in no list.
Block& CachingAllocator::inherit_segment(const SegmentLayout& segment,
                                         std::map<Cache*, Block*>& tails) {
  Caches& both = caches(segment.arena);
  Cache& cache = segment.is_small ? both.small : both.large;
  if (!segment.is_expandable) return add_segment(cache, segment.address, segment.size);

  Block*& tail = tails[&cache];
  const Bytes page = page_size(cache);
  if (tail == nullptr || segment.address <= tail->address ||
      segment.address + segment.size.count() >= tail->end() ||
      (segment.address - tail->address) % page.count() != 0) {
    tail = &add_reservation(cache, segment.address,
                            std::max(reservation_size(page), segment.size.rounded_up(page) + page));
    cache.unmapped.erase(cache.unmapped.iterator_to(*tail));
  } else {
    tail = &blocks_.split(*tail, Bytes(segment.address - tail->address));
  }
  Block& stretch = *std::exchange(tail, &blocks_.split(*tail, segment.size));
  cache.unmapped.insert(*tail);
  stretch.state = State::kFree;
  return stretch;
}

std::vector<Block*> CachingAllocator::inherit(std::span<const SegmentLayout> segments) {
  std::vector<Block*> allocated;
  std::map<Cache*, Block*> tails;
  // A layout tells no ages. It is in the order of addresses, and the driver hands out falling ones.
  last_age_ += static_cast<std::uint32_t>(segments.size());
  std::uint32_t age = last_age_ + 1;
  for (const SegmentLayout& segment : segments) {
    if (segment.size == Bytes()) {
      Caches& both = caches(segment.arena);
      Cache& cache = segment.is_small ? both.small : both.large;
      tails[&cache] = &add_reservation(cache, segment.address, reservation_size(page_size(cache)));
      continue;
    }
    device_.inherit(segment.size);
    Block* rest = &inherit_segment(segment, tails);
    if (release_.ties_by_age && !segment.is_expandable) rest->age = --age;
    note(segment.is_expandable ? Action::kSegmentMap : Action::kSegmentAllocate, *rest);
    for (const BlockLayout& given : segment.blocks) {
      if (given.address > rest->address) {
        Block& gap =
            *std::exchange(rest, &blocks_.split(*rest, Bytes(given.address - rest->address)));
        gap.cache->free.insert(gap);
      }
      Block& block = *rest;
      rest = given.size < block.size ? &blocks_.split(block, given.size) : nullptr;
      block.state = State::kAllocated;
      allocated_ += block.size;
      note(Action::kAllocate, block);
      allocated.push_back(&block);
    }
    if (rest != nullptr) rest->cache->free.insert(*rest);
  }
  return allocated;
}

}  // namespace vramcast
