#include "simulator/replay/replay.h"

#include <algorithm>

namespace vramcast {
namespace {

using Kind = Instruction::Kind;

class Replay {
 public:
  Replay(const pb::Trace& trace, const MemoryProgram& program, const RequestSizes& sizes, Room room)
      : trace_(trace),
        program_(program),
        sizes_(sizes),
        room_(room),
        allocators_(program.devices, CachingAllocator(room.available)),
        peaks_(program.devices),
        blocks_(sizes.storages.size()),
        rungs_(sizes.ladders.size()) {}

  ReplayResult run() {
    for (size_t device = 0; device < sizes_.segment_addresses.size(); ++device) {
      allocators_[device].place_segments_at(sizes_.segment_addresses[device]);
    }
    for (const Instruction& instruction : program_.instructions) {
      current_ = &instruction;
      if (execute(instruction)) continue;
      result_.failure = {instruction.event,
                         instruction.target.device,
                         last_asked_,
                         allocator().allocated(),
                         allocator().reserved(),
                         std::max(allocator().device_free(), Bytes())};
      break;
    }
    for (size_t device = 0; device < peaks_.size(); ++device) {
      result_.flushes += allocators_[device].flushes();
      peaks_[device].device = device;
      if (peaks_[device].taken > Bytes()) result_.devices.push_back(peaks_[device]);
    }
    result_.fullest = *std::ranges::max_element(peaks_, {}, &DevicePeaks::taken);
    return result_;
  }

 private:
  bool execute(const Instruction& instruction) {
    const auto index = static_cast<size_t>(instruction.operand);
    switch (instruction.kind) {
      case Kind::kAllocate:
        blocks_[index] = allocate(sizes_.storages[index], instruction.target.arena);
        return blocks_[index] != BlockId::kNone;
      case Kind::kFree:
        allocator().free(blocks_[index]);
        break;
      case Kind::kConvolution:
        return convolve(sizes_.ladder_of[index], instruction.target.arena);
      case Kind::kBenchmark:
        benchmark(sizes_.storages[index], instruction.target.arena);
        break;
      case Kind::kReduction:
        return borrow_together(sizes_.reductions[index], instruction.target.arena);
      case Kind::kAttempt:
        borrow(Bytes(instruction.operand), instruction.target.arena);
        break;
      case Kind::kLastRequest:
        return borrow(Bytes(instruction.operand), instruction.target.arena);
      case Kind::kExternal:
        last_asked_ = Bytes(instruction.operand);
        if (!allocator().change_external(last_asked_)) return false;
        note_peaks();
        break;
      default:
        for (CachingAllocator& each : allocators_) configure(each, instruction);
    }
    return true;
  }

  void configure(CachingAllocator& each, const Instruction& instruction) const {
    if (instruction.kind == Kind::kEmptyCache) {
      each.empty_cache();
    } else if (instruction.kind == Kind::kFraction) {
      const double fraction = trace_.events(instruction.event).memory_fraction();
      if (room_.capacity) each.limit_reserved(room_.capacity->times(fraction));
    } else if (instruction.kind == Kind::kCaptures) {
      each.change_captures(static_cast<int>(instruction.operand));
    } else {
      each.change_pool_users(static_cast<PoolId>(instruction.operand),
                             instruction.kind == Kind::kRetainPool ? 1 : -1);
    }
  }

  CachingAllocator& allocator() { return allocators_[current_->target.device]; }

  BlockId allocate(Bytes bytes, Arena arena) {
    // PyTorch's message gives the size of the segment, not of the tensor.
    last_asked_ = CachingAllocator::segment_size(bytes);
    const std::optional<BlockId> block = allocator().allocate(bytes, arena);
    note_peaks();
    return block.value_or(BlockId::kNone);
  }

  void note_peaks() {
    DevicePeaks& peaks = peaks_[current_->target.device];
    const CachingAllocator& own = allocator();
    if (own.allocated() > peaks.allocated) peaks.allocated_event = current_->event;
    peaks.allocated = std::max(peaks.allocated, own.allocated());
    peaks.reserved = std::max(peaks.reserved, own.reserved());
    peaks.taken = std::max(peaks.taken, own.reserved() + own.external());
    peaks.external = std::max(peaks.external, own.external());
  }

  bool borrow_together(std::span<const Bytes> buffers, Arena arena) {
    if (buffers.empty()) return true;
    const BlockId block = allocate(buffers.front(), arena);
    if (block == BlockId::kNone || !borrow_together(buffers.subspan(1), arena)) return false;
    allocator().free(block);
    return true;
  }

  bool borrow(Bytes bytes, Arena arena) {
    return bytes == Bytes() || borrow_together({&bytes, 1}, arena);
  }

  // PyTorch tries the plan that last worked. If its workspace cannot be had, it swallows the error
  // and goes through all the plans again, keeping the first that works.
  bool convolve(size_t ladder, Arena arena) {
    const std::vector<Bytes>& workspaces = sizes_.ladders[ladder];
    size_t& rung = rungs_[ladder];
    if (borrow(workspaces[rung], arena)) return true;
    for (rung = 0; rung < workspaces.size(); ++rung) {
      if (borrow(workspaces[rung], arena)) {
        ++result_.smaller_workspaces;
        return true;
      }
    }
    return false;
  }

  // No more than looks within reach, halved until it is.
  void benchmark(Bytes wanted, Arena arena) {
    wanted =
        std::min(wanted, std::max(allocator().device_free(), allocator().largest_cached_block()));
    while (!borrow(wanted, arena)) wanted = Bytes(wanted.count() / 2);
  }

  const pb::Trace& trace_;
  const MemoryProgram& program_;
  const RequestSizes& sizes_;
  Room room_;
  std::vector<CachingAllocator> allocators_;  // by device
  std::vector<DevicePeaks> peaks_;
  const Instruction* current_ = nullptr;
  std::vector<BlockId> blocks_;  // by storage
  std::vector<size_t> rungs_;    // by ladder
  Bytes last_asked_;
  ReplayResult result_;
};

}  // namespace

ReplayResult replay(const pb::Trace& trace, const MemoryProgram& program, const RequestSizes& sizes,
                    Room room) {
  return Replay(trace, program, sizes, room).run();
}

}  // namespace vramcast
