#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "analyzer/explanation.h"
#include "analyzer/findings/finding.h"
#include "tests/unit/stored_job.h"

namespace vramcast {
namespace {

Bytes sum_of(const std::vector<Share>& shares) {
  return std::accumulate(shares.begin(), shares.end(), Bytes(),
                         [](Bytes sum, const Share& share) { return sum + share.bytes; });
}

class EveryStoredJob : public testing::TestWithParam<const char*> {};

TEST_P(EveryStoredJob, EachBreakdownAddsUpToPyTorchsOwnPeak) {
  StoredJob job(GetParam());
  const Breakdown peak = explain_peak(job.analysis()).peak;
  EXPECT_EQ(peak.total, Bytes(job.engine.trace().outcome().peak_allocated_bytes()));
  EXPECT_EQ(std::accumulate(peak.categories.begin(), peak.categories.end(), Bytes()), peak.total);
  for (const auto& shares :
       {peak.modules, peak.operators, peak.lines, rolled_up(peak.modules, 5)}) {
    EXPECT_EQ(sum_of(shares), peak.total);
  }
}

INSTANTIATE_TEST_SUITE_P(Analyzer, EveryStoredJob,
                         testing::Values("yolov3-bs16.vtrace", "resnet18-ddp-bs64.vtrace",
                                         "llama-tiny-graphs-bs8.vtrace",
                                         "kept-graphs-bs4096.vtrace",
                                         "assignment-loss-bs1.vtrace"));

Findings findings_of(const char* name) {
  StoredJob job(name);
  return find_faults(job.analysis());
}

TEST(Findings, AnOrdinaryJobHasNoFault) {
  EXPECT_TRUE(std::ranges::all_of(findings_of("resnet18-ddp-bs64.vtrace").list, &Finding::is_hint));
}

TEST(Findings, GraphsThatAreKeptComeFirst) {
  const Findings found = findings_of("kept-graphs-bs4096.vtrace");
  ASSERT_FALSE(found.list.empty());
  EXPECT_EQ(found.list[0].id, "growth");
  EXPECT_TRUE(found.list[0].source.starts_with("tests/programs/faults.py:"));
}

TEST(Findings, ALossThatPairsLabelsIsQuadraticInThem) {
  const Findings found = findings_of("assignment-loss-bs1.vtrace");
  ASSERT_FALSE(found.data_shapes.empty());
  EXPECT_EQ(found.data_shapes[0].power, 2);
  EXPECT_GT(found.data_shapes[0].fails_at, found.data_shapes[0].size);
}

}  // namespace
}  // namespace vramcast
