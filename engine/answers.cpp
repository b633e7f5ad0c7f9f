#include "engine/answers.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/limits.h"
#include "base/parallel.h"
#include "base/search.h"
#include "engine/hindrances.h"
#include "job/recipe.h"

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
    const Verified run = Rerun(engine.trace(), job, runs).verify(scenario);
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

  std::optional<TraceRequest> run_for_limits() {
    if (!inquiry_.max_batch) return std::nullopt;
    if (!inquiry_.retrace) {
      if (!verifies_limits() || stored_limits().max_batch == 0) return std::nullopt;
      return run_to_verify(stored_limits().max_batch);
    }
    if (is_changed()) return rerun_.value().request(asked_, /*enforced=*/false);
    const std::optional<BatchLimits> rough = rough_limits();
    if (!rough) return std::nullopt;
    return rerun_.value().request(at(batch_near(*rough)), /*enforced=*/false);
  }

  void add_limits() {
    if (inquiry_.max_batch) answer_.limits = find_limits();
  }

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

  const BatchLimits& stored_limits() {
    if (!stored_limits_) stored_limits_ = stored().batch_limits(asked_);
    return *stored_limits_;
  }

  std::optional<BatchLimits> rough_limits() {
    return stored().simulator().can_change_batch() ? std::optional(stored_limits()) : std::nullopt;
  }

  [[nodiscard]] bool is_changed() const {
    return job_.changes.any() || !job_.sizes.by_name.empty();
  }

  [[nodiscard]] bool verifies_limits() const {
    return inquiry_.verify && !why_unmade_ && takes_batch(engine_.traced().recipe());
  }

  static std::int64_t batch_near(const BatchLimits& limits) {
    return std::max<std::int64_t>(limits.max_batch, 2);
  }

  [[nodiscard]] std::int64_t answered_batch() const {
    if (!answer_.limits || job_.sizes.batch) return asked_.batch;
    return std::max<std::int64_t>(answer_.limits->max_batch, 1);
  }

  std::optional<TraceRequest> run_to_verify(std::int64_t batch) {
    if (why_not_rerun(engine_.traced(), engine_.summary(), job_.changes, batch))
      return std::nullopt;
    return rerun_.value().request(at(batch), /*enforced=*/true);
  }

  // With the changes, unless the command refuses them.
  LoadedTrace retrace(std::int64_t batch) {
    try {
      return rerun_.value().retrace(at(batch));
    } catch (const ProgramRefusal& refusal) {
      const bool is_command = engine_.traced().recipe().workload().empty();
      if (why_unmade_ || !is_command || !job_.changes.any()) throw;
      why_unmade_ = refusal.what();
      was_refused_ = true;
    }
    return rerun_.emplace(engine_.trace(), Job{.sizes = job_.sizes}, *runs_).retrace(at(batch));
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

  // What `ask` makes of a new run.
  template <typename Ask>
  auto afresh(std::int64_t batch, Ask ask) {
    Engine fresh(retrace(batch), engine_.oracle());
    return ask(*with_unmade_changes(fresh));
  }

  Prediction predict_afresh(std::int64_t batch) {
    Prediction made =
        afresh(batch, [&](Predictor& fresh) { return fresh.predict(at_own_sizes(batch)); });
    made.scenario.sizes = asked_.sizes;
    if (why_unmade_) add_unverified(made, {.why_not = *why_unmade_, .was_refused = was_refused_});
    return made;
  }

  BatchLimits limits_by_retracing() {
    const auto limits = [&](Predictor& from) {
      return from.simulator().can_change_batch()
                 ? std::optional(from.batch_limits(at_own_sizes(asked_.batch)))
                 : std::nullopt;
    };
    if (const auto rough = is_changed() ? afresh(asked_.batch, limits) : rough_limits()) {
      // From a trace this near the limit, on this card, there is next to nothing left to scale.
      const auto nearer = afresh(batch_near(*rough), limits);
      if (nearer) return *nearer;
    }
    std::map<std::int64_t, Prediction> known;
    const auto traced_at = [&](std::int64_t batch) -> const Prediction& {
      if (!known.contains(batch)) known[batch] = predict_afresh(batch);
      return known[batch];
    };
    const std::int64_t most = largest_near(engine_.traced().batch(), kLargestBatch,
                                           [&](auto batch) { return !traced_at(batch).oom; });
    return {most, largest_near(most, most, [&](std::int64_t batch) {
              return traced_at(batch).verdict == Verdict::kFits;
            })};
  }

  BatchLimits find_limits() {
    BatchLimits limits = inquiry_.retrace ? limits_by_retracing() : stored_limits();
    if (!verifies_limits()) return limits;
    limits.max_batch = largest_near(limits.max_batch, limits.max_batch, [&](std::int64_t batch) {
      // Where a run proves nothing, the replay's figure stands; verify() says why.
      const std::optional<Verified>& run = verification(batch).verified;
      return !run || run->fits;
    });
    limits.safe_batch = std::min(limits.safe_batch, limits.max_batch);
    return limits;
  }

  const Verification& verification(std::int64_t batch) {
    if (!verified_.contains(batch)) {
      verified_[batch] = verify_with(*runs_, engine_, job_.at_batch(batch));
    }
    return verified_[batch];
  }

  void verify() {
    Prediction& prediction = answer_.prediction;
    const std::int64_t batch = prediction.scenario.batch;
    const Verification& run = verification(batch);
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
  std::optional<BatchLimits> stored_limits_;
  std::map<std::int64_t, Verification> verified_;  // by batch size
  Answer answer_;
};

struct Part {
  std::optional<TraceRequest> (Answerer::*first_run)();
  void (Answerer::*add)();
};

constexpr std::array<Part, 3> kParts = {
    {{&Answerer::run_for_limits, &Answerer::add_limits},
     {&Answerer::run_for_prediction, &Answerer::add_prediction},
     {&Answerer::run_for_verification, &Answerer::add_verification}}};

void add_with_runs(const Part& part, std::span<Answerer> answerers, SharedRuns& runs) {
  std::vector<TraceRequest> requests;
  for (Answerer& one : answerers) {
    if (auto request = (one.*part.first_run)()) requests.push_back(std::move(*request));
  }
  if (!runs.run_ahead(requests, usual_budget())) throw RerunInterrupted();
  for (Answerer& one : answerers) (one.*part.add)();
}

}  // namespace

std::vector<Answer> answer_jobs(Engine& engine, std::span<const Job> asked,
                                const Inquiry& inquiry) {
  std::vector<Job> jobs(asked.begin(), asked.end());
  std::vector<std::optional<SizeLimits>> size_limits(jobs.size());
  for_each_in_parallel(inquiry.max_size ? jobs.size() : 0, [&](size_t i) {
    const SizeLimits& found = size_limits[i].emplace(engine.predictor_for(jobs[i])->size_limits(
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
    for (const Part& part : kParts) add_with_runs(part, answerers, *runs);
  } else {
    for_each_in_parallel(jobs.size(), [&](size_t i) {
      if (inquiry.on_start) inquiry.on_start(i);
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
