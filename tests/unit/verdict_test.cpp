#include <gtest/gtest.h>

#include <algorithm>

#include "engine/predictor.h"
#include "simulator/rules.h"

namespace vramcast {
namespace {

// A program that takes 1,000 MiB in each of three steps, and gives it back.
class OneAllocation : public testing::Test {
 protected:
  OneAllocation() {
    pb::Device& device = *trace.mutable_provenance()->mutable_device();
    device.set_gpu(gpu.id);
    device.set_is_virtual(true);
    device.set_compute_capability(static_cast<int>(gpu.card.compute_capability));
    trace.mutable_provenance()->mutable_software()->set_pytorch("2.16.0");
    trace.mutable_outcome()->set_ending(pb::Outcome::PROGRAM_ENDED);
    for (std::uint32_t step = 1; step <= 3; ++step) {
      trace.add_events()->set_phase(pb::BACKWARD);
      trace.add_events()->mutable_allocate()->set_bytes(kNeeded.count());
      trace.add_events()->set_free(step);
      trace.add_events()->set_step_end(step);
    }
  }

  // On a card that has so much more than the program and the context take.
  Prediction with_spare(Bytes spare, Bytes taken = {}) {
    Predictor predictor(trace, oracle);
    const Scenario scenario = {
        .gpu = &gpu, .capacity = kNeeded + gpu.context + spare, .taken = taken};
    Prediction prediction = predictor.predict(scenario);
    EXPECT_EQ(predictor.surely_fits(scenario), prediction.verdict == Verdict::kFits);
    return prediction;
  }

  static constexpr Bytes kNeeded = mebibytes(1000), kPage = mebibytes(2);
  const Gpu& gpu = find_gpu("t4");
  const Bytes error = gpu.error + kNeeded.times(rules().capacity_error);
  pb::Trace trace;
  CudnnOracle oracle;
};

TEST_F(OneAllocation, FitsOnlyBeyondTheError) {
  EXPECT_EQ(with_spare(error + kPage).verdict, Verdict::kFits);
  EXPECT_EQ(with_spare(error - kPage).verdict, Verdict::kClose);
  EXPECT_EQ(with_spare(Bytes()).verdict, Verdict::kClose);
}

TEST_F(OneAllocation, RunsOutOnlyBeyondTheError) {
  EXPECT_EQ(with_spare(-kPage).verdict, Verdict::kClose);
  EXPECT_EQ(with_spare(-mebibytes(500)).verdict, Verdict::kOom);
}

TEST_F(OneAllocation, TheMarginIsWhatIsSpareOrShort) {
  EXPECT_EQ(with_spare(mebibytes(600)).margin, mebibytes(600));
  EXPECT_EQ(with_spare(mebibytes(600), mebibytes(100)).margin, mebibytes(500));
  const Prediction failed = with_spare(-mebibytes(500));
  EXPECT_EQ(failed.margin, -mebibytes(500));
  EXPECT_EQ(failed.peaks.allocated, kNeeded);  // of the run with no limit
  EXPECT_TRUE(failed.oom);
}

TEST_F(OneAllocation, TheRangeHoldsTheError) {
  const Prediction prediction = with_spare(mebibytes(600));
  const Bytes of_peak = gpu.error + kNeeded.times(rules().virtual_device_error);
  EXPECT_EQ(prediction.device_high, kNeeded + gpu.context + of_peak);
  EXPECT_LE(prediction.device_low, kNeeded + gpu.context - of_peak);
}

TEST_F(OneAllocation, ADoubtWithNoBoundNeverFits) {
  trace.mutable_outcome()->set_ending(pb::Outcome::OUT_OF_MEMORY);
  const Prediction prediction = with_spare(mebibytes(100'000));
  EXPECT_EQ(prediction.verdict, Verdict::kClose);
  EXPECT_FALSE(prediction.device_high);
  EXPECT_EQ(with_spare(-mebibytes(500)).verdict, Verdict::kOom);
}

TEST_F(OneAllocation, OtherProcessesOfTheCommandWidenTheError) {
  trace.mutable_outcome()->set_other_process_bytes(mebibytes(300).count());
  EXPECT_EQ(with_spare(error + mebibytes(298)).verdict, Verdict::kClose);
  EXPECT_EQ(with_spare(error + mebibytes(302)).verdict, Verdict::kFits);
}

}  // namespace
}  // namespace vramcast
