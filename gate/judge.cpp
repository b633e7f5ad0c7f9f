#include "gate/judge.h"

#include "base/input_error.h"
#include "gate/job_trace.h"
#include "gate/remedy_search.h"
#include "gate/rules.h"
#include "importers/open_recording.h"

namespace vramcast::gate {
namespace {

template <typename Value>
const Value* found_in(const std::map<std::string, Value>* all, const std::string& name) {
  return all != nullptr && all->contains(name) ? &all->at(name) : nullptr;
}

// Of one configuration on one card.
class Judge {
 public:
  Judge(const SuiteJob& job, const Configuration& configuration, const Terms& terms, Engine& engine,
        const Job& asked)
      : limits_(configuration.limits),
        terms_(terms),
        engine_(engine),
        asked_(asked),
        scenario_(engine.scenario_of(asked)) {
    const Analysis analysis(engine, asked);
    const JobFigures* earlier = found_in(terms.baseline ? &*terms.baseline : nullptr, job.name);
    findings_ = {
        .prediction = analysis.prediction,
        .now = figures_of(analysis),
        .before = found_in(found_in(earlier, configuration.name), scenario_.gpu->id),
        .plan_name = kept_name(
            fmt::format("{}.{}.{}", job.name, configuration.name, scenario_.gpu->id), ".json")};
  }

  Findings judge() && {
    findings_.reasons = run_reasons(findings_.prediction, limits_);
    // What never trained is `close` for that alone, which no remedy would change.
    const bool is_idle = !engine_.summary().idle_optimizers.empty();
    if (is_idle && !findings_.prediction.oom && !findings_.reasons.empty())
      return std::move(findings_);
    const bool lacks_room = add(fit_reason(findings_.prediction, limits_));
    const bool has_grown = terms_.baseline && !terms_.is_update && compare_with_baseline();
    for (const std::string& reason :
         guess_reasons(findings_.prediction, engine_.summary(), limits_)) {
      add(reason);
    }
    findings_.needs_less_memory = lacks_room || has_grown;
    if (findings_.needs_less_memory) find_remedies_to(lacks_room);
    return std::move(findings_);
  }

 private:
  bool add(const std::optional<std::string>& reason) {
    if (reason) findings_.reasons.push_back(*reason);
    return reason.has_value();
  }

  // Whether memory grew by too much.
  bool compare_with_baseline() {
    if (!limits_.has_growth()) return false;
    const Figures* before = findings_.before;
    if (before == nullptr) {
      add("no-baseline: the baseline has nothing to compare this with; run `vramcast check "
          "--update`, and commit it");
      return false;
    }
    // A smaller batch would hide any growth.
    if (before->batch != scenario_.batch) {
      add(
          fmt::format("batch-changed: the batch size was {}, and is {}; if that is meant, run "
                      "`vramcast check --update`",
                      before->batch, scenario_.batch));
    }
    const bool has_grown = add(memory_reason(findings_.prediction, *before, limits_));
    findings_.is_slower = add(time_reason(findings_.now, *before, limits_));
    return has_grown;
  }

  // A job that lacks room needs to fit. One that has only grown needs to shrink again.
  void find_remedies_to(bool lack_of_room) {
    const Prediction& now = findings_.prediction;
    std::vector<Bytes> held_back = {limits_.margin.of(scenario_.capacity)};
    if (!lack_of_room) {
      const Bytes before = findings_.before->device;
      const Bytes allowed = before + limits_.memory_growth.value().of(before);
      const Bytes excess = scenario_.available() + scenario_.context() - allowed;
      // Advice leaves room for the prediction's error, which growth does not need. But given that
      // room, a job may get by through flushes, and be told that nothing needs to change.
      const Bytes error = now.device_high.value_or(Bytes()) - now.on_device(now.peaks);
      held_back = {std::max(held_back[0], excess - error), std::max(held_back[0], excess)};
    }
    findings_.remedies = find_remedies(engine_, asked_, held_back, [&](const Prediction& one) {
      return !fit_reason(one, limits_) &&
             (lack_of_room || !memory_reason(one, *findings_.before, limits_));
    });
    const auto planned = std::ranges::find_if(findings_.remedies, &Option::has_plan);
    if (planned == findings_.remedies.end()) return;
    findings_.remedies.erase(
        std::remove_if(planned + 1, findings_.remedies.end(), std::mem_fn(&Option::has_plan)),
        findings_.remedies.end());
    if (terms_.keep)
      write_plan(*terms_.keep / findings_.plan_name, planned->plan_file(engine_.traced()));
  }

  const Limits& limits_;
  const Terms& terms_;
  Engine& engine_;
  const Job& asked_;
  Scenario scenario_;
  Findings findings_;
};

}  // namespace

std::vector<Result> judge_job(const SuiteJob& job, const std::filesystem::path& trace,
                              const Terms& terms, JobFigures& figures) {
  std::vector<Result> results;
  std::optional<Engine> engine;
  for (const Configuration& configuration : job.configurations) {
    std::vector<std::shared_ptr<Predictor>> shared;  // held, so that each is made once
    for (const Gpu* gpu : configuration.gpus) {
      try {
        if (!engine) engine.emplace(open_recording(trace));
        Job asked = configuration.job;
        asked.machine.gpu = gpu;
        shared.push_back(engine->predictor_for(asked));
        const Findings findings = Judge(job, configuration, terms, *engine, asked).judge();
        results.push_back(terms.view(configuration.name, findings, engine->summary()));
        figures[configuration.name][gpu->id] = findings.now;
      } catch (const InputError& error) {
        results.push_back(
            {.configuration = configuration.name,
             .gpu = gpu->id,
             .reasons = {fmt::format("no-answer: {}: {}", configuration.place, error.what())}});
      }
    }
  }
  return results;
}

}  // namespace vramcast::gate
