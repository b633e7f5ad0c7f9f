#include "base/text.h"
#include "cli/advised.h"
#include "cli/answer_json.h"
#include "cli/check/views.h"
#include "cli/terminal.h"
#include "cli/time_text.h"
#include "gate/rules.h"

namespace vramcast::cli {

using gate::Amounts;
using gate::Figures;
using gate::Growth;
using gate::Lines;
using gate::Result;

namespace {

constexpr size_t kMostGrownInText = 5;
constexpr size_t kMostGrownInJson = 20;

struct GrowthList {
  const char* key;
  const char* title;
  std::vector<Growth> parts;
  std::int64_t net;  // the change of the whole
};

std::int64_t net_change(const Amounts& before, const Amounts& now) {
  std::int64_t net = 0;
  for (const auto& one : now) net += one.second;
  for (const auto& one : before) net -= one.second;
  return net;
}

std::vector<GrowthList> memory_lists(const Figures& before, const Figures& now) {
  const std::int64_t net = (now.allocated - before.allocated).count();
  return {{"pools", "The device peak", gate::grown_amounts(before.pools, now.pools),
           net_change(before.pools, now.pools)},
          {"categories", "Tensors, by category",
           gate::grown_amounts(before.categories, now.categories), net},
          {"modules", "Tensors, by module", gate::grown_modules(before.memory, now.memory), net},
          {"lines", "Tensors, by line", gate::grown_lines(before.memory, now.memory), net}};
}

std::vector<GrowthList> time_lists(const Figures& before, const Figures& now) {
  const std::int64_t net = net_change(before.time.modules, now.time.modules);
  return {{"modules", "Kernels, by module", gate::grown_modules(before.time, now.time), net},
          {"lines", "Kernels, by line", gate::grown_lines(before.time, now.time), net}};
}

std::string bytes_text(std::int64_t count) { return to_string(Bytes(count)); }

void add_paragraph(const Lines& lines, Lines& details) {
  if (!details.empty()) details.emplace_back();
  details.insert(details.end(), lines.begin(), lines.end());
}

void add_growth(const std::vector<GrowthList>& lists, std::string (*text)(std::int64_t),
                Lines& details) {
  std::vector<Lines> rows;
  for (const auto& [key, title, parts, net] : lists) {
    if (parts.empty()) continue;
    const auto signed_text = [&](std::int64_t change) {
      return (change < 0 ? "-" : "+") + text(std::abs(change));
    };
    const auto counts = [least = parts.front().change() / 50](std::int64_t change) {
      return std::abs(change) > least;
    };
    rows.push_back(rows.empty() ? Lines{title, "baseline", "now", "change"} : Lines{title});
    std::int64_t rest = net;
    for (const Growth& one : std::span(parts).first(std::min(parts.size(), kMostGrownInText))) {
      if (!counts(one.change())) break;
      rest -= one.change();
      rows.push_back({"  " + (one.name.empty() ? "(none)" : one.name), text(one.before),
                      text(one.now), signed_text(one.change())});
    }
    // So that what was only renamed, or moved, does not pass for growth.
    if (counts(rest)) rows.push_back({"  all others", "", "", signed_text(rest)});
  }
  if (!rows.empty()) add_paragraph(table_lines(rows, "lrrr"), details);
}

// A job that does not run out in the replay is nearest to it at its peak.
Lines site_lines(const Prediction& prediction, bool has_steps) {
  const Site& site = prediction.oom ? prediction.oom->site : prediction.worst_step.site;
  std::vector<Lines> rows = {
      {"module", site.module}, {"operator", site.op}, {"source", site.source}};
  std::erase_if(rows, [](const Lines& row) { return row[1].empty(); });
  Lines lines = table_lines(prediction.oom ? failure_rows(*prediction.oom) : rows, "ll", "  ");
  const std::string when =
      has_steps ? fmt::format(" in step {}, {} phase", site.step, site.phase) : "";
  lines.insert(lines.begin(), (prediction.oom ? "It runs out" : "It is fullest") + when);
  return lines;
}

Lines remedy_lines(const gate::Findings& findings) {
  const std::int64_t batch = findings.now.batch;
  const std::string kept = batch > 0 ? fmt::format("batch {}", batch) : "the batch size";
  if (findings.remedies.empty()) {
    return {fmt::format("No remedy was found that keeps {} and the card.", kept)};
  }
  Lines lines = {fmt::format("Remedies that keep {}, the best first", kept)};
  int number = 0;
  for (const Option& option : findings.remedies) {
    const Prediction& then = option.prediction;
    lines.push_back(
        fmt::format("  {}. {}: {} on the device, {} to spare{}", ++number, option.changes_text(),
                    to_string(then.on_device(then.peaks)), to_string(then.margin.value_or(Bytes())),
                    then.time ? ", " + duration_text(then.time->step) + " a step" : ""));
    for (const Remedy& remedy : option.remedies) {
      lines.push_back(!remedy.is_plan()
                          ? "     " + remedy.edit
                          : fmt::format("     `check --keep FOLDER` writes the plan there, as {}. "
                                        "Call `vramcast.apply(model, path)`.",
                                        findings.plan_name));
      if (!remedy.effect.empty())
        lines.push_back("     It changes the results: " + remedy.effect + ".");
    }
  }
  return lines;
}

// Growth may come from the data, and not from the code.
Lines input_lines(const Figures& before, const Figures& now) {
  std::vector<Lines> rows;
  for (const auto& [side, calls] : {std::pair("baseline", before.inputs), {"now", now.inputs}}) {
    rows.push_back({side, calls.empty() ? "not recorded" : calls.front()});
    for (size_t i = 1; i < calls.size(); ++i) rows.push_back({"", calls[i]});
  }
  Lines lines = table_lines(rows, "ll", "  ");
  lines.insert(lines.begin(), "The model's inputs as traced, those at the peak first");
  return lines;
}

Lines details_of(const gate::Findings& findings, const TraceSummary& summary) {
  Lines details;
  const Figures* before = findings.before;
  if (before != nullptr && (findings.needs_less_memory || findings.is_slower)) {
    if (before->software != findings.now.software) {
      details.push_back(fmt::format("The baseline is from {}, and this is {}.", before->software,
                                    findings.now.software));
    }
    if (findings.needs_less_memory)
      add_growth(memory_lists(*before, findings.now), bytes_text, details);
    if (findings.is_slower)
      add_growth(time_lists(*before, findings.now), gate::microseconds_text, details);
  }
  if (before != nullptr && !findings.reasons.empty() &&
      !(before->inputs.empty() && findings.now.inputs.empty())) {
    add_paragraph(input_lines(*before, findings.now), details);
  }
  if (findings.needs_less_memory) {
    add_paragraph(site_lines(findings.prediction, summary.steps > 0 || summary.has_backward),
                  details);
    add_paragraph(remedy_lines(findings), details);
  }
  return details;
}

Lines cells_of(const gate::Findings& findings) {
  const Figures& now = findings.now;
  const Figures before = findings.before != nullptr ? *findings.before : Figures();
  const bool is_timed = now.step_microseconds > 0;
  return {now.batch > 0 ? std::to_string(now.batch) : "-",
          verdict_name(findings.prediction.verdict),
          to_string(findings.prediction.margin.value_or(Bytes())),
          to_string(now.device),
          gate::percent_change(before.device.count(), now.device.count()),
          is_timed ? gate::microseconds_text(now.step_microseconds) : "-",
          is_timed ? gate::percent_change(before.step_microseconds, now.step_microseconds) : "-"};
}

Json milliseconds_json(std::int64_t microseconds) {
  return static_cast<double>(microseconds) / 1e3;
}
Json bytes_json(std::int64_t count) { return count; }

Json growth_json(const std::vector<GrowthList>& lists, Json (*number)(std::int64_t)) {
  Json object = Json::object();
  for (const auto& [key, title, parts, net] : lists) {
    Json& list = object[key] = Json::array();
    for (const Growth& one : std::span(parts).first(std::min(parts.size(), kMostGrownInJson))) {
      list.push_back({{"name", or_null(one.name)},
                      {"a", number(one.before)},
                      {"b", number(one.now)},
                      {"change", number(one.change())}});
    }
  }
  return object;
}

Json baseline_json(const Figures& before, const Figures& now) {
  const std::int64_t step = before.step_microseconds;
  return {{"batch", or_null(before.batch)},
          {"peak_allocated_bytes", before.allocated.count()},
          {"peak_device_bytes", before.device.count()},
          {"step_ms", step > 0 ? milliseconds_json(step) : Json()},
          {"inputs", before.inputs},
          {"grown_bytes", growth_json(memory_lists(before, now), bytes_json)},
          {"grown_ms", growth_json(time_lists(before, now), milliseconds_json)}};
}

}  // namespace

Result result_of(const std::string& configuration, const gate::Findings& findings,
                 const TraceSummary& summary) {
  const Prediction& prediction = findings.prediction;
  Json object = {{"config", configuration},
                 {"passed", findings.reasons.empty()},
                 {"reasons", findings.reasons}};
  object.update(answer_json({prediction}, summary));
  object["inputs"] = findings.now.inputs;
  object["baseline"] =
      findings.before != nullptr ? baseline_json(*findings.before, findings.now) : Json();
  object["remedies"] = advice_json({{prediction, findings.remedies}}).at("options");
  return {configuration,    prediction.scenario.gpu->id,   cells_of(findings),
          findings.reasons, details_of(findings, summary), quoted_json(object)};
}

}  // namespace vramcast::cli
