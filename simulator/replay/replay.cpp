#include "simulator/replay/replay.h"

#include <algorithm>
#include <deque>
#include <limits>

namespace vramcast {
namespace {

using Kind = Instruction::Kind;

// The layout is a copy of every block, and the search for a margin fails many times.
Bytes in_private_pools(const MemoryProgram& lowered, const CachingAllocator& allocator) {
  const auto is_private = [](const Target& one) { return one.arena.pool != PoolId::kDefault; };
  if (std::ranges::none_of(lowered.targets, is_private)) return {};
  Bytes total;
  for (const SegmentLayout& segment : allocator.layout()) {
    if (segment.arena.pool != PoolId::kDefault) total += segment.size;
  }
  return total;
}

class Replay {
 public:
  Replay(const pb::Trace& trace, const MemoryProgram& lowered, const RequestSizes& sizes,
         const ReplayConditions& conditions)
      : trace_(trace),
        lowered_(lowered),
        sizes_(sizes),
        conditions_(conditions),
        blocks_(sizes.storages.size()),
        rungs_(sizes.ladders.size()) {
    for (size_t index = 0; index < lowered.devices; ++index)
      set_up(devices_.emplace_back(conditions, index));
    for (const Target& target : lowered.targets) {
      Device& device = devices_[target.device];
      places_.push_back({&device, &device.allocator.caches(target.arena)});
    }
  }

  ReplayResult run() {
    for (const Instruction& instruction : lowered_.instructions) {
      const Place place = places_[instruction.target];
      event_ = instruction.event;
      place.device->allocator.set_moment(event_);
      bool succeeded = execute(instruction, place);
      while (!succeeded && conditions_.stretches &&
             place.device->allocator.device().stretch_for(last_asked_)) {
        succeeded = execute(instruction, place);
      }
      if (conditions_.log != nullptr) copy_logs(Bytes());
      if (succeeded || std::ranges::binary_search(lowered_.probing_requests, event_)) continue;
      const CachingAllocator& allocator = place.device->allocator;
      result_.failure = {event_,
                         place.device->peaks.device,
                         last_asked_,
                         allocator.allocated(),
                         allocator.device().reserved(),
                         std::max(allocator.device().free(), Bytes()),
                         instruction.kind == Kind::kInherit,
                         in_private_pools(lowered_, allocator)};
      break;
    }
    for (Device& device : devices_) conclude(device);
    return result_;
  }

 private:
  struct Device {
    Device(const ReplayConditions& conditions, size_t index)
        : allocator(index < conditions.rooms.size() ? conditions.rooms[index] : conditions.room,
                    conditions.allocator.settings[0], conditions.allocator.release),
          peaks{.device = index} {}

    CachingAllocator allocator;
    DevicePeaks peaks;
    std::vector<AllocatorAction> log;
  };
  struct Place {
    Device* device;
    CachingAllocator::Caches* caches;
  };

  void set_up(Device& device) {
    if (conditions_.timing == Timing::kEarly) device.allocator.streams().complete_at_once();
    if (conditions_.log != nullptr) device.allocator.keep_log(device.log);
    if (sizes_.addresses_rise) device.allocator.device().let_addresses_rise();
    if (device.peaks.device >= sizes_.segment_addresses.size()) return;
    for (const std::int64_t address : sizes_.segment_addresses[device.peaks.device]) {
      device.allocator.device().expect_address(address);
    }
  }

  void conclude(Device& device) {
    const DeviceMemory& memory = device.allocator.device();
    device.peaks.reserved = memory.peak_reserved();
    device.peaks.taken = memory.peak_taken();
    device.peaks.external = memory.peak_external();
    result_.flushes += device.allocator.counters().flushes;
    if (const std::optional<Bytes> limit = device.allocator.limit()) {
      result_.limit = std::min(*limit, result_.limit.value_or(*limit));
    }
    if (device.peaks.taken > Bytes()) result_.devices.push_back(device.peaks);
    if (device.peaks.taken > result_.fullest.taken) result_.fullest = device.peaks;
    if (conditions_.log != nullptr) conditions_.log->layouts.push_back(device.allocator.layout());
  }

