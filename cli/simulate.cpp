#include <mutex>

#include "base/input_error.h"
#include "cli/answer.h"
#include "cli/memory_sketch.h"
#include "cli/question.h"
#include "cli/terminal.h"

namespace vramcast::cli {
namespace {

std::vector<Answer> answer_all(const SimulateFlags& flags, Question& question) {
  Progress progress;
  std::mutex mutex;
  const auto show = [&](size_t i) {
    const std::string card = question.engine.scenario_of(question.jobs[i]).gpu->id;
    const std::lock_guard lock(mutex);
    progress.show(fmt::format("simulating {} ({} of {})", card, i + 1, question.jobs.size()));
  };
  const bool is_of_batch = flags.max == kBatchName;
  if (flags.max && !is_of_batch && flags.max_batch) {
    throw InputError("--max and --max-batch each search one size; give only one of them");
  }
  return answer_jobs(question.engine, question.jobs,
                     {flags.max_batch || is_of_batch, is_of_batch ? std::nullopt : flags.max,
                      flags.verify, flags.retrace, say, show});
}

bool is_good(const Answer& answer, const Job& job, const TraceSummary& summary) {
  if (const auto& limits = answer.size_limits;
      limits && !job.sizes.by_name.contains(limits->name) && summary.idle_optimizers.empty()) {
    return limits->largest > 0;
  }
  // The largest batch of a run that never trained is no answer.
  return answer.limits && !job.sizes.batch && summary.idle_optimizers.empty()
             ? answer.limits->largest > 0
             : answer.prediction.verdict == Verdict::kFits;
}

}  // namespace

ExitCode simulate(const SimulateFlags& flags) {
  Question question(flags);
  Engine& engine = question.engine;
  const Job& first = question.jobs.front();
  // After a rerun, the answer may be of another trace than this.
  const bool may_sketch =
      question.jobs.size() == 1 && !flags.json && !flags.verify && !flags.retrace;
  const auto sketched = may_sketch ? engine.predictor_for(first) : nullptr;
  const Answers answers = {question.path, engine.traced(), engine.summary(),
                           answer_all(flags, question)};
  (flags.json ? print_answers_json : print_answers_text)(answers);
  if (sketched) print_memory_sketch(sketched->simulator(), answers.list.front().prediction);
  const bool is_sweep = answers.list.size() > 1;
  return is_sweep || is_good(answers.list.front(), first, answers.summary) ? kAnswered
                                                                           : kDoesNotFit;
}

}  // namespace vramcast::cli
