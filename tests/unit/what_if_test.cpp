// What each change must do to a peak, by arithmetic. tests/what_if holds them to the real changes.

#include <gtest/gtest.h>

#include "analyzer/explanation.h"
#include "base/input_error.h"
#include "tests/unit/stored_job.h"

namespace vramcast {
namespace {

// YOLOv3 in fp32, under Adam.
class WhatIfs : public testing::Test {
 protected:
  // The bytes of each category at the peak.
  static ByCategory<double> peak_with(const Changes& what_ifs) {
    static StoredJob job("yolov3-bs16.vtrace");
    const Explanation explained = explain_peak(job.analysis(what_ifs));
    ByCategory<double> bytes{};
    for (size_t i = 0; i < kCategories; ++i)
      bytes[i] = static_cast<double>(explained.peak.categories[i].count());
    return bytes;
  }

  static double in_weights(const Changes& what_ifs, Category category) {
    return peak_with(what_ifs)[index_of(category)] / kYoloWeightBytes;
  }
  static double share_of_activations(const Changes& what_ifs) {
    constexpr size_t kSaved = index_of(Category::kActivations);
    return peak_with(what_ifs)[kSaved] / peak_with({})[kSaved];
  }

  static constexpr double kRounding = 0.06;  // of blocks, which the allocator does not always split
};

TEST_F(WhatIfs, AnOptimizerKeepsSoManyCopiesOfTheWeights) {
  using Kind = OptimizerChoice::Kind;
  for (const auto& [kind, copies] :
       {std::pair{Kind::kSgd, 0}, {Kind::kSgdMomentum, 1}, {Kind::kAdamW, 2}}) {
    EXPECT_NEAR(in_weights({.optimizer = {{kind}}}, Category::kOptimizerState), copies,
                kRounding * copies);
  }
}

TEST_F(WhatIfs, AutocastHalvesActivationsAndAddsHalfTheWeights) {
  EXPECT_NEAR(share_of_activations({.amp = Precision::kFp16}), 0.5, 0.03);
  EXPECT_NEAR(in_weights({.amp = Precision::kFp16}, Category::kWeightCasts), 0.5, kRounding);
  EXPECT_NEAR(in_weights({.amp = Precision::kFp16}, Category::kParameters), 1, kRounding);
}

TEST_F(WhatIfs, AccumulationDividesActivationsAndKeepsGradients) {
  EXPECT_NEAR(share_of_activations({.accumulate = 4}), 0.25, 0.03);
  EXPECT_GT(in_weights({.accumulate = 4}, Category::kGradients), 1 - kRounding);
}

TEST_F(WhatIfs, FsdpDividesTheOptimizersState) {
  const Changes sharded = {.parallel = Parallelism::kFsdp, .world = 8};
  EXPECT_NEAR(in_weights(sharded, Category::kOptimizerState), 2.0 / 8, 0.03);
  EXPECT_NEAR(share_of_activations(sharded), 1, 0.05);
}

TEST_F(WhatIfs, AFrozenBackboneHasNoState) {
  // Darknet-53 without its classifier has 40,584,928 parameters.
  EXPECT_NEAR(in_weights({.freeze = {"stem", "stages"}}, Category::kOptimizerState),
              2 * (1 - 40'584'928.0 / kYoloParameters), kRounding);
}

TEST_F(WhatIfs, CheckpointsDropActivationsAndNoWeights) {
  const Changes checkpointed = {.checkpoint = {"stages.*"}};
  EXPECT_LT(share_of_activations(checkpointed), 0.6);
  EXPECT_NEAR(in_weights(checkpointed, Category::kParameters), 1, kRounding);
}

TEST_F(WhatIfs, ANameThatMatchesNothingIsRefused) {
  EXPECT_THROW(peak_with({.freeze = {"no.such.layer"}}), InputError);
  EXPECT_THROW(peak_with({.checkpoint = {"no.such.layer"}}), InputError);
}

TEST(Graphs, TakingThemAwayGivesTheirPoolsBack) {
  StoredJob job("llama-tiny-graphs-bs8.vtrace");
  const auto pools = [&](const Changes& changes) {
    return explain_peak(job.analysis(changes)).overheads.graph_pools;
  };
  EXPECT_GT(pools({}), Bytes());
  EXPECT_EQ(pools({.graphs = GraphMode::kOff}), Bytes());
}

}  // namespace
}  // namespace vramcast
