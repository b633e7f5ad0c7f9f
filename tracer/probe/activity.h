#pragma once

// Running totals, by which `--steps auto` tells whether a loop's rounds repeat.

#include <atomic>
#include <cstdint>

namespace vramcast::probe {

struct Activity {
  std::atomic<std::int64_t> operators = 0, backward_passes = 0, lines = 0;
  std::atomic<std::uint64_t> signature = 0;  // a sum, since threads take turns in any order
  std::atomic<std::int64_t> live_bytes = 0, live_count = 0, peak = 0;

  void allocated(std::int64_t bytes) {
    const std::uint64_t hash = static_cast<std::uint64_t>(bytes) * 0x9E3779B97F4A7C15;
    signature += hash ^ (hash >> 29U);
    ++live_count;
    const std::int64_t live = live_bytes += bytes;
    if (live > peak) peak = live;
  }

  void freed(std::int64_t bytes) {
    live_bytes -= bytes;
    --live_count;
  }
};

inline Activity activity;

}  // namespace vramcast::probe
