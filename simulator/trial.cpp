#include "simulator/trial.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "simulator/search.h"

namespace vramcast {
namespace {

// Every segment is a multiple of this, so capacities in between behave alike.
constexpr Bytes kPage = mebibytes(2);

// With fragmentation, a job can fail at a capacity above one at which it succeeds. So the whole
// band of error is sampled, not just its far end.
constexpr int kSamplesOfError = 8;

}  // namespace

Trial::Trial(Simulator& simulator, const Scenario& scenario, Effort effort)
    : simulator_(simulator),
      scenario_(scenario),
      plan_(scenario.allocator_settings
                ? plan_allocator(simulator.tree_.trace(), simulator.plan_.release,
                                 scenario.allocator_settings)
                : simulator.plan_),
      has_traced_settings_(plan_.settings == simulator.plan_.settings),
      timing_(simulator.is_imported() ? Timing::kLate : Timing::kEarly),
      growth_(simulator.growth_for(simulator.part_of(scenario.batch))),
      sized_(simulator.sizer_.size(*scenario.gpu, simulator.part_of(scenario.batch), effort)) {
  if (!has_traced_settings_) sized_.sizes.segment_addresses.clear();
}

bool Trial::succeeds() const { return !run_with(Bytes(), timing_).failure; }

bool Trial::surely_fits() const {
  const ReplayResult result = run_with(Bytes(), timing_);
  if (result.failure || !always_succeeds(Bytes())) return false;
  const ErrorBound error = total_bound(doubts(result));
  return error.more && !first_change(-*error.more, &Trial::always_succeeds, true);
}

Prediction Trial::predict() const {
  Prediction prediction = predict_memory();
  simulator_.timer_.add_time(growth_, sized_.batch_ratio, prediction);
  return prediction;
}

Playback Trial::play() const {
  Playback playback = {.sizes = sized_.sizes.storages};
  ReplayResult result;
  const auto log_in = [&](Room room) {
    ReplayConditions logged = conditions(room, timing_);
    logged.log = &(playback.log = {});
    return replay(simulator_.tree_.trace(), simulator_.program_, sized_.sizes, logged);
  };
  if (scenario_.knows_capacity()) {
    result = log_in({scenario_.available(), scenario_.capacity});
  } else {
    result = has_traced_settings_ ? simulator_.replay_as_recorded(&playback.log)
                                  : log_in(kUnlimitedRoom);
  }
  playback.peaks = (result.failure ? log_in(kUnlimitedRoom) : result).fullest;
  return playback;
}

bool Trial::succeeds_grown(std::span<const int> powers, double factor) const {
  RequestSizes sizes = sized_.sizes;
  for (size_t i = 0; i < powers.size(); ++i) {
    if (powers[i] > 0) sizes.storages[i] = sizes.storages[i].times(std::pow(factor, powers[i]));
  }
  return !replay(simulator_.tree_.trace(), simulator_.program_, sizes,
                 conditions({scenario_.available(), scenario_.capacity}, timing_))
              .failure;
}

Prediction Trial::predict_memory() const {
  if (!scenario_.knows_capacity()) return predict_on_own_card();
  const ReplayResult actual = run_with(Bytes(), timing_);
  Prediction prediction =
      describe(actual, actual.failure ? run_in(kUnlimitedRoom, timing_) : actual);
  if (simulator_.program_.depends_on_timing) {
    const ReplayResult late = run_with(Bytes(), Timing::kLate);
    prediction.late = {!late.failure,
                       (late.failure ? run_in(kUnlimitedRoom, Timing::kLate) : late).fullest};
    if (prediction.device_high) {
      *prediction.device_high +=
          std::max(prediction.late->peaks.taken - prediction.peaks.taken, Bytes());
    }
  }
  if (simulator_.program_.benchmarks && !actual.failure) allow_for_benchmark(prediction);
  if (scenario_.spill > Bytes()) {
    const Bytes needed = prediction.on_device(prediction.peaks) + scenario_.taken;
    prediction.spilled = std::clamp(needed - scenario_.capacity, Bytes(), scenario_.spill);
  }
  judge(prediction);
  return prediction;
}

// Any plan may win its trial, from the leanest to the hungriest that there is room for. A plan that
// does not fit is passed over, so the verdict stays as it is.
void Trial::allow_for_benchmark(Prediction& prediction) const {
  const auto change_with = [&](auto order) {
    RequestSizes sizes = sized_.sizes;
    for (std::vector<Bytes>& ladder : sizes.ladders) std::ranges::sort(ladder, order);
    const Room room = {scenario_.available(), scenario_.capacity};
    const ReplayResult result =
        replay(simulator_.tree_.trace(), simulator_.program_, sizes, conditions(room, timing_));
    return (result.failure ? room.available : result.fullest.taken) - prediction.peaks.taken;
  };
  const Bytes least = std::min(change_with(std::less()), Bytes());
  prediction.device_low = std::max(prediction.device_low + least, Bytes());
  if (prediction.device_high)
    *prediction.device_high += std::max(change_with(std::greater()), Bytes());
}

Prediction Trial::describe(const ReplayResult& actual, const ReplayResult& whole) const {
  const CallTree& tree = simulator_.tree_;
  const ModelInputs& inputs = simulator_.inputs_;
  const int worst = whole.fullest.allocated_event;
  Prediction prediction = {.scenario = scenario_,
                           .allocator_settings = plan_.text,
                           .peaks = whole.fullest,
                           .devices = whole.devices,
                           .worst_step = {tree.describe(worst), inputs.at(worst),
                                          inputs.vary() || simulator_.summary_.has_validation},
                           .flushes = whole.flushes,
                           .smaller_workspaces = whole.smaller_workspaces,
                           .doubts = doubts(whole)};
  if (actual.limit && scenario_.knows_capacity()) {
    prediction.doubts.push_back(
        {DoubtId::kMemoryFraction,
         fmt::format("the allocator is limited to {}, whatever else is free",
                     to_string(*actual.limit)),
         ErrorBound::moves_nothing()});
  }
  std::vector<Doubt> own = prediction.doubts;
  std::erase_if(own, [](const Doubt& one) { return one.kind().trait == DoubtKind::kOfRoom; });
  const ErrorBound error = total_bound(own);
  const Bytes device = prediction.on_device(whole.fullest);
  prediction.device_low = std::max(device - error.less, Bytes());
  if (error.more) prediction.device_high = device + *error.more;
  if (actual.failure) {
    const int event = actual.failure->event;
    prediction.oom = {tree.describe(event), *actual.failure, inputs.at(event)};
  }
  if (simulator_.is_imported()) prediction.holders = holders_at(tree, worst, whole.fullest.device);
  return prediction;
}

void Trial::judge(Prediction& prediction) const {
  const ErrorBound error = total_bound(prediction.doubts);
  const bool late_fails = prediction.late && !prediction.late->succeeds;
  if (prediction.oom || late_fails) {
    const std::optional<Bytes> enough = first_change(error.less, &Trial::always_succeeds, false);
    const bool may_succeed =
        enough || (prediction.late && (!prediction.oom || !late_fails ||
                                       first_change(error.less, &Trial::always_fails, true)));
    const bool is_certain = !may_succeed || (prediction.oom && was_seen_to_fail());
    prediction.verdict = is_certain ? Verdict::kOom : Verdict::kClose;
    prediction.margin = -least_change(enough ? Bytes() : error.less, enough);
  } else {
    const Bytes more = error.more.value_or(Bytes());
    const std::optional<Bytes> too_little = first_change(-more, &Trial::always_succeeds, true);
    prediction.verdict = too_little || !error.more ? Verdict::kClose : Verdict::kFits;
    prediction.margin = -least_change(too_little.value_or(-scenario_.available() - kPage),
                                      too_little ? Bytes() : -more);
  }
}

// Such a trace ends at the request that failed. The margin is then only what that one lacked, which
// says nothing of how near the whole job came.
bool Trial::was_seen_to_fail() const {
  const pb::Provenance& traced = simulator_.traced();
  const Bytes room(traced.device().capacity_bytes() - traced.device().unavailable_bytes());
  return !simulator_.is_imported() &&
         simulator_.tree_.trace().outcome().ending() == pb::Outcome::OUT_OF_MEMORY &&
         scenario_.available() <= room && scenario_.batch >= traced.batch() &&
         has_traced_settings_ && simulator_.changes_.notes.empty();
}

std::vector<Doubt> Trial::doubts(const ReplayResult& result) const {
  std::vector<Doubt> list = simulator_.doubts_.find(scenario_, sized_, growth_,
                                                    conditions(kUnlimitedRoom, timing_), result);
  for (const ChangeNote& note : simulator_.changes_.notes) {
    Doubt& doubt = list.emplace_back(note.doubt);
    doubt.bound = doubt.bound + ErrorBound::either_way(result.fullest.taken.times(note.error));
  }
  return list;
}

ReplayConditions Trial::conditions(Room room, Timing timing) const {
  const bool has_segments = !simulator_.tree_.trace().starting_segments().empty();
  return {room, plan_, timing,
          has_segments && plan_.settings[0].places_like(simulator_.plan_.settings[0])};
}

ReplayResult Trial::run_in(Room room, Timing timing) const {
  return replay(simulator_.tree_.trace(), simulator_.program_, sized_.sizes,
                conditions(room, timing));
}

ReplayResult Trial::run_with(Bytes change, Timing timing) const {
  return run_in({scenario_.available() + change, scenario_.capacity, change}, timing);
}

bool Trial::always_succeeds(Bytes change) const {
  return !run_with(change, timing_).failure &&
         !(simulator_.program_.depends_on_timing && run_with(change, Timing::kLate).failure);
}

bool Trial::always_fails(Bytes change) const {
  return run_with(change, Timing::kEarly).failure && run_with(change, Timing::kLate).failure;
}

std::optional<Bytes> Trial::first_change(Bytes band, bool (Trial::*test)(Bytes) const,
                                         bool outcome) const {
  for (int sample = 1; sample <= kSamplesOfError; ++sample) {
    const Bytes change = band.times(static_cast<double>(sample) / kSamplesOfError);
    if ((this->*test)(change) != outcome) return change;
  }
  return std::nullopt;
}

Bytes Trial::least_change(Bytes fails, std::optional<Bytes> succeeds) const {
  const auto pages = [&](Bytes change) {
    return std::max(scenario_.available() + change, Bytes()).count() / kPage.count();
  };
  const auto change_for = [&](std::int64_t count) {
    return Bytes(count * kPage.count()) - scenario_.available();
  };
  const auto too_few = [&](std::int64_t count) { return !always_succeeds(change_for(count)); };
  const std::int64_t most_failing = succeeds
                                        ? bisect(pages(fails), pages(*succeeds), too_few)
                                        : largest_near(pages(fails), pages(kLargestSize), too_few);
  return std::min(change_for(most_failing + 1), succeeds.value_or(kLargestSize));
}

}  // namespace vramcast
