#pragma once

// Searches for where a test that holds for small numbers stops holding. If it stops more than
// once, they find one of those places.

#include <algorithm>
#include <cstdint>

namespace vramcast {

// The last number that passes, given one that does and a larger one that does not.
template <typename Test>
std::int64_t bisect(std::int64_t passes, std::int64_t fails, const Test& test) {
  while (fails - passes > 1) {
    const std::int64_t middle = passes + (fails - passes) / 2;
    (test(middle) ? passes : fails) = middle;
  }
  return passes;
}

// The last number up to `limit` that passes, or 0, in few tests if it is near `start`.
template <typename Test>
std::int64_t largest_near(std::int64_t start, std::int64_t limit, const Test& test) {
  if (limit < 1) return 0;
  start = std::clamp<std::int64_t>(start, 1, limit);
  const bool rising = test(start);
  for (std::int64_t step = 1;; step *= 2) {
    const std::int64_t next = rising ? start + step : start - step;
    if (rising && (next > limit || !test(next)))
      return bisect(start, std::min(next, limit + 1), test);
    if (!rising && (next < 1 || test(next)))
      return bisect(std::max<std::int64_t>(next, 0), start, test);
    start = next;
  }
}

}  // namespace vramcast
