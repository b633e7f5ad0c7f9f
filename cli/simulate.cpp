#include <mutex>

#include "base/input_error.h"
#include "base/parallel.h"
#include "cli/answerer.h"
#include "cli/memory_sketch.h"
#include "cli/question.h"
#include "cli/rerun.h"
#include "cli/terminal.h"

namespace vramcast::cli {
namespace {

std::vector<Answer> answer_all(const SimulateFlags& flags, const std::vector<Scenario>& scenarios,
                               WhatIfSimulator& simulator, CudnnOracle& oracle) {
  std::vector<Answer> answers(scenarios.size());
  const auto answer = [&](size_t i) {
    answers[i] = Answerer(flags, simulator, oracle).answer(scenarios[i]);
  };
  // A rerun announces itself, and can take all of the host's memory.
  if (flags.verify || flags.retrace) {
    for (size_t i = 0; i < scenarios.size(); ++i) answer(i);
    return answers;
  }
  Progress progress;
  std::mutex mutex;
  for_each_in_parallel(scenarios.size(), [&](size_t i) {
    {
      const std::lock_guard lock(mutex);
      progress.show(
          fmt::format("simulating {} ({} of {})", scenarios[i].gpu->id, i + 1, scenarios.size()));
    }
    answer(i);
  });
  return answers;
}

ExitCode exit_code(const Answers& answers, const SimulateFlags& flags) {
  if (answers.list.size() > 1) return kAnswered;
  const Answer& only = answers.list.front();
  // The largest batch of a run that never trained is no answer.
  const bool good = only.limits && flags.batches.empty() && answers.summary.idle_optimizers.empty()
                        ? only.limits->max_batch > 0
                        : only.prediction.verdict == Verdict::kFits;
  return good ? kAnswered : kDoesNotFit;
}

}  // namespace

ExitCode simulate(const SimulateFlags& flags) {
  if (!flags.scales.empty() && !flags.retrace) {
    throw InputError("--scale changes what a trace cannot predict, so it needs --retrace");
  }
  Question question(flags);
  const pb::Provenance& provenance = question.trace().provenance();
  if (flags.verify) require_program(provenance, "--verify");
  if (flags.retrace) require_program(provenance, "--retrace");
  Answers answers = {question.path(), provenance, question.simulator().as_traced().summary(), {}};
  try {
    answers.list = answer_all(flags, question.scenarios(), question.simulator(), question.oracle());
  } catch (const RerunFailed& failure) {
    say(failure.what());
    return kProgramFailed;
  }
  (flags.json ? print_answers_json : print_answers_text)(answers);
  // After a rerun, the answer may be of another trace than this.
  if (answers.list.size() == 1 && !flags.json && !flags.verify && !flags.retrace) {
    const Prediction& only = answers.list.front().prediction;
    print_memory_sketch(question.simulator().on(*only.scenario.gpu), only);
  }
  return exit_code(answers, flags);
}

}  // namespace vramcast::cli
