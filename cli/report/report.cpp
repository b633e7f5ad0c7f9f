#include <fcntl.h>

#include "base/file.h"
#include "base/file_names.h"
#include "cli/advised.h"
#include "cli/answer_json.h"
#include "cli/explained.h"
#include "cli/report/blocks_json.h"
#include "cli/report/card_grid.h"
#include "cli/report/project_paths.h"
#include "cli/report/report_page.h"
#include "cli/search/search_file.h"
#include "cli/source_text.h"
#include "cli/terminal.h"
#include "proto/ranks.h"

namespace vramcast::cli {
namespace {

bool is_of_a_run(const Analysis& analysis) {
  return analysis.program.trace().provenance().source() == pb::Provenance::TRACED;
}

Json left_out_json(const Analysis& analysis) {
  Json list = Json::array();
  const auto add = [&](const char* part, const std::string& reason) {
    list.push_back({{"part", part}, {"reason", reason}});
  };
  if (!is_of_a_run(analysis)) {
    const std::string source = source_name(analysis.program.trace().provenance());
    const std::string way_out = "; a trace from `trace run` does";
    add("findings about the program",
        fmt::format("a {} does not say who keeps each tensor{}", source, way_out));
    add("other batch sizes",
        fmt::format("a {} does not say how tensors grow with the batch{}", source, way_out));
    add("trading time for memory",
        fmt::format("a {} does not say what can be recomputed{}", source, way_out));
  } else if (!analysis.simulator.can_change_batch()) {
    add("other batch sizes", "the trace does not show its batch; check `--bs` of `trace run`");
  }
  if (!analysis.scenario.knows_capacity()) {
    add("capacity and advice", "the recording does not name its card; give `--gpu` or `--memory`");
  }
  return list;
}

Json warnings_json(const Prediction& prediction) {
  Json list = Json::array();
  for (const Doubt& one : prediction.doubts) {
    if (one.is_warning) list.push_back(one.sentence());
  }
  return list;
}

Json rank_names_json(const Prediction& prediction) {
  Json list = Json::array();
  for (const RankVerdict& kind : prediction.ranks) list.push_back(ranks_text(kind.ranks));
  return list;
}

// What the page says in words, beside the answers.
Json setting_json(const Question& question, const Analysis& analysis) {
  const Scenario& scenario = analysis.scenario;
  const Prediction& prediction = analysis.prediction;
  const pb::Trace& trace = analysis.program.trace();
  return {{"title", question.title()},
          {"covers", prediction.covers},
          {"warnings", warnings_json(prediction)},
          {"failure_text",
           prediction.oom ? or_null(source_text(trace, prediction.oom->site.source)) : Json()},
          {"rank_names", rank_names_json(prediction)},
          {"drawn_rank", trace.ranks().own()},
          {"version", VRAMCAST_VERSION},
          {"what_ifs", flags_of({.changes = question.jobs.front().changes})},
          {"is_full_trace", is_of_a_run(analysis)},
          {"card",
           {{"name", scenario.gpu->id.empty() ? Json() : Json(scenario.gpu->card.name)},
            {"spill_bytes", scenario.spill.count()},
            {"room_bytes", scenario.available().count()}}}};
}

struct Answered {
  Json json;
  std::optional<Advice> advice;  // nothing if the capacity is not known
};

Answered answer_all(Question& question, const Analysis& analysis, const CardGrid& grid,
                    double seconds) {
  Progress progress;
  progress.show("explaining the peak");
  const Explained explained(analysis);
  progress.show("trying other cards and batch sizes");
  Json cards = grid.predicted(analysis.prediction, deadline_in(seconds));
  progress.show("looking for advice");
  std::optional<Advice> advice;
  if (analysis.scenario.knows_capacity()) {
    advice = advise_on(question.engine, question.jobs.front(), {.deadline = deadline_in(seconds)});
  }
  Json json = {
      {"trace", question.path.string()},
      {"result", answer_json({analysis.prediction, explained.limits}, question.engine.summary())},
      {"explain", to_json(explained)},
      {"advice", advice ? advice_json({*advice}) : Json()},
      {"grid", std::move(cards)},
      {"left_out", left_out_json(analysis)}};
  return {std::move(json), std::move(advice)};
}

// Adds the file that `advise --plan` writes, if it changes anything, and has its option point to
// the page's button in place of that flag.
void offer_plan(Json& data, const Advice& advice, const pb::Provenance& traced) {
  const std::optional<Option>& planned = advice.planned;
  if (!planned || !planned->fits() || !planned->has_plan()) return;
  const Plan& plan = planned->job.changes.plan;
  if (plan.model.empty()) return;
  const PlanFile file = planned->plan_file(traced);
  const std::string text = plan_text(file);
  const std::string call = applying(plan, "\"plan.json\"");
  // As numbers, since the page's strings are rewritten for reading.
  data["plan"] = {{"bytes", std::vector<std::uint8_t>(text.begin(), text.end())},
                  {"changes", planned->changes_text()},
                  {"call", call},
                  {"needs", file.needs}};
  for (size_t i = 0; i < advice.options.size(); ++i) {
    const Option& option = advice.options[i];
    if (option.job.changes.plan.runs != plan.runs) continue;
    for (size_t k = 0; k < option.remedies.size(); ++k) {
      if (!option.remedies[k].is_plan()) continue;
      data["advice"]["options"][i]["edits"][k] = "Save the plan above, and call " + call + ".";
    }
  }
}

void write_page(OutputFile& output, Json data) {
  File file(output.partial(), O_WRONLY);
  file.write(report_page(std::move(data)));
  file.sync();
  if (const auto earlier = output.finish()) {
    say("the report that was there is now " + earlier->filename().string());
  }
}

ExitCode report_search(const ReportFlags& flags, const std::string& source) {
  if (!flags.options.empty() || !flags.grid_gpus.empty() || !flags.grid_batches.empty()) {
    throw InputError(
        "{} is a search's result, which is shown as it is; give those flags to `search`", source);
  }
  Json data = read_search(source);
  const std::string path = flags.output.value_or(bare_name(source) + ".report.html");
  OutputFile output(path, kReportOutput);
  write_page(output, data);
  data["output"] = path;
  if (flags.json) {
    print_json(data);
  } else {
    print_line(fmt::format("Wrote {}; open it in a browser.", path));
  }
  return kAnswered;
}

}  // namespace

ExitCode report(const ReportFlags& flags) {
  const double seconds = parse_time_limit(flags.time_limit);
  if (flags.output) checked_output(*flags.output, kReportOutput);
  if (flags.trace && kSearchOutput.is_one(*flags.trace)) return report_search(flags, *flags.trace);
  Question question(flags);
  const std::string path = flags.output.value_or(bare_name(question.path) + ".report.html");
  OutputFile output(path, kReportOutput);
  const Analysis analysis(question.engine, question.only_job("report"));
  const CardGrid grid(flags, question, analysis.simulator);
  auto [answers, advice] = answer_all(question, analysis, grid, seconds);

  Json data = answers;
  data.update(setting_json(question, analysis));
  data["blocks"] = blocks_json(analysis);
  if (advice) offer_plan(data, *advice, question.engine.traced());
  shorten_paths(data, question.engine.traced().recipe().folder());
  write_page(output, std::move(data));

  if (flags.json) {
    answers["output"] = path;
    print_json(answers);
  } else {
    print_line(question.title());
    print_line();
    print_verdict(analysis.prediction);
    for (const Doubt& one : analysis.prediction.doubts) {
      if (!one.has_bound()) print_paragraph(one.name() + ": " + one.sentence(), "  ");
    }
    print_line(fmt::format("Wrote {}; open it in a browser.", path));
  }
  return kAnswered;
}

}  // namespace vramcast::cli