  bool execute(const Instruction& instruction, Place place) {
    const auto index = static_cast<size_t>(instruction.operand);
    if (instruction.kind == Kind::kAllocate) {
      blocks_[index] = allocate(sizes_.storages[index], place);
      if (conditions_.refuses_as_recorded) compare_address(blocks_[index]);
      return blocks_[index] != nullptr;
    }
    if (instruction.kind != Kind::kFree) return execute_rare(instruction, place);
    if (blocks_[index] != nullptr) place.device->allocator.free(*blocks_[index]);
    return true;
  }

  bool execute_rare(const Instruction& instruction, Place place) {
    const auto index = static_cast<size_t>(instruction.operand);
    CachingAllocator& allocator = place.device->allocator;
    switch (instruction.kind) {
      case Kind::kConvolution:
        return convolve(sizes_.ladder_of[index], place);
      case Kind::kBenchmark:
        benchmark(sizes_.storages[index], place);
        break;
      case Kind::kReduction:
        return borrow_together(sizes_.reductions[index], place);
      case Kind::kAttempt:
      case Kind::kLastRequest:
        return ask_again(Bytes(instruction.operand), place) || instruction.kind == Kind::kAttempt;
      case Kind::kExternal:
      case Kind::kConnect:
        last_asked_ = instruction.kind == Kind::kConnect ? sizes_.connections[index]
                                                         : Bytes(instruction.operand);
        return allocator.device().change_external(last_asked_);
      case Kind::kStreamUse:
        if (Block* block = blocks_[instruction.low()]) {
          allocator.record_stream(*block, StreamId{instruction.high()});
        }
        break;
      case Kind::kFraction:
        set_fraction(trace_.events(event_), allocator);
        break;
      case Kind::kInherit:
        return !conditions_.inherits || inherit(*place.device);
      case Kind::kStarting:
        if (!conditions_.inherits) blocks_[index] = allocate(sizes_.storages[index], place);
        return blocks_[index] != nullptr;
      case Kind::kFlush:
        allocator.empty_cache(PoolId{instruction.low()});
        break;
      case Kind::kPressure:
        if (conditions_.refuses_as_recorded) allocator.device().refuse(1);
        break;
      case Kind::kMaybeCapture:
        if (!conditions_.refuses_as_recorded)
          allocator.change_captures(instruction.operand > 0 ? 1 : -1);
        break;
      default:
        for (Device& device : devices_) tell(device.allocator, instruction);
    }
    return true;
  }

  void tell(CachingAllocator& allocator, const Instruction& instruction) const {
    allocator.set_moment(event_);
    if (instruction.kind == Kind::kEmptyCache) {
      allocator.empty_cache(PoolId{instruction.low()});
    } else if (instruction.kind == Kind::kCaptures) {
      allocator.change_captures(static_cast<int>(instruction.operand));
    } else if (instruction.kind == Kind::kPool) {
      allocator.change_pool(PoolId{instruction.low()}, static_cast<PoolCall>(instruction.high()));
    } else if (instruction.kind == Kind::kSettings) {
      allocator.configure(conditions_.allocator.settings[instruction.low()]);
    } else {
      allocator.streams().complete(StreamId{instruction.high()}, instruction.low());
    }
  }

  void set_fraction(const pb::Event& event, CachingAllocator& own) {
    if (event.has_device_fraction())
      return own.set_memory_fraction(event.device_fraction().fraction());
    for (Device& device : devices_) device.allocator.set_memory_fraction(event.memory_fraction());
  }

  Block* allocate(Bytes bytes, Place place) {
    CachingAllocator& allocator = place.device->allocator;
    Block* block = allocator.allocate(bytes, *place.caches);
    // PyTorch's message gives the size of the segment, not of the tensor.
    if (block == nullptr) last_asked_ = allocator.segment_size(bytes);
    note_peak(*place.device);
    if (conditions_.log != nullptr) copy_logs(bytes);
    return block;
  }

  void note_peak(Device& device) const {
    if (device.allocator.allocated() <= device.peaks.allocated) return;
    device.peaks.allocated = device.allocator.allocated();
    device.peaks.allocated_event = event_;
  }

