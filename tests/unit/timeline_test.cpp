#include "simulator/timing/timeline.h"

#include <gtest/gtest.h>

namespace vramcast {
namespace {

using Kind = Command::Kind;

// Tasks of whole seconds, beside which the host's microseconds vanish.
class Step {
 public:
  Step& run(double seconds, Kind kind = Kind::kLaunch, Task::Kind task = Task::Kind::kKernel,
            std::uint32_t stream = 0, std::int32_t device = 0) {
    add({.kind = kind, .task = times_.size(), .device = device, .stream = stream});
    lowered_.tasks.push_back({.kind = task, .kernels = 1});
    times_.push_back({.compute = seconds});
    return *this;
  }
  Step& host(double seconds) {
    return add({.kind = Kind::kOperators,
                .count = static_cast<std::uint32_t>(seconds / kernel_constants().operator_call)});
  }
  Step& add(Command command) {
    if (command.kind == Kind::kLaunch) ++lowered_.ordinals;
    command.ordinal = lowered_.ordinals;
    lowered_.commands.push_back(command);
    return *this;
  }
  [[nodiscard]] double seconds() const { return run_timeline(lowered_, times_).step; }

 private:
  StepProgram lowered_;
  std::vector<KernelTime> times_;
};

constexpr double kSlack = 1e-3;
constexpr Task::Kind kCollective = Task::Kind::kCollective;

TEST(Timeline, TheSlowerOfHostAndGpuSetsThePace) {
  EXPECT_NEAR(Step().host(1).run(3).seconds(), 3, kSlack);
  EXPECT_NEAR(Step().host(5).run(3).seconds(), 5, kSlack);
}

TEST(Timeline, AWaitKeepsTheHostFromRunningAhead) {
  EXPECT_NEAR(Step().host(1).run(3).add({.kind = Kind::kWait}).seconds(), 4, kSlack);
}

TEST(Timeline, AWaitForAnEventLeavesOutWhatCameAfterIt) {
  const auto with = [](std::uint32_t later) {
    return Step()
        .run(2)
        .run(3)
        .add({.kind = Kind::kWait, .count = later, .stream = 0})
        .host(1)
        .seconds();
  };
  EXPECT_NEAR(with(0), 6, kSlack);
  EXPECT_NEAR(with(1), 5, kSlack);
}

TEST(Timeline, KernelsShareTheirGpuButNotAnother) {
  EXPECT_NEAR(Step().run(2).run(3, Kind::kLaunch, Task::Kind::kKernel, 1).seconds(), 5, kSlack);
  EXPECT_NEAR(Step().run(2).run(3, Kind::kLaunch, Task::Kind::kKernel, 0, 1).seconds(), 3, kSlack);
}

TEST(Timeline, ACollectiveHidesBehindLaterKernels) {
  const auto with = [](double seconds) {
    return Step()
        .run(1)
        .run(seconds, Kind::kReduce, kCollective)
        .run(3)
        .add({.kind = Kind::kJoin})
        .run(1)
        .seconds();
  };
  EXPECT_NEAR(with(2), 5, kSlack);
  EXPECT_NEAR(with(4), 6, kSlack);
}

TEST(Timeline, AGatherHidesBehindEarlierKernels) {
  const auto with = [](double seconds) {
    return Step()
        .run(seconds, Kind::kGather, kCollective)
        .add({.kind = Kind::kJoin})
        .run(3)
        .seconds();
  };
  EXPECT_NEAR(with(2), 3, kSlack);
  EXPECT_NEAR(with(4), 4, kSlack);
}

TEST(Timeline, AGraphCostsTheHostOneLaunch) {
  constexpr std::uint32_t kKernels = 1000;
  Step eager;
  Step graphed;
  graphed.add({.kind = Kind::kGraph, .count = kKernels});
  for (std::uint32_t i = 0; i < kKernels; ++i) {
    eager.run(1e-6);
    graphed.run(1e-6);
  }
  EXPECT_NEAR(eager.seconds(), kKernels * kernel_constants().launch, 1e-9);
  EXPECT_NEAR(graphed.seconds(), kKernels * 1e-6, 1e-9);
}

}  // namespace
}  // namespace vramcast
