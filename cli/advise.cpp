#include <charconv>

#include "base/input_error.h"
#include "base/text.h"
#include "cli/advised.h"
#include "cli/question.h"
#include "cli/terminal.h"
#include "job/plan_file.h"

namespace vramcast::cli {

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
  const bool may_run = flags.retrace || flags.verify;
  const double seconds =
      may_run && !flags.time_limit ? kTimeLimitWithRuns : parse_time_limit(flags.time_limit);
  const AdviceRequest request = {flags.whole_modules, flags.only_plan, deadline_in(seconds),
                                 flags.no_offload, may_run};
  if (flags.plan) check_plan_output(*flags.plan);
  Question question(flags);
  Engine& engine = question.engine;
  const pb::Provenance& traced = engine.traced();
  if (may_run) require_program(traced, flags.verify ? "--verify" : "--retrace");
  if (flags.plan) require_full_trace(traced, "--plan");
  Advised advised = {advise_on(engine, question.only_job("advise"), request, say)};
  advised.advice.wants_plan = flags.plan.has_value();
  const bool is_refuted = flags.verify && !verify_advice(engine, advised.advice, say);

  const std::optional<Option>& planned = advised.advice.planned;
  if (flags.plan && planned && planned->fits() && !planned->job.changes.plan.model.empty()) {
    if (const auto earlier = write_plan(*flags.plan, planned->plan_file(traced))) {
      say("the plan that was there is now " + earlier->filename().string());
    }
    advised.plan_path = flags.plan;
  }
  if (flags.json) {
    Json answer = {{"trace", question.path.string()}};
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
