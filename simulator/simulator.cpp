#include "simulator/simulator.h"

#include <algorithm>
#include <cmath>

#include "base/input_error.h"
#include "base/limits.h"
#include "simulator/search.h"
#include "simulator/trial.h"

namespace vramcast {
namespace {

const pb::Trace& with_allocations(const pb::Trace& trace, const TraceSummary& summary) {
  if (summary.allocations + summary.failed_allocations > 0) return trace;
  if (trace.provenance().source() == pb::Provenance::PROFILE) {
    throw InputError(
        "the profile holds no GPU memory events; profile with profile_memory=True, or record a "
        "full trace with `trace run`. `trace info` shows what it does hold");
  }
  if (trace.provenance().source() == pb::Provenance::SNAPSHOT) {
    throw InputError(
        "the snapshot holds no GPU allocation; call torch.cuda.memory._record_memory_history() "
        "before the program makes them");
  }
  throw InputError("the trace holds no GPU allocation: the program ended ({}) before making one",
                   ending_name(trace.outcome()));
}

Bytes most_reserved(const ReplayResult& result) {
  Bytes most;
  for (const DevicePeaks& peaks : result.devices) most = std::max(most, peaks.reserved);
  return most;
}

}  // namespace

Simulator::Simulator(const pb::Trace& trace, CudnnOracle& oracle, ChangeNotes changes)
    : changes_(std::move(changes)),
      summary_(summarize(trace)),
      tree_(with_allocations(trace, summary_)),
      inputs_(tree_),
      program_(lower(tree_)),
      sizer_(tree_, program_, oracle, changes_.has_new_convolutions),
      plan_(plan_allocator(trace, allocator_release(traced().software().pytorch()), std::nullopt)),
      as_recorded_(settle_release()),
      doubts_(tree_, program_, summary_, inputs_, most_reserved(as_recorded_)) {}

// A snapshot does not name its PyTorch, but shows by its addresses how that broke ties.
ReplayResult Simulator::settle_release() {
  if (traced().source() != pb::Provenance::SNAPSHOT) return replay_as_recorded();
  plan_.release.ties_by_age = false;
  ReplayResult by_address = replay_as_recorded();
  if (by_address.same_address == by_address.compared) return by_address;
  plan_.release.ties_by_age = true;
  ReplayResult by_age = replay_as_recorded();
  plan_.release.ties_by_age = by_age.same_address > by_address.same_address;
  return plan_.release.ties_by_age ? by_age : by_address;
}

ReplayResult Simulator::replay_as_recorded(ReplayLog* log) {
  const pb::Device& device = traced().device();
  const Bytes capacity(device.capacity_bytes());
  const bool limited = !is_imported() && (device.enforced() || !device.is_virtual());
  const Room room = {
      limited ? capacity - Bytes(device.unavailable_bytes()) : kUnlimitedRoom.available,
      capacity > Bytes() ? std::optional(capacity) : std::nullopt};
  return replay(tree_.trace(), program_, sizer_.as_recorded().sizes,
                {.room = room,
                 .allocator = plan_,
                 .timing = is_imported() ? Timing::kLate : Timing::kEarly,
                 .inherits = !tree_.trace().starting_segments().empty(),
                 .refuses_as_recorded = is_imported(),
                 .log = log});
}

double Simulator::replay_gap() const {
  const pb::Outcome& outcome = tree_.trace().outcome();
  const auto replayed = static_cast<double>(most_reserved(as_recorded_).count());
  if (!outcome.has_peak_reserved_bytes() || replayed == 0) return 0;
  return static_cast<double>(outcome.peak_reserved_bytes()) / replayed - 1;
}

ReplayLog Simulator::log_as_recorded() {
  ReplayLog log;
  replay_as_recorded(&log);
  return log;
}

const BatchAnalysis* Simulator::growth_for(std::int64_t batch) {
  if (batch == traced().batch()) return nullptr;
  require_batch();
  return &sizer_.batch_analysis();
}

void Simulator::require_batch() {
  require_full_trace(traced(), "another batch size");
  if (can_change_batch()) return;
  const std::int64_t batch = traced().batch();
  std::string cause = fmt::format("no nn.Module in it was given a batch of {}", batch);
  if (batch == 0) cause = "it does not know its own batch size";
  if (batch_may_be_length_)
    cause = fmt::format(
        "the {} that was taken for its batch size changes from step to step, as a sequence's "
        "length would",
        batch);
  throw InputError(
      "the trace cannot be scaled to another batch size, because {}. Check --bs of `trace run`, or "
      "put {{bs}} in its command and use --retrace",
      cause);
}

Prediction Simulator::predict(const Scenario& scenario) {
  return Trial(*this, scenario, Effort::kAskCudnn).predict();
}

Playback Simulator::play(const Scenario& scenario) {
  return Trial(*this, scenario, Effort::kAskCudnn).play();
}

bool Simulator::surely_fits(const Scenario& scenario) {
  return Trial(*this, scenario, Effort::kAskCudnn).surely_fits();
}

std::vector<double> Simulator::seconds_by_call(const Scenario& scenario) {
  const std::int64_t batch = part_of(scenario.batch);
  const BatchAnalysis* growth = growth_for(batch);
  const double ratio =
      growth == nullptr ? 1 : static_cast<double>(batch) / static_cast<double>(traced().batch());
  return timer_.seconds_by_call(*scenario.gpu, {growth, ratio, 1});
}

std::optional<double> Simulator::failing_growth(const Scenario& scenario,
                                                std::span<const int> powers) {
  if (!scenario.knows_capacity()) return std::nullopt;
  const Trial trial(*this, scenario, Effort::kAskCudnn);
  constexpr double kStep = 1.01;
  constexpr std::int64_t kMostRises = 1389;  // to a million
  const auto succeeds = [&](std::int64_t rises) {
    return trial.succeeds_grown(powers, std::pow(kStep, rises));
  };
  if (!succeeds(0)) return 1;
  if (succeeds(kMostRises)) return std::nullopt;
  return std::pow(kStep, bisect(0, kMostRises, succeeds) + 1);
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
  require_batch();
  const std::int64_t max_batch =
      largest(traced().batch() * changes_.batch_parts, kLargestBatch, &Trial::succeeds);
  return {max_batch, largest(max_batch, max_batch, &Trial::surely_fits)};
}

std::optional<Scenario> with_expandable_segments(const Simulator& simulator,
                                                 const Prediction& prediction) {
  const pb::Trace& trace = simulator.tree().trace();
  const AllocatorRelease release = allocator_release(trace.provenance().software().pytorch());
  const AllocatorPlan now = plan_allocator(trace, release, prediction.scenario.allocator_settings);
  if (!release.knows("expandable_segments") || now.settings.back().expandable ||
      !now.unread.empty()) {
    return std::nullopt;
  }
  Scenario scenario = prediction.scenario;
  scenario.allocator_settings =
      now.text + (now.text.empty() ? "" : ",") + "expandable_segments:True";
  return scenario;
}

}  // namespace vramcast
