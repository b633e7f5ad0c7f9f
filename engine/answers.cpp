#include "engine/answers.h"

#include <algorithm>
#include <array>

#include "base/limits.h"
#include "base/parallel.h"
#include "engine/hindrances.h"
#include "engine/search/limit_search.h"

namespace vramcast {
namespace {

void add_unverified(Prediction& prediction, const Verification& run) {
  std::vector<Doubt>& doubts = prediction.doubts;
  if (run.was_refused) advise_in_place_of_retrace(doubts, "edit the program, and trace it again");
  if (std::ranges::count(doubts, DoubtId::kNotVerified, &Doubt::id) > 0) return;
  doubts.push_back({DoubtId::kNotVerified, run.why_not, ErrorBound::moves_nothing()});
}

Verification verify_with(SharedRuns& runs, Engine& engine, const Job& job) {
  const Scenario scenario = engine.scenario_of(job);
  if (const auto hindrance =
          why_not_rerun(engine.traced(), engine.summary(), job.changes, scenario.batch)) {
    return {.why_not = *hindrance};
  }
  try {
    const Verified run =
        verified_by(*Rerun(engine.trace(), job, runs).run(scenario, /*enforced=*/true), scenario);
    if (!run.own_settings) return {run};
    return {.why_not = fmt::format("the program sets the allocator's variable itself, to '{}', so "
                                   "--alloc-conf had no effect on it",
                                   *run.own_settings)};
  } catch (const ProgramRefusal& refusal) {
    return {.why_not = refusal.what(), .was_refused = true};
  }
}

// Of one job. The parts of its answer are added in order. Before each, it can tell which run that
// part will ask for first, so that the runs of a sweep can be made together.
class Answerer {
 public:
  Answerer(Engine& engine, const Job& job, const Inquiry& inquiry, SharedRuns* runs)
      : engine_(engine),
        job_(job),
        inquiry_(inquiry),
        runs_(runs),
        asked_(engine.scenario_of(job)),
        why_unmade_(why_not_made(engine.traced(), engine.summary(), job.changes)) {
    if (runs == nullptr) return;
    rerun_.emplace(engine.trace(), why_unmade_ ? Job{.sizes = job.sizes} : job, *runs);
  }

  void add_stored_limits() { answer_.limits = stored().limits(asked_); }
  void take_limits(SizeLimits limits) { answer_.limits = std::move(limits); }

  std::optional<TraceRequest> run_for_prediction() {
    if (!inquiry_.retrace) return std::nullopt;
    return rerun_.value().request(at(answered_batch()), /*enforced=*/false);
  }

  void add_prediction() {
    const std::int64_t batch = answered_batch();
    answer_.prediction = inquiry_.retrace ? predict_afresh(batch) : stored().predict(at(batch));
  }

  std::optional<TraceRequest> run_for_verification() {
    return inquiry_.verify ? run_to_verify(answered_batch()) : std::nullopt;
  }

  void add_verification() {
    if (inquiry_.verify) verify();
  }

  Answer take() { return std::move(answer_); }

 private:
  [[nodiscard]] Scenario at(std::int64_t batch) const {
    Scenario scenario = asked_;
    scenario.batch = batch;
    return scenario;
  }

  // For a new run, which had the job's other sizes.
  [[nodiscard]] Scenario at_own_sizes(std::int64_t batch) const {
    Scenario scenario = at(batch);
    scenario.sizes.clear();
    return scenario;
  }

  // Only when it is needed, since a new run can make changes that no rewrite can.
  Predictor& stored() {
    if (!stored_) stored_ = engine_.predictor_for(job_.changes, *asked_.gpu);
    return *stored_;
  }

  [[nodiscard]] std::int64_t answered_batch() const {
    if (!answer_.limits || job_.sizes.batch) return asked_.batch;
    return std::max<std::int64_t>(answer_.limits->largest, 1);
  }

  std::optional<TraceRequest> run_to_verify(std::int64_t batch) {
    if (why_not_rerun(engine_.traced(), engine_.summary(), job_.changes, batch))
      return std::nullopt;
    return rerun_.value().request(at(batch), /*enforced=*/true);
  }

