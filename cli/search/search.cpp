#include <charconv>
#include <cmath>

#include "base/installation.h"
#include "base/text.h"
#include "cli/advised.h"
#include "cli/commands.h"
#include "cli/question.h"
#include "cli/search/search_file.h"
#include "cli/search/searched.h"
#include "cli/terminal.h"
#include "job/fields.h"
#include "job/recipe.h"

namespace vramcast::cli {
namespace {

// With what follows it.
std::pair<double, std::string> leading_number(std::string_view text) {
  text = trimmed(text);
  double number = 0;
  const auto read = std::from_chars(text.begin(), text.end(), number);
  return {read.ec == std::errc() ? number : 0, lower_case(trimmed({read.ptr, text.end()}))};
}

// The flag's, and then the catalogue's.
std::map<const Gpu*, double> read_prices(const std::vector<std::string>& uses) {
  std::map<const Gpu*, double> prices;
  for (const std::string& item : list_items(uses)) {
    const size_t equals = item.find('=');
    const auto [cost, rest] =
        leading_number(equals == std::string::npos ? "" : item.substr(equals + 1));
    if (!rest.empty() || !(cost >= kLeastPrice && cost <= kHighestPrice)) {
      throw InputError(
          "--price takes a card and a number above 0, with a point and no currency, as in "
          "h100=2.9, not '{}'",
          item);
    }
    const Gpu& gpu = find_gpu(item.substr(0, equals));
    if (!prices.emplace(&gpu, cost).second) throw InputError("--price names {} twice", gpu.id);
  }
  return prices;
}

std::optional<RunLength> read_length(const SearchFlags& flags) {
  if (flags.samples && flags.tokens) throw InputError("give --samples or --tokens, not both");
  const Flag& given = flags.tokens ? flags.tokens : flags.samples;
  if (!given) return std::nullopt;
  const auto [number, unit] = leading_number(*given);
  const size_t power = unit.empty()      ? 0
                       : unit.size() > 1 ? std::string::npos
                                         : std::string(" kmbt").find(unit);
  const double count = power == std::string::npos ? 0 : number * std::pow(1000, power);
  if (!(count >= 1 && count <= 1e18)) {
    throw InputError("--{} takes a count, such as 50000, 1.2M or 15B, not '{}'",
                     flags.tokens ? "tokens" : "samples", *given);
  }
  return RunLength{count, flags.tokens.has_value()};
}

// With no --gpu, the cards that have prices.
TypedOptions with_usual_values(const SearchFlags& flags,
                               const std::map<const Gpu*, double>& prices) {
  TypedOptions typed = flags.options;
  const auto is_given = [&](const std::string& name) {
    return typed.contains(name) || std::ranges::any_of(flags.over, [&](const std::string& one) {
             return trimmed(one.substr(0, one.find('='))) == name;
           });
  };
  if (!is_given("gpu")) {
    for (const auto& [gpu, price] : prices) typed["gpu"].push_back(gpu->id);
    typed.try_emplace("gpu", 1,
                      environment_variable("VRAMCAST_GPU").value_or(std::string(kDefaultGpu)));
  }
  const bool has_batch = !typed_recipe(flags.workload, flags.command).workload.empty() ||
                         has_placeholder(flags.command, kBatchName);
  const bool varies_batch = flags.max == kBatchName || is_given("global-batch");
  if (!has_batch && varies_batch) {
    throw InputError(
        "the search cannot change this command's batch size; put {{bs}} where it takes one, as in "
        "`-- python train.py -b {{bs}}`");
  }
  if (has_batch && !is_given("bs") && !is_given("global-batch")) {
    typed["bs"] = {flags.max == kBatchName ? "2" : "1"};
  }
  return typed;
}

Goal read_goal(const SearchFlags& flags, const Space& space, std::map<const Gpu*, double> prices) {
  bool are_priced = true;
  for (const SetUp& one : space.set_ups) {
    const Gpu* gpu = one.job.machine.gpu;
    if (gpu->price) prices.try_emplace(gpu, *gpu->price);
    are_priced &= prices.contains(gpu);
    if (!has_placeholder(one.job.recipe.words, kBatchName) && !one.job.recipe.words.empty() &&
        one.job.sizes.batch != space.set_ups.front().job.sizes.batch) {
      throw InputError(
          "--bs takes a list only if the command has {{bs}} where it takes its batch size");
    }
  }
  const auto choices =
      fields::one_of<Best>({{"time", Best::kTime}, {"cost", Best::kCost}, {"gpus", Best::kGpus}});
  return {.best = choices.parse(flags.best.value_or(are_priced ? "cost" : "gpus"), "--best"),
          .max = flags.max,
          .prices = std::move(prices),
          .same_results = flags.same_results,
          .has_remedies = !flags.no_remedies,
          .seconds = flags.time_limit ? parse_time_limit(flags.time_limit) : kTimeLimitWithRuns};
}

void write_best_plan(const std::string& path, Searched& searched) {
  const auto planned = std::ranges::find_if(
      searched.found.options, [](const Choice& one) { return one.fits() && one.has_plan(); });
  if (planned == searched.found.options.end())
    return say("no option has a plan to write to " + path);
  if (const auto earlier = write_plan(path, planned->plan_file(searched.found.traced))) {
    say("the plan that was there is now " + earlier->filename().string());
  }
  searched.planned = &*planned;
  searched.plan_path = path;
}

}  // namespace

ExitCode search(const SearchFlags& flags) {
  if (flags.workload.has_value() != flags.command.empty()) {
    throw InputError(
        "name either a workload or a command: `vramcast search yolov3 --max bs`, or "
        "`vramcast search --max bs -- python train.py -b {{bs}}`");
  }
  std::map<const Gpu*, double> prices = read_prices(flags.prices);
  const Space space = read_space(with_usual_values(flags, prices),
                                 typed_recipe(flags.workload, flags.command), flags.over);
  const Goal goal = read_goal(flags, space, std::move(prices));
  const std::optional<RunLength> length = read_length(flags);
  const WorkerBudget budget = read_budget(flags.processes, flags.host_memory);
  if (flags.plan) check_plan_output(*flags.plan);
  std::optional<OutputFile> output;
  if (flags.output) output.emplace(*flags.output, kSearchOutput);

  Searched searched = {space, goal, vramcast::search(space, goal, budget, say), length};
  if (const auto& options = searched.found.options;
      length && !options.empty() && !searched.hours_of(options.front())) {
    say(fmt::format("there are no hours, since the {} a second are not known",
                    length->is_of_tokens ? "tokens" : "samples"));
  }
  if (flags.plan) write_best_plan(*flags.plan, searched);
  if (flags.json) {
    print_json(search_json(searched));
  } else {
    print_searched(searched);
  }
  if (output) write_search(*output, search_json(searched));
  return std::ranges::any_of(searched.found.options, &Choice::fits) ? kAnswered : kDoesNotFit;
}

}  // namespace vramcast::cli
