#pragma once

#include <cstdint>

namespace vramcast {

// Made-up values repeat after this many elements. It is a prime, so that no row length makes all
// rows alike, and the layer knows a junk checkpoint by it.
inline constexpr std::int64_t kMadeUpPeriod = 4093;

}  // namespace vramcast
