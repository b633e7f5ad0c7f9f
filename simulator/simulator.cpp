#include "simulator/simulator.h"

#include <algorithm>

#include "base/input_error.h"
#include "base/limits.h"
#include "simulator/search.h"

namespace vramcast {
namespace {

// Every segment is a multiple of this, so capacities in between behave alike.
constexpr Bytes kPage = mebibytes(2);

// With fragmentation, a job can fail at a capacity above one at which it succeeds. So the whole
// band of error is sampled, not just its far end.
constexpr int kSamplesOfError = 8;

}  // namespace

// One scenario, sized, to be tried at several capacities.
class Simulator::Trial {
 public:
  Trial(Simulator& simulator, const Scenario& scenario, Effort effort)
      : simulator_(simulator),
        scenario_(scenario),
        growth_(simulator.growth_for(scenario.batch)),
        sized_(simulator.sizer_.size(*scenario.gpu, scenario.batch, effort)) {}

  [[nodiscard]] bool succeeds() const { return succeeds_with(Bytes()); }

  [[nodiscard]] bool surely_fits() const {
    const ReplayResult result = run_with(Bytes());
    if (result.failure) return false;
    const Error error = sum(assumptions(result.fullest));
    return error.more && !first_change(-*error.more, true);
  }

  [[nodiscard]] Prediction predict() const {
    const ReplayResult actual = run_with(Bytes());
    const ReplayResult peaks = actual.failure ? run_in(kUnlimitedRoom) : actual;
    Prediction prediction = {.scenario = scenario_,
                             .peak_allocated = peaks.fullest.allocated,
                             .peak_reserved = peaks.fullest.reserved,
                             .peak_device = peaks.fullest.taken + scenario_.gpu->context,
                             .devices = peaks.devices,
                             .worst_step = worst_step(peaks.fullest.allocated_event),
                             .flushes = peaks.flushes,
                             .smaller_workspaces = peaks.smaller_workspaces,
                             .assumptions = assumptions(peaks.fullest)};
    const Error error = sum(prediction.assumptions);
    prediction.device_low = std::max(prediction.peak_device - error.less, Bytes());
    if (error.more) prediction.device_high = prediction.peak_device + *error.more;

    if (actual.failure) {
      const CallTree& tree = simulator_.tree_;
      prediction.oom = {tree.describe(tree.place(actual.failure->event)), *actual.failure,
                        simulator_.inputs_.at(actual.failure->event)};
      const std::optional<Bytes> enough = first_change(error.less, false);
      prediction.verdict = enough ? Verdict::kClose : Verdict::kOom;
      prediction.margin = -least_change(enough ? Bytes() : error.less, enough);
    } else {
      const Bytes more = error.more.value_or(Bytes());
      const std::optional<Bytes> too_little = first_change(-more, true);
      prediction.verdict = too_little || !error.more ? Verdict::kClose : Verdict::kFits;
      prediction.margin = -least_change(too_little.value_or(-scenario_.available() - kPage),
                                        too_little ? Bytes() : -more);
    }
    return prediction;
  }

 private:
  struct Error {
    std::optional<Bytes> more = Bytes();
    Bytes less;
  };

  static Error sum(const std::vector<Assumption>& assumptions) {
    Error total;
    for (const Assumption& one : assumptions) {
      total.more = total.more && one.more ? std::optional(*total.more + *one.more) : std::nullopt;
      total.less += one.less;
    }
    return total;
  }

  [[nodiscard]] WorstStep worst_step(int event) const {
    const CallTree& tree = simulator_.tree_;
    return {tree.describe(tree.place(event)), simulator_.inputs_.at(event),
            simulator_.inputs_.vary() || simulator_.summary_.has_validation};
  }

  [[nodiscard]] std::vector<Assumption> assumptions(const DevicePeaks& peaks) const {
    return simulator_.assumptions_.find(scenario_, sized_, growth_, peaks);
  }

  [[nodiscard]] ReplayResult run_in(Room room) const {
    return replay(simulator_.tree_.trace(), simulator_.program_, sized_.sizes, room);
  }

  // On a card that is larger by `change`.
  [[nodiscard]] ReplayResult run_with(Bytes change) const {
    return run_in({scenario_.available() + change, scenario_.capacity + change});
  }

