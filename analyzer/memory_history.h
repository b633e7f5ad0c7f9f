#pragma once

// Every block that one device's allocator handed out in a replay. A *moment* counts what the
// allocator did, so that workspaces which come and go within one event have moments of their own.

#include <vector>

#include "simulator/playback.h"

namespace vramcast {

using MomentId = std::int32_t;

struct HeldBlock {
  StorageId storage = StorageId::kNone;  // none for a workspace that the replay sized
  Bytes bytes;                           // as the allocator counts it
  std::int64_t address = 0;
  bool is_private = false;  // in the pool of a CUDA graph or a MemPool
  MomentId from = 0, until = 0;

  [[nodiscard]] bool is_alive_at(MomentId moment) const { return from <= moment && moment < until; }
};

// Just after a moment.
struct Level {
  int event = 0;
  Bytes allocated, reserved;
  Bytes private_allocated, private_reserved;
};

struct HeldSegment {
  std::int64_t address = 0;
  Bytes bytes;
  bool is_private = false;
};

class MemoryHistory {
 public:
  // Of the fullest device.
  MemoryHistory(const Program& program, const Playback& playback);

  [[nodiscard]] const std::vector<HeldBlock>& blocks() const { return blocks_; }
  [[nodiscard]] const std::vector<Level>& levels() const { return levels_; }  // never empty
  [[nodiscard]] const Level& at(MomentId moment) const { return levels_[moment]; }

  // The first with the most allocated, and with the most reserved.
  [[nodiscard]] MomentId peak() const { return peak_; }
  [[nodiscard]] MomentId reserved_peak() const { return reserved_peak_; }

  // The first at or after an event; one past the last if there is none.
  [[nodiscard]] MomentId moment_of(int event) const;

  // 0 for a storage on another device.
  [[nodiscard]] Bytes bytes_of(StorageId storage) const { return storages_[index_of(storage)]; }

  // By address.
  [[nodiscard]] std::vector<HeldSegment> segments_at(MomentId moment) const;

  // By moment: the total of the blocks that pass a test.
  template <typename Test>
  [[nodiscard]] std::vector<Bytes> total_of(Test test) const {
    return total_of(blocks_, test);
  }

  template <typename Test>
  [[nodiscard]] std::vector<Bytes> total_of(std::span<const HeldBlock> blocks, Test test) const {
    std::vector<Bytes> totals(levels_.size() + 1);
    for (const HeldBlock& block : blocks) {
      if (!test(block)) continue;
      totals[block.from] += block.bytes;
      totals[block.until] -= block.bytes;
    }
    totals.pop_back();
    for (size_t i = 1; i < totals.size(); ++i) totals[i] += totals[i - 1];
    return totals;
  }

 private:
  std::vector<HeldBlock> blocks_;
  std::vector<Level> levels_{1};
  std::vector<Bytes> storages_;
  std::vector<std::pair<MomentId, HeldSegment>> segment_changes_;  // negative when given back
  MomentId peak_ = 0, reserved_peak_ = 0;
};

}  // namespace vramcast
