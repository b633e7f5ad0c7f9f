#include <charconv>

#include "base/input_error.h"
#include "base/text.h"
#include "cli/advised.h"
#include "cli/plan_file.h"
#include "cli/question.h"
#include "cli/rerun.h"
#include "cli/terminal.h"
#include "cli/time_text.h"
#include "cli/trace_view.h"
#include "cli/what_if_flags.h"
#include "tracer/launcher/launcher.h"

namespace vramcast::cli {
namespace {

// The flags that make an option's changes for real; nothing if one needs an edit to the program.
std::optional<WhatIfFlags> as_flags(const Option& option, WhatIfFlags flags) {
  const WhatIfs& asked = option.variant.what_ifs;
  if (!asked.early_frees.empty() || asked.shares_graph_pool) return std::nullopt;
  const std::map<std::string, Flag*> named = {{"--amp", &flags.amp},
                                              {"--optimizer", &flags.optimizer},
                                              {"--parallel", &flags.parallel},
                                              {"--world", &flags.world},
                                              {"--accumulate", &flags.accumulate},
                                              {"--cuda-graphs", &flags.graphs}};
  for (const Remedy& remedy : option.remedies) {
    const std::vector<std::string> words = split(remedy.change, ' ');
    for (size_t i = 0; i + 1 < words.size(); i += 2) {
      if (named.contains(words[i])) *named.at(words[i]) = words[i + 1];
    }
  }
  return flags;
}

void add_verification(const AdviseFlags& flags, pb::Provenance program, Advised& advised) {
  const Option* option = advised.checked();
  if (option == nullptr) return;
  const std::optional<WhatIfFlags> changes = as_flags(*option, flags.what_ifs);
  if (!changes || !flags_beyond(program.recipe(), *changes).empty() ||
      !can_rerun(program, option->variant.scenario.batch)) {
    advised.not_verified = "that needs an edit to the program; make it, and trace it again";
    return;
  }
  add_to_recipe(*changes, *program.mutable_recipe());
  if (option->has_plan()) {
    (*program.mutable_recipe()->mutable_workload_options())["plan"] =
        plan_text({option->variant.what_ifs.plan});
  }
  try {
    advised.verified = verify(program, option->variant.scenario);
  } catch (const ProgramRefusal& refusal) {
    advised.not_verified = refusal.what();
  }
}

// The real run has the last word.
void withdraw_checked(Advised& advised) {
  const std::string changes = changes_text(*advised.checked());
  std::vector<Option>& options = advised.advice.options;
  for (Option& option : options) {
    if (changes_text(option) == changes) option.prediction.verdict = Verdict::kClose;
  }
  if (advised.advice.planned) advised.advice.planned->prediction.verdict = Verdict::kClose;
}

}  // namespace

PlanFile plan_file_of(const Option& option, const pb::Provenance& traced) {
  const Prediction& prediction = option.prediction;
  PlanFile file = {.plan = option.variant.what_ifs.plan};
  file.about = fmt::format(
      "From {}. For batch {} on {}: {} on the device{}.", what_was_traced(traced),
      prediction.scenario.batch, prediction.scenario.gpu->id,
      to_string(prediction.on_device(prediction.peaks)),
      prediction.time ? ", and " + duration_text(prediction.time->step) + " a step" : "");
  for (const Remedy& remedy : option.remedies) {
    if (!remedy.is_plan()) file.needs.push_back(remedy.edit);
  }
  return file;
}

const Option* Advised::checked() const {
  if (advice.planned) return &*advice.planned;
  return advice.options.empty() ? nullptr : &advice.options.front();
}

double parse_time_limit(const Flag& limit) {
  constexpr double kLongest = 86'400;
  if (!limit) return kUsualTimeLimit;
  const std::string_view text = trimmed(*limit);
  double seconds = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), seconds);
  if (parsed.ec != std::errc() || parsed.ptr != text.end() ||
      !(seconds > 0 && seconds <= kLongest)) {
    throw InputError("--time-limit takes seconds, above 0 and up to {}, not '{}'", kLongest,
                     *limit);
  }
  return seconds;
}

ExitCode advise(const AdviseFlags& flags) {
  const AdviceRequest request = {flags.whole_modules, flags.only_plan,
                                 deadline_in(parse_time_limit(flags.time_limit)), flags.no_offload};
  if (flags.plan) check_plan_output(*flags.plan);
  Question question(flags);
  const pb::Provenance& traced = question.trace().provenance();
  if (flags.verify) require_program(traced, "--verify");
  if (flags.plan) require_full_trace(traced, "--plan");
  Advised advised = {advise_on(question.simulator(), question.only_scenario("advise"), request)};
  try {
    if (flags.verify) add_verification(flags, traced, advised);
  } catch (const RerunFailed& failure) {
    say(failure.what());
    return kProgramFailed;
  }
  const bool is_refuted = advised.verified && !advised.verified->fits && advised.checked()->fits();
  if (is_refuted) withdraw_checked(advised);

  const std::optional<Option>& planned = advised.advice.planned;
  if (flags.plan && planned && planned->fits() && !planned->variant.what_ifs.plan.model.empty()) {
    if (const auto earlier = write_plan(*flags.plan, plan_file_of(*planned, traced))) {
      say("the plan that was there is now " + earlier->filename().string());
    }
    advised.plan_path = flags.plan;
  }
  if (flags.json) {
    Json answer = {{"trace", question.path().string()}};
    answer.update(advice_json(advised));
    print_json(answer);
  } else {
    print_line(question.title());
    print_line();
    print_advised(advised);
  }
  if (flags.plan && !advised.plan_path) say(fmt::format("no plan was written to {}", *flags.plan));
  const bool is_solved =
      flags.plan ? advised.plan_path.has_value() : advised.advice.keeps_batch_and_card();
  return is_solved && !is_refuted ? kAnswered : kDoesNotFit;
}

}  // namespace vramcast::cli
