#pragma once

// The device's memory is host address space that is never touched, except for the small tensors
// whose values the probe computes.

#include <cstddef>
#include <cstdint>
#include <optional>

namespace vramcast::device {

// The driver hands out memory in pages of this size.
inline constexpr size_t kPageBytes = size_t{2} << 20U;

// Capacity and addresses are separate, as they are for cuMemCreate and cuMemAddressReserve.
bool take_capacity(int device, size_t bytes);
void return_capacity(int device, size_t bytes);
bool change_capacity_unheard(int device, std::int64_t change);  // by the observer
void* reserve_addresses(size_t bytes);
bool release_addresses(void* address);
void discard_contents(void* address, size_t bytes);

// Both together, as cudaMalloc and cudaFree, on the current device. Null, or false, on failure.
void* allocate(size_t bytes);
bool deallocate(void* address);

// Managed memory takes no capacity, since the driver moves it to the host when the card is full.
// deallocate() frees it.
void* allocate_managed(size_t bytes);
bool is_managed(const void* address);
std::int64_t most_managed_bytes();

std::int64_t taken_bytes(int device);
std::int64_t free_bytes(int device);

// Page-locked host memory is ordinary memory that is remembered.
void pin(void* address, size_t bytes);
bool unpin(void* address);

struct Range {
  char* start;
  size_t bytes;
  int device;
};
std::optional<Range> device_range(const void* address);
bool is_pinned(const void* address);

// Bulk data is never moved: that would make it resident. Copies to the host ask the framework.
void copy(void* destination, const void* source, size_t bytes);
void fill(void* destination, int byte, size_t bytes);

}  // namespace vramcast::device
