#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "engine/doubts/coverage_doubts.h"
#include "engine/further/law_fit.h"
#include "engine/further/size_runs.h"

namespace vramcast {
namespace {

Law law_through(const std::function<double(double)>& bytes, const std::vector<double>& values) {
  std::vector<Measurement> measured;
  measured.reserve(values.size());
  for (const double value : values) measured.push_back({value, bytes(value)});
  return fit_law(measured);
}

TEST(Laws, PolynomialsAreFoundAndHoldFarAway) {
  const std::vector<std::function<double(double)>> all = {
      [](double) { return 4096; },
      [](double n) { return 12 * n; },
      [](double n) { return 4 * n * n * n; },
      [](double n) { return 2 * n * (n - 1); },
      [](double n) { return 8 * (n + 1); },
      [](double n) { return (n / 16 + 1) * (n / 16 + 1); },
      [](double n) { return n * (n - 1) * (n - 2); }};
  for (const auto& bytes : all) {
    const Law law = law_through(bytes, {64, 256, 32, 96});
    EXPECT_EQ(law.error(), 0);
    EXPECT_NEAR(factor_at(law, 50'000) * bytes(64) / bytes(50'000), 1, 1e-6);
  }
}

TEST(Laws, ACurveThroughAllPointsIsNoEvidence) {
  const Law law = law_through([](double n) { return n * (n == 256 ? 110 : 100); }, {64, 256, 32});
  EXPECT_EQ(degree_of(law), 1);
  EXPECT_NEAR(law.error(), 1 - 100.0 / 110, 1e-9);
}

TEST(Laws, WhatNoPowerComesNearHasNone) {
  const auto erratic = [](double n) { return n == 32 ? 1000 : 10; };
  EXPECT_TRUE(law_through(erratic, {64, 256, 32, 96}).coefficients().empty());
}

TEST(Laws, OtherValuesKeepFactorsOfTwoAndAvoidOne) {
  for (const std::int64_t traced : {1, 2, 3, 7, 16, 48, 224, 1000, 4096}) {
    for (const bool is_batch : {false, true}) {
      const std::vector<std::int64_t> values = other_values(traced, is_batch);
      EXPECT_GE(values.size(), 2) << traced;
      for (const std::int64_t value : values) {
        EXPECT_GT(value, 1);
        EXPECT_NE(value, traced);
        EXPECT_EQ(value % (traced == 224 || traced == 4096 ? 32 : 1), 0);
      }
    }
  }
}

TEST(Tails, TheBoundNarrowsWithWhatWasSeen) {
  pb::Coverage::Tail tail;
  for (const int size : {130, 120, 115, 110, 100}) tail.add_largest(size);
  const auto excess = [&](std::int64_t seen) {
    tail.set_seen(seen);
    tail.set_unseen(10'000 - seen);
    return tail_excess(tail);
  };
  EXPECT_GT(excess(100), excess(5000));
  EXPECT_GT(excess(5000), 0);
  EXPECT_EQ(excess(10'000), 0);
}

}  // namespace
}  // namespace vramcast
