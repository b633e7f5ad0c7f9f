#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace vramcast {

inline constexpr const char* kCardVariable = "VRAMCAST_CARD";
inline constexpr const char* kDevicesVariable = "VRAMCAST_DEVICES";  // how many of that card
inline constexpr int kMostDevices = 16;
inline constexpr std::int64_t kAmpere = 80;  // a compute capability

// A GPU as CUDA describes it. It reaches the virtual device as text in kCardVariable, so this
// file uses nothing but the standard library.
struct Card {
  std::string name;
  std::int64_t capacity_bytes = 0;
  std::int64_t unavailable_bytes = 0;   // the context, and other processes
  std::int64_t enforced = 0;            // 1: requests past the capacity fail
  std::int64_t compute_capability = 0;  // 86 for 8.6
  std::int64_t multiprocessors = 0;
  std::int64_t threads_per_multiprocessor = 0;
  std::int64_t blocks_per_multiprocessor = 0;
  std::int64_t shared_bytes_per_multiprocessor = 0;
  std::int64_t shared_bytes_per_block = 0;  // with opt-in
  std::int64_t l2_bytes = 0;
  std::int64_t clock_khz = 0;
  std::int64_t memory_clock_khz = 0;
  std::int64_t memory_bus_bits = 0;

  // From Ampere on, the system keeps 1 KiB of each block's shared memory.
  [[nodiscard]] std::int64_t reserved_shared_bytes() const {
    return compute_capability >= kAmpere ? 1024 : 0;
  }
};

std::string encode_card(const Card& card);
std::optional<Card> decode_card(std::string_view text);

}  // namespace vramcast