  // With the changes, unless the command refuses them.
  LoadedTrace retrace(std::int64_t batch) {
    try {
      return rerun_.value().run(at(batch), /*enforced=*/false);
    } catch (const ProgramRefusal& refusal) {
      const bool is_command = engine_.traced().recipe().workload().empty();
      if (why_unmade_ || !is_command || !job_.changes.any()) throw;
      why_unmade_ = refusal.what();
      was_refused_ = true;
    }
    return rerun_.emplace(engine_.trace(), Job{.sizes = job_.sizes}, *runs_)
        .run(at(batch), /*enforced=*/false);
  }

  std::shared_ptr<Predictor> with_unmade_changes(Engine& fresh) const {
    try {
      return fresh.predictor_for(why_unmade_ ? job_.changes : Changes(), *asked_.gpu);
    } catch (const InputError&) {
      // The rewrite's own message may propose the run that has just refused.
      if (was_refused_) throw InputError("{}", why_unmade_.value());
      throw;
    }
  }

  Prediction predict_afresh(std::int64_t batch) {
    Engine fresh(retrace(batch), engine_.oracle());
    Prediction made = with_unmade_changes(fresh)->predict(at_own_sizes(batch));
    made.scenario.sizes = asked_.sizes;
    if (why_unmade_) add_unverified(made, {.why_not = *why_unmade_, .was_refused = was_refused_});
    return made;
  }

  void verify() {
    Prediction& prediction = answer_.prediction;
    const std::int64_t batch = prediction.scenario.batch;
    const Verification run = verify_with(*runs_, engine_, job_.at_batch(batch));
    answer_.verified = run.verified;
    if (!run.verified) return add_unverified(prediction, run);
    const auto agrees = [&] { return run.verified->fits != prediction.oom.has_value(); };
    if (agrees()) return;
    if (!inquiry_.retrace) prediction = predict_afresh(batch);
    if (!agrees()) contradict(prediction);
    prediction.doubts.push_back({DoubtId::kContradicted,
                                 "the run of --verify ended the other way than the replay, so the "
                                 "answer is from a new trace",
                                 ErrorBound::moves_nothing()});
  }

