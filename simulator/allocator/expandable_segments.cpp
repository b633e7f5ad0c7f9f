// An expandable segment reserves addresses for more than the whole card, and maps pages into them
// as they are needed. A flush unmaps every page that is wholly free, wherever it lies.

#include <algorithm>

#include "simulator/allocator/caching_allocator.h"

namespace vramcast {
namespace {

using State = Block::State;

bool is_available(const Block* block) {
  return is_in_state(block, State::kFree) || is_in_state(block, State::kUnmapped);
}

Bytes size_with_growth(const Block& block) {
  return block.size + (is_in_state(block.next, State::kUnmapped) ? block.next->size : Bytes());
}

// The lowest place where free and unmapped blocks together hold `size`.
Block* find_stretch(Cache& cache, Bytes size) {
  for (Block& gap : cache.unmapped) {
    Block* first = is_available(gap.previous) ? gap.previous : &gap;
    Bytes total;
    for (Block* block = first; total < size && is_available(block); block = block->next) {
      total += block->size;
    }
    if (total >= size) return first;
  }
  return nullptr;
}

}  // namespace

// A block that can grow counts as the size that it could grow to, so that holes fill first.
Block* CachingAllocator::best_expandable_fit(const Cache& cache, Block* best, bool expands) {
  while (best != nullptr && best->reservation != nullptr) {
    if (expands && !is_in_state(best->next, State::kUnmapped)) break;
    Block* next = cache.free.after(*best);
    if (expands && (next == nullptr || size_with_growth(*next) >= size_with_growth(*best))) break;
    best = next;
  }
  return best;
}

Bytes CachingAllocator::page_size(const Cache& cache) const {
  return cache.is_small ? kSmallSegment : settings_.large_segment;
}

Bytes CachingAllocator::reservation_size(Bytes page) const {
  constexpr Bytes kUnknownCard{std::int64_t{1} << 44};
  const Bytes capacity = device_.capacity().value_or(kUnknownCard);
  Bytes size = capacity + Bytes(capacity.count() / 8);
  if (settings_.reserve) size = std::min(size, *settings_.reserve);
  if (settings_.reserve_fraction)
    size = std::min(size, capacity.times(*settings_.reserve_fraction));
  return size.rounded_up(page);
}

Block& CachingAllocator::add_reservation(Cache& cache, std::int64_t address, Bytes size) {
  Block& block = add_segment(cache, address, size);
  block.state = State::kUnmapped;
  block.reservation = &reservations_.emplace_back(Reservation{address, page_size(cache)});
  cache.unmapped.insert(block);
  return block;
}

// What was mapped before a failure stays mapped, and is cached.
Block* CachingAllocator::expand(Cache& cache, Bytes size) {
  Block* block = find_stretch(cache, size);
  if (block == nullptr) {
    const Bytes span = reservation_size(page_size(cache));
    const Bytes pages = size.rounded_up(page_size(cache));
    if (span < size || !device_.take(pages)) return nullptr;
    block = &add_reservation(cache, device_.place(span, /*is_reservation=*/true), span);
    finish_mapping(*block, pages);
  } else if (block->state == State::kUnmapped && !map(*block, size)) {
    return nullptr;
  }
  while (block->size < size) {
    const Bytes missing = size - block->size;
    block = block->next;
    if (!map(*block, missing)) return nullptr;
  }
  cache.free.erase(*block);
  return block;
}

bool CachingAllocator::map(Block& block, Bytes size) {
  const Bytes pages = std::min(size.rounded_up(block.reservation->page), block.size);
  if (!device_.take(pages)) return false;
  device_.place(Bytes());
  finish_mapping(block, pages);
  return true;
}

void CachingAllocator::finish_mapping(Block& block, Bytes size) {
  auto& unmapped = block.cache->unmapped;
  unmapped.erase(unmapped.iterator_to(block));
  if (size < block.size) unmapped.insert(cut_anew(blocks_.split(block, size)));
  ++counters_.device_allocations;
  note(Action::kSegmentMap, block);
  put_in_cache(block);
}

void CachingAllocator::unmap(Block& cached) {
  const auto [base, page] = *cached.reservation;
  const Bytes offset(cached.address - base);
  const Bytes before = offset.rounded_up(page) - offset;
  const Bytes pages((cached.size - before).count() / page.count() * page.count());
  if (pages <= Bytes()) return;

  Cache& cache = *cached.cache;
  cache.free.erase(cached);
  cached.idle_since = searches_;
  Block& block = before > Bytes() ? blocks_.split(cached, before) : cached;
  if (&block != &cached) cache.free.insert(cut_anew(cached));
  if (pages < block.size) cache.free.insert(cut_anew(blocks_.split(block, pages)));
  ++counters_.device_frees;
  note(Action::kSegmentUnmap, block);
  device_.give_back(pages);

  block.state = State::kUnmapped;
  blocks_.merge(block, [&](Block& gap) { cache.unmapped.erase(cache.unmapped.iterator_to(gap)); });
  if (block.is_whole_segment()) return blocks_.remove(block);
  cache.unmapped.insert(block);
}

}  // namespace vramcast
