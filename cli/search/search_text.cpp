#include <algorithm>
#include <functional>

#include "base/text.h"
#include "cli/answer.h"
#include "cli/search/searched.h"
#include "cli/terminal.h"

namespace vramcast::cli {
namespace {

using Shown = std::vector<const Choice*>;

struct Column {
  std::string heading;
  char alignment;
  std::function<std::string(const Choice&)> text;  // empty if there is nothing to say
};

std::string figure(std::optional<double> number) {
  if (!number) return "";
  return *number < 0.1 ? fmt::format("{:.2g}", *number) : three_figures(*number);
}

std::optional<double> rate_of(const Choice& choice, double StepTime::*count) {
  const std::optional<StepTime>& time = choice.prediction.time;
  return time ? time->rate_of(*time.*count) : std::nullopt;
}

void add_cost_columns(const Searched& searched, const Choice& first, std::vector<Column>& columns) {
  const auto for_hours = [](const Choice& one, std::optional<double> hours) {
    return figure(hours && one.cost_per_hour ? std::optional(*hours * *one.cost_per_hour)
                                             : std::nullopt);
  };
  columns.push_back({"cost/hour", 'r', [=](const Choice& one) { return for_hours(one, 1); }});
  if (searched.length) {
    columns.push_back(
        {"hours", 'r', [&](const Choice& one) { return figure(searched.hours_of(one)); }});
    columns.push_back({"cost", 'r', [=, &searched](const Choice& one) {
                         return for_hours(one, searched.hours_of(one));
                       }});
    return;
  }
  const bool has_tokens = rate_of(first, &StepTime::tokens).has_value();
  columns.push_back(
      {has_tokens ? "cost/M tokens" : "cost/M samples", 'r', [=](const Choice& one) {
         const auto rate = rate_of(one, has_tokens ? &StepTime::tokens : &StepTime::samples);
         return for_hours(one, rate ? std::optional(1e6 / *rate / 3600) : std::nullopt);
       }});
}

std::vector<Column> columns_of(const Searched& searched, const Choice& first) {
  const auto count = [](std::int64_t number) { return number > 0 ? std::to_string(number) : ""; };
  std::vector<Column> columns = {
      {"gpu", 'l', [](const Choice& one) { return one.job.machine.gpu->id; }},
      {"memory", 'r',
       [](const Choice& one) {
         return one.job.machine.capacity ? to_string(*one.job.machine.capacity) : "";
       }},
      {"GPUs", 'r', [=](const Choice& one) { return count(one.job.changes.gpus()); }},
      {"batch", 'r', [=](const Choice& one) { return count(one.prediction.scenario.batch); }}};
  for (const auto& entry : values_of(searched.space, first)) {
    columns.push_back({entry.first, 'r', [&searched, name = entry.first](const Choice& one) {
                         return values_of(searched.space, one)[name];
                       }});
  }
  columns.insert(columns.end(),
                 {{"verdict", 'l',
                   [](const Choice& one) {
                     return verdict_name(one.prediction.verdict) +
                            std::string(one.is_confirmed ? ", run" : "");
                   }},
                  {"peak", 'r',
                   [](const Choice& one) {
                     return to_string(one.prediction.on_device(one.prediction.peaks));
                   }},
                  {"step", 'r',
                   [](const Choice& one) {
                     return one.prediction.time ? duration_text(one.prediction.time->step) : "";
                   }},
                  {"samples/s", 'r',
                   [](const Choice& one) { return figure(rate_of(one, &StepTime::samples)); }},
                  {"tokens/s", 'r',
                   [](const Choice& one) { return figure(rate_of(one, &StepTime::tokens)); }}});
  add_cost_columns(searched, first, columns);
  columns.push_back({"changes", 'l', [](const Choice& one) {
                       return one.remedies.empty() ? "" : one.changes_text();
                     }});
  return columns;
}

void print_choices(const Searched& searched, const Shown& shown) {
  std::vector<std::vector<std::string>> rows = {{""}};
  for (const Choice* one : shown) {
    rows.push_back(
        {fmt::format("{}.{}", rows.size(), one->is_unbeaten && !searched.goal.max ? "*" : " ")});
  }
  std::string alignment = "r";
  for (const Column& column : columns_of(searched, *shown.front())) {
    if (std::ranges::all_of(shown, [&](const Choice* one) { return column.text(*one).empty(); }))
      continue;
    alignment += column.alignment;
    rows[0].push_back(column.heading);
    for (size_t i = 0; i < shown.size(); ++i) {
      const std::string text = column.text(*shown[i]);
      rows[i + 1].push_back(text.empty() ? "-" : text);
    }
  }
  print_line();
  print_table(rows, alignment);
}

void print_how(const Searched& searched, size_t number, const Choice& choice) {
  print_line();
  print_paragraph(fmt::format("{}. {}", number, describe(searched.space, choice)));
  print_line("   " + command_of(choice.job));
  if (!choice.job.recipe.words.empty()) {
    const bool says_how = choice.job.changes.parallel && !choice.set_up->job.changes.parallel;
    if (choice.job.changes.gpus() > 1 && !says_how) {
      print_paragraph(fmt::format("Start it as {} ranks.", choice.job.changes.gpus()), "   ");
    }
    for (const std::string& edit : searched.edits_of(choice)) print_paragraph(edit, "   ");
  }
  for (const Remedy& remedy : choice.remedies) {
    if (remedy.is_plan() && choice.job.recipe.words.empty() && searched.planned != &choice) {
      print_paragraph("`--plan` writes the plan of the best option that has one.", "   ");
    }
    if (!remedy.effect.empty())
      print_paragraph("It changes the results: " + remedy.effect + ".", "   ");
  }
  if (!choice.note.empty()) print_paragraph("Note: " + choice.note, "   ");
}

void print_options(const Searched& searched) {
  constexpr size_t kMostRows = 12;
  const std::vector<Choice>& options = searched.found.options;
  Shown shown;
  size_t others =
      kMostRows -
      std::min<size_t>(std::ranges::count(options, true, &Choice::is_unbeaten), kMostRows);
  for (const Choice& one : options) {
    if (!one.is_unbeaten && !shown.empty() && others == 0) continue;
    others -= one.is_unbeaten || others == 0 ? 0 : 1;
    shown.push_back(&one);
  }
  print_choices(searched, shown);
  print_line();
  print_paragraph(fmt::format(
      "\"run\": that very job was run, on a virtual card that can run out.{}{}",
      searched.goal.max ? ""
                        : " The others are replays. *: no other is as good in GPUs, time and cost.",
      shown.size() < options.size()
          ? fmt::format(" --json has {} more.", options.size() - shown.size())
          : ""));
  for (size_t i = 0; i < shown.size(); ++i) print_how(searched, i + 1, *shown[i]);
}

void print_left_out(const Searched& searched) {
  const Found& found = searched.found;
  const size_t judged = found.options.size() + found.rejected.size();
  std::vector<std::string> cards;
  for (const Choice& one : found.rejected) {
    const Gpu* gpu = one.job.machine.gpu;
    const auto has_card = [&](const Choice& other) { return other.job.machine.gpu == gpu; };
    if (std::ranges::none_of(found.options, has_card) && std::ranges::count(cards, gpu->id) == 0) {
      cards.push_back(gpu->id);
    }
  }
  std::vector<std::string> sentences;
  if (!found.rejected.empty() && !found.options.empty()) {
    sentences.push_back(
        fmt::format("Memory runs out in {}{}.", counted(std::ssize(found.rejected), "set-up"),
                    cards.empty() ? "" : ", and nothing was found for " + joined(cards, ", ")));
  }
  if (judged < searched.space.set_ups.size() && !found.options.empty()) {
    sentences.push_back(fmt::format(
        "There is no verdict on {} that failed, or could not fit or win.",
        counted(std::ssize(searched.space.set_ups) - static_cast<std::int64_t>(judged), "set-up")));
  }
  if (!sentences.empty()) print_line();
  if (!sentences.empty()) print_paragraph(joined(sentences, " "));
  if (found.failures.empty()) return;
  print_line();
  print_line("These runs failed:");
  for (const Failure& one : found.failures) {
    if (&*std::ranges::find(found.failures, one.error, &Failure::error) != &one) continue;
    const auto more = std::ranges::count(found.failures, one.error, &Failure::error) - 1;
    print_line("  " + trace_command(one.job));
    print_paragraph(one.error + (more > 0 ? fmt::format(" (also in {} more)", more) : ""), "     ");
  }
}

}  // namespace

void print_searched(const Searched& searched) {
  const Found& found = searched.found;
  constexpr std::array kGoals = {"the fastest", "the cheapest", "the fewest GPUs"};
  print_paragraph(fmt::format(
      "{}: {} of {}, in {}", searched.title(),
      searched.goal.max ? "the largest " + *searched.goal.max
                        : kGoals.at(static_cast<size_t>(searched.goal.best)),
      counted(std::ssize(searched.space.set_ups), "set-up"), counted(found.runs, "run")));
  if (found.timed_out)
    print_line("Time ran out; these are the best so far. --time-limit gives more.");
  if (found.was_interrupted) print_line("It was interrupted; these are the best so far.");
  if (!found.obstacles.empty()) {
    print_line();
    print_line("Nothing was found that fits for sure.");
    for (const std::string& sentence : found.obstacles) print_paragraph(sentence);
  }
  if (!found.options.empty()) print_options(searched);
  print_left_out(searched);
  if (searched.planned != nullptr) print_line("Wrote " + searched.plan_path);
}

}  // namespace vramcast::cli