  [[nodiscard]] bool succeeds_with(Bytes change) const { return !run_with(change).failure; }

  // The nearest sample of the band at which the outcome is no longer `outcome`.
  [[nodiscard]] std::optional<Bytes> first_change(Bytes band, bool outcome) const {
    for (int sample = 1; sample <= kSamplesOfError; ++sample) {
      const Bytes change = band.times(static_cast<double>(sample) / kSamplesOfError);
      if (succeeds_with(change) != outcome) return change;
    }
    return std::nullopt;
  }

  // The least change of capacity with which the job succeeds, between one that fails and, if any
  // is known, one that succeeds.
  [[nodiscard]] Bytes least_change(Bytes fails, std::optional<Bytes> succeeds) const {
    const auto pages = [&](Bytes change) {
      return std::max(scenario_.available() + change, Bytes()).count() / kPage.count();
    };
    const auto change_for = [&](std::int64_t count) {
      return Bytes(count * kPage.count()) - scenario_.available();
    };
    const auto too_few = [&](std::int64_t count) { return !succeeds_with(change_for(count)); };
    const std::int64_t most_failing =
        succeeds ? bisect(pages(fails), pages(*succeeds), too_few)
                 : largest_near(pages(fails), pages(kLargestSize), too_few);
    return std::min(change_for(most_failing + 1), succeeds.value_or(kLargestSize));
  }

  Simulator& simulator_;
  Scenario scenario_;
  const BatchAnalysis* growth_;
  SizedRequests sized_;
};

Simulator::Simulator(const pb::Trace& trace, CudnnOracle& oracle)
    : summary_(summarize(trace)),
      tree_(trace),
      inputs_(tree_),
      program_(lower(tree_)),
      sizer_(tree_, program_, oracle),
      assumptions_(tree_, program_, summary_, inputs_, replay_as_recorded()) {
  if (program_.instructions.empty()) {
    throw InputError("the trace holds no GPU allocation: the program ended ({}) before making one",
                     ending_name(trace.outcome()));
  }
}

Bytes Simulator::replay_as_recorded() {
  const pb::Device& device = tree_.trace().provenance().device();
  const Bytes capacity(device.capacity_bytes());
  const bool limited = device.enforced() || !device.is_virtual();
  const Room room = {
      limited ? capacity - Bytes(device.unavailable_bytes()) : kUnlimitedRoom.available, capacity};
  Bytes most;
  for (const DevicePeaks& peaks :
       replay(tree_.trace(), program_, sizer_.as_recorded().sizes, room).devices) {
    most = std::max(most, peaks.reserved);
  }
  return most;
}

const BatchAnalysis* Simulator::growth_for(std::int64_t batch) {
  if (batch == tree_.trace().provenance().batch()) return nullptr;
  require_batch();
  return &sizer_.batch_analysis();
}

void Simulator::require_batch() {
  if (can_change_batch()) return;
  const std::int64_t traced = tree_.trace().provenance().batch();
  const std::string cause = traced == 0
                                ? "it does not know its own batch size"
                                : fmt::format("no nn.Module in it was given a batch of {}", traced);
  throw InputError(
      "the trace cannot be scaled to another batch size, because {}. Check --bs of `trace run`, or "
      "put {{bs}} in its command and use --retrace",
      cause);
}

Prediction Simulator::predict(const Scenario& scenario) {
  return Trial(*this, scenario, Effort::kAskCudnn).predict();
}

BatchLimits Simulator::batch_limits(Scenario scenario) {
  const auto largest = [&](std::int64_t start, std::int64_t limit, bool (Trial::*test)() const) {
    for (const Effort effort : {Effort::kEstimate, Effort::kAskCudnn}) {
      start = largest_near(start, limit, [&](std::int64_t batch) {
        scenario.batch = batch;
        return (Trial(*this, scenario, effort).*test)();
      });
    }
    return start;
  };
  const std::int64_t traced = tree_.trace().provenance().batch();
  require_batch();
  const std::int64_t max_batch = largest(traced, kLargestBatch, &Trial::succeeds);
  return {max_batch, largest(max_batch, max_batch, &Trial::surely_fits)};
}

}  // namespace vramcast
