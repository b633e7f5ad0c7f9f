#include "base/search.h"

#include <gtest/gtest.h>

namespace vramcast {
namespace {

TEST(Search, FindsEveryThresholdFromEveryStart) {
  constexpr std::int64_t kLimit = 40;
  for (std::int64_t threshold = 0; threshold <= kLimit + 2; ++threshold) {
    for (std::int64_t start = 0; start <= kLimit + 2; ++start) {
      const auto test = [&](std::int64_t number) {
        EXPECT_TRUE(number >= 1 && number <= kLimit);
        return number <= threshold;
      };
      EXPECT_EQ(largest_near(start, kLimit, test), std::min(threshold, kLimit));
    }
  }
}

TEST(Search, AGoodStartTakesTwoTests) {
  int tests = 0;
  largest_near(500, 1'000'000, [&](std::int64_t number) { return ++tests > 0 && number <= 500; });
  EXPECT_EQ(tests, 2);
}

}  // namespace
}  // namespace vramcast
