#include "tracer/device/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "tracer/device/device.h"

namespace vramcast::device {
namespace {

constexpr size_t kLargestMove = size_t{64} << 10U;

// A stretch of the address space that Linux leaves empty, between a program's data and a
// position-independent one's. The allocator can break ties by address, so allocations fall
// through it, as a real driver's mostly do. Reservations rise from its other end. Runs repeat
// exactly.
constexpr std::uintptr_t kFirstAddress = std::uintptr_t{1} << 44U;
constexpr std::uintptr_t kLastAddress = kFirstAddress * 5;

using Ranges = std::map<std::uintptr_t, Range>;

struct Memory {
  Ranges device;
  Ranges pinned;
  Ranges managed;  // also among those of the device
  std::int64_t managed_bytes = 0, most_managed_bytes = 0;
  std::uintptr_t lowest = kLastAddress;    // of the allocations
  std::uintptr_t highest = kFirstAddress;  // of the reservations
  std::array<std::int64_t, kMostDevices> taken{};
};

std::uintptr_t number(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

size_t whole_pages(size_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes * kPageBytes; }

char* pointer(std::uintptr_t address) {
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
}

std::optional<Range> find(const Ranges& ranges, const void* address) {
  auto range = ranges.upper_bound(number(address));
  if (range == ranges.begin()) return std::nullopt;
  --range;
  if (number(address) - range->first >= range->second.bytes) return std::nullopt;
  return range->second;
}

// The highest gap that ends at or before `end`, or 0.
std::uintptr_t find_gap_below(const Ranges& ranges, std::uintptr_t end, size_t bytes) {
  for (auto range = std::reverse_iterator(ranges.lower_bound(end)); range != ranges.rend();
       ++range) {
    if (range->first + range->second.bytes + bytes <= end) break;
    end = range->first;
  }
  return end >= kFirstAddress + bytes ? end - bytes : 0;
}

// The lowest gap that starts at or after `from`, or 0.
std::uintptr_t find_gap_above(const Ranges& ranges, std::uintptr_t from, size_t bytes) {
  if (const auto inside = find(ranges, pointer(from))) from = number(inside->start) + inside->bytes;
  for (auto range = ranges.lower_bound(from); range != ranges.end(); ++range) {
    if (range->first - from >= bytes) break;
    from = range->first + range->second.bytes;
  }
  return bytes <= kLastAddress - from ? from : 0;
}

void report(int device, std::int64_t change) {
  if (const DeviceObserver* listener = observer()) listener->memory(device, change);
}

void* map_addresses(size_t bytes, bool rises) {
  if (bytes > kLastAddress) return nullptr;
  bytes = whole_pages(bytes);
  const Locked<Memory> memory;
  const auto find_gap = rises ? find_gap_above : find_gap_below;
  std::uintptr_t address =
      find_gap(memory->device, rises ? memory->highest : memory->lowest, bytes);
  if (address == 0) address = find_gap(memory->device, rises ? kFirstAddress : kLastAddress, bytes);
  if (address == 0) return nullptr;
  void* start = ::mmap(pointer(address), bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
  if (start == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
  // One computed scalar must not cost a huge page, nor a crash a dump the size of the card.
  ::madvise(start, bytes, MADV_NOHUGEPAGE);
  ::madvise(start, bytes, MADV_DONTDUMP);
  memory->device[number(start)] = {pointer(address), bytes, current_device()};
  (rises ? memory->highest : memory->lowest) = rises ? address + bytes : address;
  return start;
}

}  // namespace

bool change_capacity_unheard(int device, std::int64_t change) {
  if (card() == nullptr || !is_device(device)) return false;
  const Locked<Memory> memory;
  std::int64_t& taken = memory->taken.at(device);
  const std::int64_t room = card()->capacity_bytes - card()->unavailable_bytes - taken;
  if (card()->enforced != 0 && change > room) return false;
  taken += change;
  return true;
}

bool take_capacity(int device, size_t bytes) {
  const auto change = static_cast<std::int64_t>(bytes);
  if (bytes > kLastAddress || !change_capacity_unheard(device, change)) return false;
  report(device, change);
  return true;
}

void return_capacity(int device, size_t bytes) {
  const auto change = static_cast<std::int64_t>(bytes);
  Locked<Memory>()->taken.at(device) -= change;
  report(device, -change);
}

void* reserve_addresses(size_t bytes) { return map_addresses(bytes, /*rises=*/true); }

bool release_addresses(void* address) {
  const Locked<Memory> memory;
  const auto range = memory->device.extract(number(address));
  if (range.empty()) return false;
  ::munmap(address, range.mapped().bytes);
  return true;
}

void discard_contents(void* address, size_t bytes) { ::madvise(address, bytes, MADV_DONTNEED); }

void* allocate(size_t bytes) {
  void* address = map_addresses(bytes, /*rises=*/false);
  if (address == nullptr || take_capacity(current_device(), whole_pages(bytes))) return address;
  release_addresses(address);
  return nullptr;
}

bool deallocate(void* address) {
  const std::optional<Range> range = device_range(address);
  if (!range || !release_addresses(address)) return false;
  if (const Locked<Memory> memory; memory->managed.erase(number(address)) == 1) {
    memory->managed_bytes -= static_cast<std::int64_t>(range->bytes);
    return true;
  }
  return_capacity(range->device, range->bytes);
  return true;
}

void* allocate_managed(size_t bytes) {
  void* address = map_addresses(bytes, /*rises=*/false);
  if (address == nullptr) return nullptr;
  const Locked<Memory> memory;
  memory->managed[number(address)] = memory->device.at(number(address));
  memory->managed_bytes += static_cast<std::int64_t>(whole_pages(bytes));
  memory->most_managed_bytes = std::max(memory->most_managed_bytes, memory->managed_bytes);
  return address;
}

bool is_managed(const void* address) {
  return find(Locked<Memory>()->managed, address).has_value();
}

std::int64_t most_managed_bytes() { return Locked<Memory>()->most_managed_bytes; }

std::int64_t taken_bytes(int device) { return Locked<Memory>()->taken.at(device); }

std::int64_t free_bytes(int device) {
  if (card() == nullptr) return 0;
  return std::max<std::int64_t>(
      card()->capacity_bytes - card()->unavailable_bytes - taken_bytes(device), 0);
}

void pin(void* address, size_t bytes) {
  Locked<Memory>()->pinned[number(address)] = {static_cast<char*>(address), bytes, 0};
}

bool unpin(void* address) { return Locked<Memory>()->pinned.erase(number(address)) == 1; }

std::optional<Range> device_range(const void* address) {
  return find(Locked<Memory>()->device, address);
}

bool is_pinned(const void* address) { return find(Locked<Memory>()->pinned, address).has_value(); }

void copy(void* destination, const void* source, size_t bytes) {
  const bool from_device = device_range(source).has_value();
  const bool to_device = device_range(destination).has_value();
  if (from_device && !to_device) {
    if (framework() != nullptr && framework()->read_back(destination, source, bytes)) return;
  }
  if (!to_device || bytes <= kLargestMove) std::memmove(destination, source, bytes);
}

void fill(void* destination, int byte, size_t bytes) {
  if (bytes <= kLargestMove) std::memset(destination, byte, bytes);
}

}  // namespace vramcast::device