  void copy_logs(Bytes requested) {
    for (Device& device : devices_) {
      for (const AllocatorAction& action : device.log) {
        conditions_.log->actions.push_back(
            {action, event_, device.peaks.device, requested, device.allocator.device().free()});
      }
      device.log.clear();
    }
  }

  void compare_address(const Block* block) {
    const pb::Allocate& recorded = trace_.events(event_).allocate();
    if (recorded.age() != pb::Allocate::NEW || recorded.address() == 0) return;
    ++result_.compared;
    if (block != nullptr && block->address == static_cast<std::int64_t>(recorded.address())) {
      ++result_.same_address;
    }
  }

  // On a card too small for the cache that it began with, that would have been flushed earlier.
  bool inherit(Device& device) {
    const RecordedStart& start = lowered_.starts[device.peaks.device];
    const std::vector<Block*> blocks = device.allocator.inherit(start.segments);
    for (size_t i = 0; i < blocks.size(); ++i) blocks_[index_of(start.storages[i])] = blocks[i];
    note_peak(device);
    if (conditions_.log != nullptr) log_start(device, start);
    if (device.allocator.fits_the_device()) return true;
    device.allocator.empty_cache();
    device.allocator.device().forget_peaks();
    ++result_.flushes;
    last_asked_ = device.allocator.device().reserved();
    return device.allocator.fits_the_device();
  }

  void log_start(Device& device, const RecordedStart& start) {
    size_t block = 0;
    for (const AllocatorAction& action : std::exchange(device.log, {})) {
      LoggedAction logged = {action, event_, device.peaks.device, {}, {}, true};
      if (action.kind == AllocatorAction::Kind::kAllocate) {
        logged.event = start.events[block];
        logged.requested = sizes_.storages[index_of(start.storages[block++])];
      }
      conditions_.log->actions.push_back(logged);
    }
  }

  bool borrow_together(std::span<const Bytes> buffers, Place place) {
    if (buffers.empty()) return true;
    Block* block = allocate(buffers.front(), place);
    if (block == nullptr || !borrow_together(buffers.subspan(1), place)) return false;
    place.device->allocator.free(*block);
    return true;
  }

  bool borrow(Bytes bytes, Place place) {
    return bytes == Bytes() || borrow_together({&bytes, 1}, place);
  }

  // For a request that failed when it was recorded.
  bool ask_again(Bytes bytes, Place place) {
    DeviceMemory& memory = place.device->allocator.device();
    if (conditions_.refuses_as_recorded) memory.refuse(std::numeric_limits<int>::max());
    const bool succeeded = borrow(bytes, place);
    memory.refuse(0);
    return succeeded;
  }

  // PyTorch tries the plan that last worked. If its workspace cannot be had, it swallows the error
  // and goes through all the plans again, keeping the first that works.
  bool convolve(size_t ladder, Place place) {
    const std::vector<Bytes>& workspaces = sizes_.ladders[ladder];
    size_t& rung = rungs_[ladder];
    if (borrow(workspaces[rung], place)) return true;
    for (rung = 0; rung < workspaces.size(); ++rung) {
      if (borrow(workspaces[rung], place)) {
        ++result_.smaller_workspaces;
        return true;
      }
    }
    rung = 0;
    return false;
  }

  // No more than looks within reach, halved until it is.
  void benchmark(Bytes wanted, Place place) {
    const CachingAllocator& allocator = place.device->allocator;
    if (wanted > allocator.device().free()) {
      wanted =
          std::min(wanted, std::max(allocator.device().free(), allocator.largest_cached_block()));
    }
    while (!borrow(wanted, place)) wanted = Bytes(wanted.count() / 2);
  }

  const pb::Trace& trace_;
  const MemoryProgram& lowered_;
  const RequestSizes& sizes_;
  ReplayConditions conditions_;
  std::deque<Device> devices_;
  std::vector<Place> places_;   // by target
  std::vector<Block*> blocks_;  // by storage
  std::vector<size_t> rungs_;   // by ladder
  int event_ = 0;
  Bytes last_asked_;
  ReplayResult result_;
};

}  // namespace

ReplayResult replay(const pb::Trace& trace, const MemoryProgram& lowered, const RequestSizes& sizes,
                    const ReplayConditions& conditions) {
  return Replay(trace, lowered, sizes, conditions).run();
}

}  // namespace vramcast
