#pragma once

#include <cstdint>

namespace vramcast {

inline constexpr std::int64_t kLargestBatch = std::int64_t{1} << 24;
inline constexpr std::int64_t kLargestWorld = 65'536;
inline constexpr std::int64_t kMostSteps = 1'000'000;
inline constexpr std::int64_t kMostConfigurations = 10'000;  // in one sweep
inline constexpr std::int64_t kMostVariants = 256;           // combinations of a search's --over
inline constexpr std::int64_t kMostLimits = 64;              // set-ups of a search's --max
inline constexpr std::int64_t kMostArenas = 65'536;  // pairs of a stream and a pool, on all devices
inline constexpr std::int64_t kMostFlushedArenas = 20'000'000;  // summed over all flushes

}  // namespace vramcast
