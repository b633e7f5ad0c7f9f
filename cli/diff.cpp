#include <algorithm>

#include "analyzer/difference.h"
#include "analyzer/explanation.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/question.h"
#include "cli/terminal.h"

namespace vramcast::cli {
namespace {

struct Side {
  std::string path, title;
  std::int64_t batch = 0;
  Bytes reserved, device;
  Explanation explanation;
  std::string card;
  std::optional<std::int64_t> max_batch;
};

// Only the words are kept, so that two large traces are never in memory together.
Side side_of(const QuestionFlags& flags) {
  Question question(flags);
  const Analysis analysis(question.engine, question.only_job("diff"));
  const Scenario& scenario = analysis.scenario;
  Side side = {question.path,
               question.title(),
               scenario.batch,
               analysis.playback.peaks.reserved,
               analysis.prediction.on_device(analysis.playback.peaks),
               explain_peak(analysis),
               scenario.gpu->id};
  if (side.explanation.batch_cost && scenario.knows_capacity()) {
    side.max_batch = analysis.predictor->limits(scenario).largest;
  }
  return side;
}

Json pair_json(Bytes a, Bytes b) {
  return {{"a", a.count()}, {"b", b.count()}, {"change", (b - a).count()}};
}

Json pairs_json(const std::vector<Share>& a, const std::vector<Share>& b, const char* key) {
  Json list = Json::array();
  for (const Pair& one : paired(a, b)) {
    list.push_back({{key, or_null(one.name)}});
    list.back().update(pair_json(one.a, one.b));
  }
  return list;
}

Json breakdowns_json(const Breakdown& a, const Breakdown& b) {
  Json categories = Json::object();
  for (size_t i = 0; i < kCategories; ++i) {
    categories[kCategoryNames[i].key] = pair_json(a.categories[i], b.categories[i]);
  }
  return {{"categories", categories},
          {"modules", pairs_json(a.modules, b.modules, "name")},
          {"operators", pairs_json(a.operators, b.operators, "name")},
          {"lines", pairs_json(a.lines, b.lines, "source")}};
}

void print_diff_json(const Side& a, const Side& b) {
  Json answer = {
      {"traces", {{"a", a.path}, {"b", b.path}}},
      {"batch", {{"a", or_null(a.batch)}, {"b", or_null(b.batch)}}},
      {"peak_allocated_bytes", pair_json(a.explanation.peak.total, b.explanation.peak.total)},
      {"peak_reserved_bytes", pair_json(a.reserved, b.reserved)},
      {"peak_device_bytes", pair_json(a.device, b.device)},
      {"gpu", {{"a", or_null(a.card)}, {"b", or_null(b.card)}}},
      {"max_batch",
       {{"a", a.max_batch ? Json(*a.max_batch) : Json()},
        {"b", b.max_batch ? Json(*b.max_batch) : Json()}}},
      {"fixed_bytes", nullptr},
      {"sample", nullptr}};
  answer.update(breakdowns_json(a.explanation.peak, b.explanation.peak));
  if (a.explanation.batch_cost && b.explanation.batch_cost) {
    const BatchCost& first = *a.explanation.batch_cost;
    const BatchCost& second = *b.explanation.batch_cost;
    answer["fixed_bytes"] = pair_json(first.fixed, second.fixed);
    answer["sample"] = {{"bytes", pair_json(first.sample.total, second.sample.total)}};
    answer["sample"].update(breakdowns_json(first.sample, second.sample));
  }
  print_json(answer);
}

std::string signed_text(Bytes change) { return (change > Bytes() ? "+" : "") + to_string(change); }

std::vector<Share> labelled_categories(const Breakdown& breakdown) {
  std::vector<Share> shares = category_shares(breakdown);
  for (size_t i = 0; i < kCategories; ++i) shares[i].name = kCategoryNames[i].label;
  return shares;
}

// The few changes that go the way of the whole.
std::string main_changes(const std::vector<Pair>& pairs, Bytes whole) {
  constexpr size_t kMostNamed = 3;
  std::vector<std::string> parts;
  for (const Pair& one : pairs) {
    const bool counts =
        whole > Bytes() ? one.change() > whole.times(0.1) : -one.change() > (-whole).times(0.1);
    if (!counts || one.name.empty() || parts.size() == kMostNamed) continue;
    parts.push_back(fmt::format("{} {}", one.name, signed_text(one.change())));
  }
  return joined(parts, ", ");
}

void print_headline(const char* subject, const Breakdown& a, const Breakdown& b) {
  const Bytes change = b.total - a.total;
  if (change == Bytes())
    return print_line(fmt::format("{} is the same: {}.", subject, to_string(a.total)));
  const std::string kinds =
      main_changes(paired(labelled_categories(a), labelled_categories(b)), change);
  const std::string operators = main_changes(paired(a.operators, b.operators), change);
  print_paragraph(fmt::format("{} is {} in b and {} in a: {}{}{}.", subject, to_string(b.total),
                              to_string(a.total), signed_text(change),
                              kinds.empty() ? "" : ". Mostly " + kinds,
                              operators.empty() ? "" : "; by operator, " + operators));
}

void print_pairs(const std::string& title, const std::vector<Pair>& pairs) {
  constexpr size_t kPairsShown = 8;
  std::vector<std::vector<std::string>> rows = {{title, "a", "b", "change"}};
  for (const Pair& one : pairs) {
    if (one.change() == Bytes() || rows.size() > kPairsShown) break;
    rows.push_back({"  " + (one.name.empty() ? "(none)" : one.name), to_string(one.a),
                    to_string(one.b), signed_text(one.change())});
  }
  if (rows.size() == 1) return;
  print_line();
  print_table(rows, "lrrr");
}

void print_breakdowns(const std::string& of, const Breakdown& a, const Breakdown& b) {
  print_pairs(of + " by category", paired(labelled_categories(a), labelled_categories(b)));
  print_pairs(of + " by module", paired_modules(a.modules, b.modules));
  print_pairs(of + " by operator", paired(a.operators, b.operators));
}

void print_diff_text(const Side& a, const Side& b) {
  print_line("a  " + a.title);
  print_line("b  " + b.title);
  print_line();
  const Explanation& first = a.explanation;
  const Explanation& second = b.explanation;
  const bool has_samples = first.batch_cost && second.batch_cost;
  print_headline("The allocated peak", first.peak, second.peak);
  if (has_samples) {
    print_headline("A sample's cost", first.batch_cost->sample, second.batch_cost->sample);
    const auto parameters = [](const Explanation& of) {
      return to_string(of.peak.categories[index_of(Category::kParameters)]);
    };
    print_paragraph(
        fmt::format("The fixed cost is {} in b and {} in a, with parameters of {} and {}.",
                    to_string(second.batch_cost->fixed), to_string(first.batch_cost->fixed),
                    parameters(second), parameters(first)));
  }
  if (first.autocast != second.autocast) {
    const auto name = [](const std::string& type) { return type.empty() ? "off" : "to " + type; };
    print_line(fmt::format("Autocast is {} in b, and {} in a.", name(second.autocast),
                           name(first.autocast)));
  }
  if (a.max_batch && b.max_batch && a.card == b.card) {
    print_line(fmt::format("The largest batch on the {} is {} in b and {} in a.", a.card,
                           *b.max_batch, *a.max_batch));
  } else if (a.card != b.card) {
    print_paragraph("The two are replayed on different cards; --gpu puts them on one.");
  }
  if (a.batch != b.batch && has_samples) {
    print_paragraph(
        fmt::format("The batch is {} in b and {} in a; --bs makes it the same.", b.batch, a.batch));
  }
  if (first.site.phase != second.site.phase) {
    print_line(fmt::format("The peak is in the {} phase in b, and in the {} phase in a.",
                           second.site.phase, first.site.phase));
  }
  print_breakdowns("The peak", first.peak, second.peak);
  if (has_samples)
    print_breakdowns("A sample", first.batch_cost->sample, second.batch_cost->sample);
}

}  // namespace

ExitCode diff(const DiffFlags& flags) {
  QuestionFlags other = flags;
  other.trace = flags.other;
  const Side a = side_of(flags);
  (flags.json ? print_diff_json : print_diff_text)(a, side_of(other));
  return kAnswered;
}

}  // namespace vramcast::cli
