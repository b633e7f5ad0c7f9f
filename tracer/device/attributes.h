#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

namespace vramcast::device {

// The device is this new: a driver serves every runtime up to its own version.
int driver_version();

// For cudaDeviceAttr and CUdevice_attribute, which are numbered alike. Nothing if there is no such
// device, or the attribute is not modelled, which is reported.
std::optional<int> attribute(int which, int device);

// The same for every kernel, since none is loaded.
inline constexpr int kMostThreadsPerBlock = 1024;
inline constexpr int kRegistersPerThread = 32;
int resident_blocks(int threads_per_block, size_t shared_bytes);

inline constexpr std::array<char, 16> kUuid = {'v', 'r', 'a', 'm', 'c', 'a', 's', 't'};
inline void write_uuid(char* bytes, int device) {
  std::copy(kUuid.begin(), kUuid.end(), bytes);
  bytes[kUuid.size() - 1] = static_cast<char>(device);
}

inline constexpr const char* kPciBusIdFormat = "0000:%02x:00.0";

}  // namespace vramcast::device
