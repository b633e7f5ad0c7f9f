#include "simulator/allocator/caching_allocator.h"

#include <algorithm>

namespace vramcast {
namespace {

// The constants of c10/core/AllocatorConfig.h.
constexpr Bytes kSmallestBlock{512};
constexpr Bytes kLargestSmallRequest = mebibytes(1);
constexpr Bytes kSmallSegment = mebibytes(2);
constexpr Bytes kSharedLargeSegment = mebibytes(20);
constexpr Bytes kSmallestOwnSegment = mebibytes(10);
constexpr Bytes kSegmentRounding = mebibytes(2);

}  // namespace

Bytes CachingAllocator::segment_size(Bytes requested) {
  const Bytes size = requested.rounded_up(kSmallestBlock);
  if (size <= kLargestSmallRequest) return kSmallSegment;
  return size < kSmallestOwnSegment ? kSharedLargeSegment : size.rounded_up(kSegmentRounding);
}

std::optional<BlockId> CachingAllocator::allocate(Bytes requested, Arena arena) {
  const Bytes size = requested.rounded_up(kSmallestBlock);
  const bool is_small = size <= kLargestSmallRequest;
  FreeList& list = free_lists_[{arena, is_small}];

  std::optional<BlockId> id;
  if (const auto best = list.lower_bound({size, 0, BlockId::kNone}); best != list.end()) {
    id = best->id;
    list.erase(best);
  } else {
    id = add_segment(segment_size(size), list);
    if (!id && captures_ == 0) {
      ++flushes_;
      empty_cache();
      id = add_segment(segment_size(size), list);
    }
    if (!id) return std::nullopt;
  }

  // A large block keeps a remainder that only the small pool could have used.
  const Bytes remainder = block(*id).size - size;
  if (is_small ? remainder >= kSmallestBlock : remainder > kLargestSmallRequest) split(*id, size);
  block(*id).in_use = true;
  allocated_ += block(*id).size;
  return id;
}

void CachingAllocator::free(BlockId id) {
  Block& freed = block(id);
  allocated_ -= freed.size;
  freed.in_use = false;
  absorb_if_free(id, freed.previous);
  absorb_if_free(id, freed.next);
  freed.list->insert({freed.size, freed.address, id});
}

void CachingAllocator::empty_cache() {
  for (auto& [key, list] : free_lists_) {
    const PoolId pool = key.first.pool;
    if (pool != PoolId::kDefault && pool_users_[pool] > 0) continue;
    std::erase_if(list, [&](const FreeEntry& entry) {
      const Block& cached = block(entry.id);
      if (cached.previous != BlockId::kNone || cached.next != BlockId::kNone) return false;
      reserved_ -= entry.size;
      spare_ids_.push_back(entry.id);
      return true;
    });
  }
}

bool CachingAllocator::change_external(Bytes change) {
  if (change > device_free()) return false;
  external_ += change;
  return true;
}

Bytes CachingAllocator::largest_cached_block() const {
  Bytes largest;
  for (const auto& [key, list] : free_lists_) {
    if (!list.empty()) largest = std::max(largest, list.rbegin()->size);
  }
  return largest;
}

BlockId CachingAllocator::add_block(const Block& block) {
  if (spare_ids_.empty()) {
    blocks_.push_back(block);
    return static_cast<BlockId>(blocks_.size() - 1);
  }
  const BlockId id = spare_ids_.back();
  spare_ids_.pop_back();
  blocks_[index(id)] = block;
  return id;
}

std::optional<BlockId> CachingAllocator::add_segment(Bytes size, FreeList& list) {
  if (size > device_free() || (limit_ && reserved_ + size > *limit_)) return std::nullopt;
  reserved_ += size;
  std::int64_t address = next_address_;
  if (!given_addresses_.empty()) {
    address = given_addresses_.front();
    given_addresses_ = given_addresses_.subspan(1);
  }
  next_address_ += size.count();
  return add_block({.address = address, .size = size, .list = &list});
}

void CachingAllocator::split(BlockId id, Bytes size) {
  const Block whole = block(id);
  const Block rest = {whole.address + size.count(), whole.size - size, id, whole.next, whole.list};
  const BlockId rest_id = add_block(rest);
  if (whole.next != BlockId::kNone) block(whole.next).previous = rest_id;
  block(id).size = size;
  block(id).next = rest_id;
  whole.list->insert({rest.size, rest.address, rest_id});
}

void CachingAllocator::absorb_if_free(BlockId id, BlockId neighbour) {
  if (neighbour == BlockId::kNone || block(neighbour).in_use) return;
  Block& kept = block(id);
  const Block& absorbed = block(neighbour);
  kept.list->erase({absorbed.size, absorbed.address, neighbour});
  kept.size += absorbed.size;
  if (kept.previous == neighbour) {
    kept.address = absorbed.address;
    kept.previous = absorbed.previous;
    if (kept.previous != BlockId::kNone) block(kept.previous).next = id;
  } else {
    kept.next = absorbed.next;
    if (kept.next != BlockId::kNone) block(kept.next).previous = id;
  }
  spare_ids_.push_back(neighbour);
}

}  // namespace vramcast
