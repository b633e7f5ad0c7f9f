#include "cli/what_if_flags.h"

#include <algorithm>
#include <map>

#include "base/input_error.h"
#include "base/limits.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/plan_file.h"
#include "simulator/catalogue/card.h"
#include "tracer/launcher/recipe.h"

namespace vramcast::cli {
namespace {

std::string normal(std::string_view text) { return lower_case(trimmed(text)); }

// `names` are in the order of the enum.
template <typename Enum>
Enum choice(std::string_view text, const char* flag, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, normal(text));
  if (found == names.end()) {
    throw InputError("{} must be one of {}, not '{}'", flag, joined(names, ", "), text);
  }
  return static_cast<Enum>(found - names.begin());
}

OptimizerChoice parse_optimizer(const std::string& text) {
  const size_t colon = text.find(':');
  OptimizerChoice chosen = {choice<OptimizerChoice::Kind>(
      text.substr(0, colon), "--optimizer", {"sgd", "sgd-momentum", "adam", "adamw"})};
  if (colon == std::string::npos) return chosen;
  chosen.form =
      choice<OptimizerChoice::Form>(text.substr(colon + 1), "what follows : in --optimizer",
                                    {"foreach", "single", "fused", "in-backward"});
  return chosen;
}

std::vector<std::string> patterns(const std::vector<std::string>& items, const char* flag) {
  if (std::ranges::count(items, "") > 0) throw InputError("{} has an empty pattern", flag);
  return items;
}

// --checkpoint takes patterns and plans alike.
PlanFile recomputation_of(const WhatIfFlags& flags) {
  PlanFile all;
  std::vector<PlanFile> parts;
  if (flags.plan) parts.push_back(read_plan(*flags.plan));
  for (const std::string& use : flags.checkpoint) {
    parts.push_back(normal(use).ends_with(".json") ? read_plan(use)
                                                   : PlanFile{.patterns = list_items({use})});
  }
  for (const PlanFile& part : parts) {
    for (const std::string& one : patterns(part.patterns, "--checkpoint"))
      all.patterns.push_back(one);
    if (part.plan.model.empty()) continue;
    if (parts.size() > 1 || !part.patterns.empty()) {
      throw InputError("a plan from `advise` stands alone; leave out the other patterns or plans");
    }
    all = part;
  }
  return all;
}

std::map<std::string, std::string> recipe_options(const WhatIfFlags& flags) {
  std::map<std::string, std::string> options;
  for (const auto& [name, value] : {std::pair{"amp", &flags.amp},
                                    {"optimizer", &flags.optimizer},
                                    {"parallel", &flags.parallel},
                                    {"accumulate", &flags.accumulate},
                                    {"cuda-graphs", &flags.graphs}}) {
    if (*value) options[name] = normal(**value);
  }
  const PlanFile file = recomputation_of(flags);
  if (!file.plan.model.empty())
    options["plan"] = plan_text({.plan = file.plan, .needs = file.needs});
  for (const auto& [name, list] :
       {std::pair{"freeze", patterns(list_items(flags.freeze), "--freeze")},
        {"checkpoint", file.patterns}}) {
    if (!list.empty()) options[name] = joined(list, ",");
  }
  return options;
}

}  // namespace

WhatIfs parse_what_ifs(const WhatIfFlags& flags) {
  const PlanFile file = recomputation_of(flags);
  WhatIfs asked = {.freeze = patterns(list_items(flags.freeze), "--freeze"),
                   .checkpoint = file.patterns,
                   .plan = file.plan};
  if (flags.amp) asked.amp = choice<Precision>(*flags.amp, "--amp", {"off", "fp16", "bf16"});
  if (flags.optimizer) asked.optimizer = parse_optimizer(*flags.optimizer);
  if (flags.accumulate)
    asked.accumulate = parse_count(*flags.accumulate, "--accumulate", kLargestBatch);
  if (flags.graphs) {
    asked.graphs =
        choice<GraphMode>(*flags.graphs, "--cuda-graphs", {"whole", "split", "alternate", "off"});
  }
  if (flags.parallel && !flags.world)
    throw InputError("--parallel needs the number of GPUs; add --world N");
  if (flags.world) {
    asked.parallel =
        choice<Parallelism>(flags.parallel.value_or("ddp"), "--parallel", {"dp", "ddp", "fsdp"});
    asked.world =
        parse_count(*flags.world, "--world",
                    asked.parallel == Parallelism::kDataParallel ? kMostDevices : kLargestWorld);
  }
  return asked;
}

std::vector<std::string> what_if_names(const WhatIfFlags& flags) {
  std::vector<std::string> names;
  for (const auto& [name, value] : recipe_options(flags)) {
    names.push_back(name == "plan" ? "a plan" : fmt::format("--{} {}", name, value));
  }
  if (flags.world) names.push_back("--world " + *flags.world);
  return names;
}

void add_to_recipe(const WhatIfFlags& flags, pb::Recipe& recipe) {
  auto& options = *recipe.mutable_workload_options();
  for (const auto& [name, value] : recipe_options(flags)) {
    std::string& option = options[name];
    const bool is_list = name == "freeze" || name == "checkpoint";
    option = is_list && !option.empty() ? fmt::format("{},{}", option, value) : value;
  }
  if (!flags.world) return;
  const bool is_one_process = flags.parallel && normal(*flags.parallel) == "dp";
  const auto count = static_cast<std::int32_t>(
      parse_count(*flags.world, "--world", is_one_process ? kMostDevices : kLargestWorld));
  recipe.set_world(is_one_process ? 0 : count);
  recipe.set_devices(is_one_process ? count : 0);
  if (!flags.parallel) options.erase("parallel");
}

std::vector<std::string> flags_beyond(const pb::Recipe& recipe, const WhatIfFlags& flags) {
  if (!recipe.workload().empty()) return {};
  std::vector<std::string> names;
  for (const auto& [name, value] : recipe_options(flags)) {
    if (!is_for_any_program(name)) names.push_back("--" + name);
  }
  if (flags.world && !flags.parallel) names.emplace_back("--world");
  return names;
}

}  // namespace vramcast::cli
