#include "cli/gate/remedy_search.h"

#include <algorithm>

namespace vramcast::cli::gate {
namespace {

// It makes all of the other's changes.
bool extends(const Option& option, const Option& other) {
  return std::ranges::all_of(other.remedies, [&](const Remedy& one) {
    return std::ranges::count(option.remedies, one.change, &Remedy::change) > 0;
  });
}

std::vector<Option> options_with_less(WhatIfSimulator& simulator, const Scenario& scenario,
                                      Bytes held_back) {
  Scenario tighter = scenario;
  tighter.taken += held_back;
  if (tighter.available() <= Bytes()) return {};
  std::vector<Option> options = advise_on(simulator, tighter, {}).options;
  std::erase_if(options, [&](const Option& one) {
    return one.remedies.empty() || one.needs_hardware() ||
           one.variant.scenario.batch != scenario.batch;
  });
  if (held_back == Bytes()) return options;
  for (Option& option : options) {
    Scenario& own = option.variant.scenario;
    own.taken = scenario.taken;
    option.prediction = simulator.changed(option.variant.what_ifs, *own.gpu)->predict(own);
  }
  return options;
}

}  // namespace

std::vector<Option> find_remedies(WhatIfSimulator& simulator, const Scenario& scenario,
                                  std::span<const Bytes> held_back,
                                  const std::function<bool(const Prediction&)>& passes) {
  constexpr size_t kMostRemedies = 3;
  std::vector<Option> found;
  for (const Bytes less : held_back) {
    for (Option& option : options_with_less(simulator, scenario, less)) {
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

}  // namespace vramcast::cli::gate
