#include "cli/answerer.h"

#include <fmt/core.h>

#include "base/limits.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/rerun.h"
#include "cli/what_if_flags.h"
#include "simulator/search.h"
#include "tracer/launcher/launcher.h"
#include "tracer/launcher/recipe.h"

namespace vramcast::cli {

Answerer::Answerer(const SimulateFlags& flags, WhatIfSimulator& simulator, CudnnOracle& oracle)
    : flags_(flags), oracle_(oracle), simulator_(simulator) {
  if (!flags.verify && !flags.retrace) return;
  program_ = simulator.as_traced().tree().trace().provenance();
  pb::Recipe& recipe = *program_.mutable_recipe();
  for (const std::string& scale : list_items(flags.scales)) set_scale(recipe, scale);
  unmade_ = flags_beyond(recipe, flags.what_ifs);
  if (unmade_.empty()) add_to_recipe(flags.what_ifs, recipe);
}

template <typename Ask>
auto Answerer::afresh(const Scenario& scenario, Ask ask) {
  const LoadedTrace trace = retrace(program_, scenario);
  WhatIfSimulator fresh(*trace, unmade_.empty() ? WhatIfs() : simulator_.asked(), oracle_);
  return ask(fresh.on(*scenario.gpu));
}

Answer Answerer::answer(Scenario scenario) && {
  Answer answer;
  if (flags_.max_batch) {
    answer.limits = find_limits(scenario);
    if (flags_.batches.empty())
      scenario.batch = std::max<std::int64_t>(answer.limits->max_batch, 1);
  }
  answer.prediction =
      flags_.retrace ? predict_afresh(scenario) : simulator_.on(*scenario.gpu).predict(scenario);
  if (flags_.verify) add_verification(answer);
  return answer;
}

Prediction Answerer::predict_afresh(const Scenario& scenario) {
  return afresh(scenario, [&](Simulator& fresh) { return fresh.predict(scenario); });
}

BatchLimits Answerer::limits_by_retracing(Scenario scenario) {
  const auto limits = [&](Simulator& from) {
    return from.can_change_batch() ? std::optional(from.batch_limits(scenario)) : std::nullopt;
  };
  const bool is_changed = simulator_.asked().any() || !flags_.scales.empty();
  if (const auto rough =
          is_changed ? afresh(scenario, limits) : limits(simulator_.on(*scenario.gpu))) {
    // From a trace this near the limit, on this card, there is next to nothing left to scale.
    scenario.batch = std::max<std::int64_t>(rough->max_batch, 2);
    if (const auto nearer = afresh(scenario, limits)) return *nearer;
  }
  std::map<std::int64_t, Prediction> known;
  const auto at = [&](std::int64_t batch) -> const Prediction& {
    scenario.batch = batch;
    if (!known.contains(batch)) known[batch] = predict_afresh(scenario);
    return known[batch];
  };
  const std::int64_t most = largest_near(program_.batch(), kLargestBatch,
                                         [&](std::int64_t batch) { return !at(batch).oom; });
  return {most, largest_near(most, most, [&](std::int64_t batch) {
            return at(batch).verdict == Verdict::kFits;
          })};
}

BatchLimits Answerer::find_limits(Scenario scenario) {
  BatchLimits limits = flags_.retrace ? limits_by_retracing(scenario)
                                      : simulator_.on(*scenario.gpu).batch_limits(scenario);
  if (flags_.verify && unmade_.empty() && takes_batch(program_.recipe())) {
    const std::int64_t predicted = limits.max_batch;
    try {
      limits.max_batch = largest_near(predicted, predicted, [&](std::int64_t batch) {
        scenario.batch = batch;
        return verified(scenario).fits;
      });
    } catch (const ProgramRefusal&) {
      return limits;  // add_verification() says why
    }
    limits.safe_batch = std::min(limits.safe_batch, limits.max_batch);
  }
  return limits;
}

const Verified& Answerer::verified(const Scenario& scenario) {
  const auto known = verified_.find(scenario.batch);
  if (known != verified_.end()) return known->second;
  return verified_[scenario.batch] = verify(program_, scenario);
}

void Answerer::add_verification(Answer& answer) {
  Prediction& prediction = answer.prediction;
  if (!unmade_.empty()) {
    prediction.doubts.push_back(
        {DoubtId::kNotVerified,
         fmt::format(
             "{} cannot be made for real in a command; edit the program, and trace it again",
             joined(unmade_, " and ")),
         ErrorBound::moves_nothing()});
    return;
  }
  if (!can_rerun(program_, prediction.scenario.batch)) {
    prediction.doubts.push_back(
        {DoubtId::kNotVerified,
         "the command has no {bs}, so it cannot be run at another batch size",
         ErrorBound::moves_nothing()});
    return;
  }
  try {
    answer.verified = verified(prediction.scenario);
  } catch (const ProgramRefusal& refusal) {
    prediction.doubts.push_back(
        {DoubtId::kNotVerified, refusal.what(), ErrorBound::moves_nothing()});
    return;
  }
  if (answer.verified->own_settings) {
    prediction.doubts.push_back({DoubtId::kNotVerified,
                                 "the program sets the allocator's variable itself, to '" +
                                     *answer.verified->own_settings +
                                     "', so --alloc-conf had no effect on it",
                                 ErrorBound::moves_nothing()});
    answer.verified.reset();
    return;
  }
  const auto agrees = [&] { return answer.verified->fits != prediction.oom.has_value(); };
  if (agrees()) return;
  if (!flags_.retrace) prediction = predict_afresh(prediction.scenario);
  if (!agrees()) prediction.verdict = Verdict::kClose;
  prediction.doubts.push_back(
      {DoubtId::kContradicted,
       "the run of --verify ended the other way than the replay, so the answer is from a new trace",
       ErrorBound::moves_nothing()});
}

}  // namespace vramcast::cli
