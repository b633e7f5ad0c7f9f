#pragma once

// A model of PyTorch's CUDA caching allocator with its default settings.
//
// Segments get rising addresses, so ties between free blocks of one size go to the oldest segment.
// That is PyTorch's rule in the pinned version; older ones go by real addresses, which on the
// virtual device rise in the same way. A block is reusable as soon as it is freed.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/bytes.h"

namespace vramcast {

enum class StreamId : std::uint32_t { kDefault = 0 };
enum class PoolId : std::uint32_t { kDefault = 0 };
enum class BlockId : std::uint32_t { kNone = 0 };

// A block is reused only within its stream and pool.
struct Arena {
  StreamId stream = StreamId::kDefault;
  PoolId pool = PoolId::kDefault;
  auto operator<=>(const Arena&) const = default;
};

class CachingAllocator {
 public:
  // `room` is what the device can give, to the allocator and to anyone else in the process.
  explicit CachingAllocator(Bytes room) : room_(room) {}

  // Nothing if it fails even after flushing the cache.
  std::optional<BlockId> allocate(Bytes requested, Arena arena);
  void free(BlockId id);

  // Gives back every segment that is wholly free, except those of private pools still in use.
  void empty_cache();

  // Memory taken from the device, or given back, behind the allocator's back. False if it is not
  // there to take.
  bool change_external(Bytes change);

  // torch.cuda.set_per_process_memory_fraction(), in bytes.
  void limit_reserved(Bytes limit) { limit_ = limit; }
  // Where the driver put each new segment, in order. Equal blocks are told apart by address, and a
  // real driver's do not rise. `addresses` must outlive the allocator.
  void place_segments_at(std::span<const std::int64_t> addresses) { given_addresses_ = addresses; }
  // While a graph is being captured, the cache cannot be flushed.
  void change_captures(int change) { captures_ += change; }
  void change_pool_users(PoolId pool, int change) { pool_users_[pool] += change; }

  [[nodiscard]] Bytes allocated() const { return allocated_; }
  [[nodiscard]] Bytes reserved() const { return reserved_; }
  [[nodiscard]] Bytes external() const { return external_; }
  [[nodiscard]] Bytes device_free() const { return room_ - reserved_ - external_; }
  [[nodiscard]] Bytes largest_cached_block() const;
  [[nodiscard]] std::int64_t flushes() const { return flushes_; }
  [[nodiscard]] std::int64_t address(BlockId id) const { return blocks_[index(id)].address; }

  // What the allocator asks the device for when no cached block serves a request.
  static Bytes segment_size(Bytes requested);

 private:
  struct FreeEntry {
    Bytes size;
    std::int64_t address;
    BlockId id;
    auto operator<=>(const FreeEntry&) const = default;
  };
  using FreeList = std::set<FreeEntry>;

  struct Block {
    std::int64_t address = 0;
    Bytes size;
    BlockId previous = BlockId::kNone;
    BlockId next = BlockId::kNone;
    FreeList* list = nullptr;
    bool in_use = false;
  };

  static size_t index(BlockId id) { return static_cast<size_t>(id); }
  Block& block(BlockId id) { return blocks_[index(id)]; }
  BlockId add_block(const Block& block);
  std::optional<BlockId> add_segment(Bytes size, FreeList& list);
  void split(BlockId id, Bytes size);
  void absorb_if_free(BlockId id, BlockId neighbour);

  Bytes room_;
  std::optional<Bytes> limit_;
  Bytes allocated_, reserved_, external_;
  std::int64_t flushes_ = 0;
  int captures_ = 0;
  std::map<PoolId, int> pool_users_;

  std::map<std::pair<Arena, bool>, FreeList> free_lists_;  // by arena, and whether small
  std::vector<Block> blocks_{1};
  std::vector<BlockId> spare_ids_;
  std::span<const std::int64_t> given_addresses_;
  std::int64_t next_address_ = 0;
};

}  // namespace vramcast
