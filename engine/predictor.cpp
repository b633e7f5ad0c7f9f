#include "engine/predictor.h"

#include "base/limits.h"
#include "base/search.h"
#include "engine/hindrances.h"
#include "engine/ranks/rank_verdicts.h"

namespace vramcast {

Scenario with_size(Scenario scenario, const std::string& name, std::int64_t value) {
  if (name == kBatchName) {
    scenario.batch = value;
  } else {
    scenario.sizes[name] = std::to_string(value);
  }
  return scenario;
}

Predictor::Predictor(const pb::Trace& trace, CudnnOracle& oracle, ChangeNotes notes)
    : simulator_(trace, oracle, std::move(notes)) {}

Prediction Predictor::predict(const Scenario& scenario) {
  std::vector<KindPrediction> kinds = {{&simulator_.program().trace(), predict_own_rank(scenario)}};
  for (const auto& other : others_) {
    kinds.push_back({&other->simulator_.program().trace(), other->predict_own_rank(scenario)});
  }
  return of_whole_job(std::move(kinds));
}

Prediction Predictor::predict_own_rank(const Scenario& scenario) {
  const Trial trial(simulator_, scenario);
  Prediction prediction = Verdicts(simulator_, finder_, trial).predict();
  const double spilled = static_cast<double>(prediction.spilled.count()) /
                         static_cast<double>(prediction.peaks.taken.count() + 1);
  const TimedStep timed = simulator_.time_step(scenario, trial.sized(), std::min(spilled, 1.0));
  prediction.time = timed.time;
  prediction.doubts.insert(prediction.doubts.end(), timed.doubts.begin(), timed.doubts.end());
  if (const auto hindrance =
          why_not_rerun(*origin_, simulator_.summary(), asked_, scenario.batch)) {
    advise_in_place_of_retrace(prediction.doubts, *hindrance);
  }
  return prediction;
}

bool Predictor::surely_fits(const Scenario& scenario) {
  return holds_on_every_rank(scenario, Effort::kAskCudnn, &Verdicts::surely_fits);
}

bool Predictor::holds_on_every_rank(const Scenario& scenario, Effort effort, Test test) {
  return (Verdicts(simulator_, finder_, Trial(simulator_, scenario, effort)).*test)() &&
         std::ranges::all_of(others_, [&](const auto& other) {
           return other->holds_on_every_rank(scenario, effort, test);
         });
}

// Estimated workspaces find the neighbourhood, so that cuDNN is asked about few sizes.
std::int64_t Predictor::largest(const Scenario& scenario, const std::string& name,
                                Standard standard, std::int64_t start, std::int64_t limit) {
  if (name == kBatchName) simulator_.require_batch();
  const Test test = standard == Standard::kFits ? &Verdicts::surely_fits : &Verdicts::succeeds;
  for (const Effort effort : {Effort::kEstimate, Effort::kAskCudnn}) {
    start = largest_near(start, limit, [&](std::int64_t value) {
      return holds_on_every_rank(with_size(scenario, name, value), effort, test);
    });
  }
  return start;
}

SizeLimits Predictor::limits(const Scenario& scenario, const std::string& name) {
  const pb::Trace& trace = simulator_.program().trace();
  // Without laws, the first trial says so.
  const std::optional<int> index = size_index(trace, name);
  std::int64_t traced = index ? trace.further_runs().sizes(*index).value() : 1;
  if (name == kBatchName) traced = simulator_.traced().batch() * simulator_.changes().batch_parts;
  const std::int64_t most = largest(scenario, name, Standard::kRuns, traced, kLargestBatch);
  return {name, most, largest(scenario, name, Standard::kFits, most, most)};
}

}  // namespace vramcast
