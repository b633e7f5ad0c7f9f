#include "gate/remedy_search.h"

#include <algorithm>

namespace vramcast::gate {
namespace {

// It makes all of the other's changes.
bool extends(const Option& option, const Option& other) {
  return std::ranges::all_of(other.remedies, [&](const Remedy& one) {
    return std::ranges::count(option.remedies, one.change, &Remedy::change) > 0;
  });
}

std::vector<Option> options_with_less(Engine& engine, const Job& job, Bytes held_back) {
  const Scenario scenario = engine.scenario_of(job);
  if (scenario.available() <= held_back) return {};
  Job tighter = job;
  tighter.machine.taken = job.machine.taken.value_or(Bytes()) + held_back;
  std::vector<Option> options = advise_on(engine, tighter, {}).options;
  std::erase_if(options, [&](const Option& one) {
    return one.remedies.empty() || one.needs_hardware() ||
           one.prediction.scenario.batch != scenario.batch;
  });
  if (held_back == Bytes()) return options;
  for (Option& option : options) {
    option.job.machine.taken = job.machine.taken;
    option.prediction = engine.predict(option.job);
  }
  return options;
}

}  // namespace

std::vector<Option> find_remedies(Engine& engine, const Job& job, std::span<const Bytes> held_back,
                                  const std::function<bool(const Prediction&)>& passes) {
  constexpr size_t kMostRemedies = 3;
  std::vector<Option> found;
  for (const Bytes less : held_back) {
    for (Option& option : options_with_less(engine, job, less)) {
      const auto is_within = [&](const Option& known) { return extends(option, known); };
      if (passes(option.prediction) && std::ranges::none_of(found, is_within)) {
        found.push_back(std::move(option));
      }
    }
    if (!std::ranges::all_of(found, &Option::changes_results)) break;
  }
  std::ranges::stable_sort(found, {}, &Option::changes_results);
  found.resize(std::min(found.size(), kMostRemedies));
  return found;
}

}  // namespace vramcast::gate
