#include <charconv>

#include "base/secrets.h"
#include "base/text.h"
#include "cli/advised.h"
#include "cli/search/searched.h"
#include "job/recipe.h"

namespace vramcast::cli {
namespace {

constexpr double kHour = 3600;
constexpr std::int64_t kUsualNode = 8;

std::string variables_of(const Job& job) {
  const std::optional<std::string>& settings = job.machine.allocator_settings;
  return settings ? "PYTORCH_CUDA_ALLOC_CONF=" + shell_line({&*settings, 1}) + " " : "";
}

std::vector<std::string> shown_program(const Recipe& recipe) {
  return recipe.words.empty() ? std::vector{recipe.workload}
                              : Secrets(recipe.words).shown_command();
}

// Where its launcher is told how many to start on one machine.
void give_ranks_to_launcher(std::vector<std::string>& words, std::int64_t ranks) {
  for (size_t i = 0; i < words.size(); ++i) {
    for (const std::string flag :
         {"--nproc-per-node", "--nproc_per_node", "--num_processes", "--num_gpus"}) {
      if (words[i].starts_with(flag + "=")) words[i] = fmt::format("{}={}", flag, ranks);
      if (words[i] == flag && i + 1 < words.size()) words[i + 1] = std::to_string(ranks);
    }
  }
}

// A whole number is one in JSON too.
Json value_json(const std::string& text) {
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return std::to_string(number) == text ? Json(number) : Json(text);
}

Json choice_json(const Searched& searched, const Choice& choice) {
  const Job& job = choice.job;
  const std::optional<StepTime>& time = choice.prediction.time;
  Json object = outcome_json(choice.prediction);
  Json sizes = Json::object();
  for (const auto& [name, value] : values_of(searched.space, choice))
    sizes[name] = value_json(value);
  Json changes = Json::array();
  Json effects = Json::array();
  for (const Remedy& remedy : choice.remedies) {
    changes.push_back(remedy.change);
    if (!remedy.effect.empty()) effects.push_back(remedy.effect);
  }
  const std::optional<double> hours = searched.hours_of(choice);
  object.update(
      {{"world", job.changes.gpus()},
       {"micro_batch", or_null(micro_batch_of(job))},
       {"capacity_bytes", choice.prediction.scenario.capacity.count()},
       {"sizes", sizes},
       {"changes", changes},
       {"edits", searched.edits_of(choice)},
       {"effects", effects},
       {"changes_results", choice.changes_results()},
       {"samples_per_second", time ? or_null(time->rate_of(time->samples)) : Json()},
       {"tokens_per_second", time ? or_null(time->rate_of(time->tokens)) : Json()},
       {"cost_per_hour", or_null(choice.cost_per_hour)},
       {"hours", or_null(hours)},
       {"cost", hours && choice.cost_per_hour ? Json(*hours * *choice.cost_per_hour) : Json()},
       {"confirmed", choice.is_confirmed},
       {"unbeaten", choice.is_unbeaten},
       {"command", command_of(job)},
       {"trace_command", trace_command(job)},
       {"plan", choice.has_plan() ? Json::parse(plan_text({job.changes.plan})) : Json()},
       {"note", or_null(choice.note)}});
  return object;
}

}  // namespace

std::optional<double> Searched::hours_of(const Choice& choice) const {
  const std::optional<StepTime>& time = choice.prediction.time;
  if (!length || !time) return std::nullopt;
  const std::optional<double> rate =
      time->rate_of(length->is_of_tokens ? time->tokens : time->samples);
  return rate ? std::optional(length->count / *rate / kHour) : std::nullopt;
}

std::vector<std::string> Searched::edits_of(const Choice& choice) const {
  std::vector<std::string> edits;
  const auto first = std::ranges::find_if(found.options, &Choice::has_plan);
  for (const Remedy& remedy : choice.remedies) {
    if (!remedy.is_plan() ||
        (planned == nullptr && first != found.options.end() && &*first == &choice)) {
      edits.push_back(remedy.edit);
    } else if (planned == &choice) {
      edits.push_back(
          fmt::format("Call {}.", applying(choice.job.changes.plan, quoted_json(plan_path))));
    } else {
      edits.push_back(fmt::format("Save this option's `plan`, which `--json` gives, and call {}.",
                                  applying(choice.job.changes.plan, "\"plan.json\"")));
    }
  }
  return edits;
}

std::string Searched::title() const { return shell_line(shown_program(space.recipe)); }

std::string trace_command(const Job& job) {
  Job stated = job;
  if (stated.sizes.global_batch) stated.sizes.global_batch = std::exchange(stated.sizes.batch, {});
  std::vector<std::string> words = {"trace", "run", "--enforce"};
  std::ranges::move(run_words_of(stated), std::back_inserter(words));
  if (job.recipe.workload.empty()) words.emplace_back("--");
  std::ranges::move(shown_program(job.recipe), std::back_inserter(words));
  return variables_of(job) + shell_line(words);
}

std::string command_of(const Job& job) {
  if (job.recipe.words.empty()) return trace_command(job);
  Job launched = job;
  if (job.changes.world && *job.changes.world <= kUsualNode)
    give_ranks_to_launcher(launched.recipe.words, job.changes.gpus());
  return variables_of(job) + command_line_for(stored_recipe(launched), job.sizes.batch.value_or(0));
}

Json search_json(const Searched& searched) {
  const Found& found = searched.found;
  const auto listed = [&](const std::vector<Choice>& choices) {
    Json list = Json::array();
    for (const Choice& one : choices) list.push_back(choice_json(searched, one));
    return list;
  };
  Json failures = Json::array();
  for (const Failure& one : found.failures) {
    failures.push_back({{"gpu", one.job.machine.gpu->id},
                        {"trace_command", trace_command(one.job)},
                        {"error", one.error}});
  }
  constexpr std::array kBest = {"time", "cost", "gpus"};
  return {{"search", searched.title()},
          {"best", kBest.at(static_cast<size_t>(searched.goal.best))},
          {"max", or_null(searched.goal.max.value_or(""))},
          {"set_ups", searched.space.set_ups.size()},
          {"configurations", found.configurations},
          {"runs", found.runs},
          {"options", listed(found.options)},
          {"rejected", listed(found.rejected)},
          {"failures", failures},
          {"obstacles", found.obstacles},
          {"plan_file", or_null(searched.plan_path)},
          {"timed_out", found.timed_out},
          {"interrupted", found.was_interrupted}};
}

}  // namespace vramcast::cli