  Engine& engine_;
  const Job& job_;
  const Inquiry& inquiry_;
  SharedRuns* runs_;  // null if the inquiry needs none
  Scenario asked_;
  std::optional<std::string> why_unmade_;  // of the changes, by a new run
  bool was_refused_ = false;               // it took a run to find that out
  std::optional<Rerun> rerun_;
  std::shared_ptr<Predictor> stored_;
  Answer answer_;
};

struct Part {
  std::optional<TraceRequest> (Answerer::*first_run)();
  void (Answerer::*add)();
};

constexpr std::array<Part, 2> kParts = {
    {{&Answerer::run_for_prediction, &Answerer::add_prediction},
     {&Answerer::run_for_verification, &Answerer::add_verification}}};

// Runs narrow down what the stored trace says, or with --retrace, take its place.
std::vector<SizeLimits> batch_limits_by_runs(Engine& engine, std::span<const Job> jobs,
                                             const Inquiry& inquiry, SharedRuns& runs) {
  Evidence evidence(engine, &runs);
  const std::string name(kBatchName);
  std::vector<SizeLimits> found(jobs.size(), {name, kLargestBatch, kLargestBatch});
  const auto narrow = [&](Standard standard, RunKind kind, std::int64_t SizeLimits::*figure) {
    std::vector<Limit> limits;
    std::vector<SizeLimits*> places;
    for (size_t i = 0; i < jobs.size(); ++i) {
      const std::int64_t most = found[i].largest;
      const std::int64_t start = most < kLargestBatch ? most : engine.scenario_of(jobs[i]).batch;
      if (kind == RunKind::kEnforced &&
          why_not_rerun(engine.traced(), engine.summary(), jobs[i].changes, most)) {
        continue;
      }
      limits.push_back({jobs[i], std::max<std::int64_t>(start, 1), most});
      places.push_back(&found[i]);
    }
    find_limits(evidence, limits, {name, standard, kind, 0, /*outlives_failures=*/false});
    for (size_t i = 0; i < limits.size(); ++i) {
      const std::optional<Prediction>& own = limits[i].prediction;
      const bool holds = standard == Standard::kRuns || (own && own->verdict == Verdict::kFits);
      places[i]->*figure = holds ? limits[i].value : 0;
      places[i]->safe = std::min(places[i]->safe, places[i]->largest);
    }
  };
  // Where the program refuses such a run, the replay's figures stand, and the answer says why.
  bool is_retraced = false;
  try {
    if (inquiry.retrace) {
      narrow(Standard::kRuns, RunKind::kWhole, &SizeLimits::largest);
      narrow(Standard::kFits, RunKind::kWhole, &SizeLimits::safe);
      is_retraced = true;
    }
  } catch (const ProgramRefusal&) {
    if (std::ranges::any_of(jobs, [](const Job& one) { return one.changes.needs_run(); })) throw;
  }
  for_each_in_parallel(is_retraced ? 0 : jobs.size(), [&](size_t i) {
    found[i] = engine.predictor_for(jobs[i])->limits(engine.scenario_of(jobs[i]));
  });
  try {
    if (inquiry.verify) narrow(Standard::kRuns, RunKind::kEnforced, &SizeLimits::largest);
  } catch (const ProgramRefusal&) {
  }
  return found;
}

void add_with_runs(const Part& part, std::span<Answerer> answerers, SharedRuns& runs) {
  std::vector<TraceRequest> requests;
  for (Answerer& one : answerers) {
    if (auto request = (one.*part.first_run)()) requests.push_back(std::move(*request));
  }
  if (!runs.run_ahead(requests)) throw RerunInterrupted();
  for (Answerer& one : answerers) (one.*part.add)();
}

}  // namespace

std::vector<Answer> answer_jobs(Engine& engine, std::span<const Job> asked,
                                const Inquiry& inquiry) {
  std::vector<Job> jobs(asked.begin(), asked.end());
  std::vector<std::optional<SizeLimits>> size_limits(jobs.size());
  for_each_in_parallel(inquiry.max_size ? jobs.size() : 0, [&](size_t i) {
    const SizeLimits& found = size_limits[i].emplace(engine.predictor_for(jobs[i])->limits(
        engine.scenario_of(jobs[i]), inquiry.max_size.value()));
    jobs[i].sizes.by_name.try_emplace(found.name,
                                      std::to_string(std::max<std::int64_t>(found.largest, 1)));
  });
  if (inquiry.verify) require_program(engine.traced(), "--verify");
  if (inquiry.retrace) require_program(engine.traced(), "--retrace");
  std::optional<SharedRuns> runs;
  if (inquiry.verify || inquiry.retrace) {
    runs.emplace(inquiry.say,
                 jobs.size() > 1 || inquiry.max_batch || (inquiry.verify && inquiry.retrace));
  }
  // They all live to the end, and so share the traces that were rewritten for them.
  std::vector<Answerer> answerers;
  answerers.reserve(jobs.size());
  for (const Job& job : jobs) {
    answerers.emplace_back(engine, job, inquiry, runs ? &*runs : nullptr);
  }
  if (runs) {
    if (inquiry.max_batch) {
      const std::vector<SizeLimits> limits = batch_limits_by_runs(engine, jobs, inquiry, *runs);
      for (size_t i = 0; i < jobs.size(); ++i) answerers[i].take_limits(limits[i]);
    }
    for (const Part& part : kParts) add_with_runs(part, answerers, *runs);
  } else {
    for_each_in_parallel(jobs.size(), [&](size_t i) {
      if (inquiry.on_start) inquiry.on_start(i);
      if (inquiry.max_batch) answerers[i].add_stored_limits();
      for (const Part& part : kParts) (answerers[i].*part.add)();
    });
  }
  std::vector<Answer> answers(jobs.size());
  std::ranges::transform(answerers, answers.begin(), &Answerer::take);
  for (size_t i = 0; i < jobs.size(); ++i) answers[i].size_limits = size_limits[i];
  return answers;
}

Verification verify_job(Engine& engine, const Job& job, const Say& say) {
  SharedRuns runs(say, /*are_several=*/false);
  return verify_with(runs, engine, job);
}

void contradict(Prediction& prediction) { prediction.verdict = Verdict::kClose; }

}  // namespace vramcast
