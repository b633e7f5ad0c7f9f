#include "engine/verdict.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/search.h"
#include "simulator/rules.h"

namespace vramcast {
namespace {

// Every segment is a multiple of this, so capacities in between behave alike.
constexpr Bytes kPage = mebibytes(2);

constexpr int kSamplesOfError = 8;

}  // namespace

bool Verdicts::succeeds() const { return !trial_.run_with(Bytes(), trial_.timing()).failure; }

bool Verdicts::surely_fits() const {
  const ReplayResult result = trial_.run_with(Bytes(), trial_.timing());
  if (result.failure || !always_succeeds(Bytes())) return false;
  const ErrorBound error = total_bound(finder_.find(trial_, result));
  return error.more && !first_change(-*error.more, &Verdicts::always_succeeds, true);
}

Prediction Verdicts::predict() const {
  if (!scenario_.knows_capacity()) return predict_on_own_card();
  const ReplayResult actual = trial_.run_with(Bytes(), trial_.timing());
  Prediction prediction = describe(actual);
  if (simulator_.lowered().depends_on_timing) {
    const ReplayResult late = trial_.run_with(Bytes(), Timing::kLate);
    prediction.late = {!late.failure,
                       (late.failure ? trial_.run_unlimited(Timing::kLate) : late).fullest};
    if (prediction.device_high) {
      *prediction.device_high +=
          std::max(prediction.late->peaks.taken - prediction.peaks.taken, Bytes());
    }
  }
  if (simulator_.lowered().benchmarks && !actual.failure) allow_for_benchmark(prediction);
  if (scenario_.spill > Bytes()) {
    const Bytes needed = prediction.on_device(prediction.peaks) + scenario_.taken;
    prediction.spilled = std::clamp(needed - scenario_.capacity, Bytes(), scenario_.spill);
  }
  judge(prediction);
  return prediction;
}

// Any plan may win its trial, from the leanest to the hungriest that there is room for. A plan that
// does not fit is passed over, so the verdict stays as it is.
void Verdicts::allow_for_benchmark(Prediction& prediction) const {
  const auto change_with = [&](bool largest_first) {
    const ReplayResult result = trial_.run_with_workspaces(largest_first);
    return (result.failure ? scenario_.available() : result.fullest.taken) - prediction.peaks.taken;
  };
  const Bytes least = std::min(change_with(false), Bytes());
  prediction.device_low = std::max(prediction.device_low + least, Bytes());
  if (prediction.device_high) *prediction.device_high += std::max(change_with(true), Bytes());
}

Prediction Verdicts::describe(const ReplayResult& actual) const {
  const ReplayResult whole = actual.failure ? trial_.run_unlimited(trial_.timing()) : actual;
  const Program& program = simulator_.program();
  const ModelInputs& inputs = simulator_.inputs();
  const int worst = whole.fullest.allocated_event;
  Prediction prediction = {.scenario = scenario_,
                           .covers = coverage_text(simulator_.traced(), simulator_.summary()),
                           .allocator_settings = trial_.allocator().text,
                           .peaks = whole.fullest,
                           .devices = whole.devices,
                           .world = simulator_.world(),
                           .rank = program.trace().ranks().own(),
                           .worst_step = {program.describe(worst), inputs.at(worst),
                                          inputs.vary() || simulator_.summary().has_validation},
                           .flushes = whole.flushes,
                           .smaller_workspaces = whole.smaller_workspaces,
                           .doubts = finder_.find(trial_, whole)};
  if (actual.limit && scenario_.knows_capacity()) {
    prediction.doubts.push_back(
        {DoubtId::kMemoryFraction,
         fmt::format("the allocator is limited to {}, whatever else is free",
                     to_string(*actual.limit)),
         ErrorBound::moves_nothing()});
  }
  std::vector<Doubt> own = prediction.doubts;
  std::erase_if(own, [](const Doubt& one) { return one.kind().trait == DoubtKind::kOfRoom; });
  // The reserved peak of a roomy card is less sure than the capacity that the job needs.
  const double wider = rules().virtual_device_error - rules().capacity_error;
  const bool is_virtual = simulator_.traced().device().is_virtual();
  const ErrorBound error =
      total_bound(own) + ErrorBound::either_way(whole.fullest.taken.times(is_virtual ? wider : 0));
  const Bytes device = prediction.on_device(whole.fullest);
  prediction.device_low = std::max(device - error.less, Bytes());
  if (error.more) prediction.device_high = device + *error.more;
  if (actual.failure) {
    const int event = actual.failure->event;
    prediction.oom = {program.describe(event), *actual.failure, inputs.at(event)};
  }
  if (simulator_.is_imported())
    prediction.holders = holders_at(program, worst, whole.fullest.device);
  return prediction;
}

void Verdicts::judge(Prediction& prediction) const {
  const ErrorBound error = total_bound(prediction.doubts);
  const bool late_fails = prediction.late && !prediction.late->succeeds;
  if (prediction.oom || late_fails) {
    const std::optional<Bytes> enough = first_change(error.less, &Verdicts::always_succeeds, false);
    const bool may_succeed =
        enough || (prediction.late && (!prediction.oom || !late_fails ||
                                       first_change(error.less, &Verdicts::always_fails, true)));
    const bool is_certain = !may_succeed || (prediction.oom && was_seen_to_fail());
    prediction.verdict = is_certain ? Verdict::kOom : Verdict::kClose;
    prediction.margin = -least_change(enough ? Bytes() : error.less, enough);
  } else {
    const Bytes more = error.more.value_or(Bytes());
    const std::optional<Bytes> too_little = first_change(-more, &Verdicts::always_succeeds, true);
    prediction.verdict = too_little || !error.more ? Verdict::kClose : Verdict::kFits;
    prediction.margin = -least_change(too_little.value_or(-scenario_.available() - kPage),
                                      too_little ? Bytes() : -more);
  }
}

// Such a trace ends at the request that failed. The margin is then only what that one lacked, which
// says nothing of how near the whole job came.
bool Verdicts::was_seen_to_fail() const {
  const pb::Provenance& traced = simulator_.traced();
  const Bytes room(traced.device().capacity_bytes() - traced.device().unavailable_bytes());
  return !simulator_.is_imported() &&
         simulator_.program().trace().outcome().ending() == pb::Outcome::OUT_OF_MEMORY &&
         scenario_.available() <= room && scenario_.batch >= traced.batch() &&
         scenario_.sizes.empty() && trial_.has_traced_settings() &&
         simulator_.changes().notes.empty();
}

bool Verdicts::always_succeeds(Bytes change) const {
  return !trial_.run_with(change, trial_.timing()).failure &&
         !(simulator_.lowered().depends_on_timing &&
           trial_.run_with(change, Timing::kLate).failure);
}

bool Verdicts::always_fails(Bytes change) const {
  return trial_.run_with(change, Timing::kEarly).failure &&
         trial_.run_with(change, Timing::kLate).failure;
}

std::optional<Bytes> Verdicts::first_change(Bytes band, bool (Verdicts::*test)(Bytes) const,
                                            bool outcome) const {
  for (int sample = 1; sample <= kSamplesOfError; ++sample) {
    const Bytes change = band.times(static_cast<double>(sample) / kSamplesOfError);
    if ((this->*test)(change) != outcome) return change;
  }
  return std::nullopt;
}

Bytes Verdicts::least_change(Bytes fails, std::optional<Bytes> succeeds) const {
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
