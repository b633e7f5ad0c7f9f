#include "engine/answers.h"

#include <map>

#include "base/limits.h"
#include "base/parallel.h"
#include "base/search.h"
#include "job/recipe.h"

namespace vramcast {
namespace {

// Of one job.
class Answerer {
 public:
  Answerer(Engine& engine, const Job& job, const Inquiry& inquiry)
      : engine_(engine),
        job_(job),
        inquiry_(inquiry),
        asked_(engine.scenario_of(job)),
        are_changes_made_(flags_beyond(engine.traced().recipe(), job.changes).empty()) {
    if (!inquiry.verify && !inquiry.retrace) return;
    rerun_.emplace(engine.traced(), are_changes_made_ ? job : Job{.sizes = job.sizes}, inquiry.say);
  }

  Answer answer() {
    Answer answer;
    std::int64_t batch = asked_.batch;
    if (inquiry_.max_batch) {
      answer.limits = find_limits();
      if (!job_.sizes.batch) batch = std::max<std::int64_t>(answer.limits->max_batch, 1);
    }
    answer.prediction = inquiry_.retrace ? predict_afresh(batch) : stored().predict(at(batch));
    if (inquiry_.verify) add_verification(answer);
    return answer;
  }

 private:
  [[nodiscard]] Scenario at(std::int64_t batch) const {
    Scenario scenario = asked_;
    scenario.batch = batch;
    return scenario;
  }

  // Only when it is needed, since a new run can make changes that no rewrite can.
  Predictor& stored() {
    if (!stored_) stored_ = engine_.predictor_for(job_.changes, *asked_.gpu);
    return *stored_;
  }

  // What `ask` makes of a new run.
  template <typename Ask>
  auto afresh(std::int64_t batch, Ask ask) {
    Engine fresh(rerun_.value().retrace(at(batch)), engine_.oracle());
    return ask(*fresh.predictor_for(are_changes_made_ ? Changes() : job_.changes, *asked_.gpu));
  }

  Prediction predict_afresh(std::int64_t batch) {
    return afresh(batch, [&](Predictor& fresh) { return fresh.predict(at(batch)); });
  }

  BatchLimits limits_by_retracing() {
    const auto limits = [&](Predictor& from) {
      return from.simulator().can_change_batch() ? std::optional(from.batch_limits(asked_))
                                                 : std::nullopt;
    };
    const bool is_changed = job_.changes.any() || !job_.sizes.by_name.empty();
    if (const auto rough = is_changed ? afresh(asked_.batch, limits) : limits(stored())) {
      // From a trace this near the limit, on this card, there is next to nothing left to scale.
      const auto nearer = afresh(std::max<std::int64_t>(rough->max_batch, 2), limits);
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
    BatchLimits limits = inquiry_.retrace ? limits_by_retracing() : stored().batch_limits(asked_);
    if (!inquiry_.verify || !are_changes_made_ || !takes_batch(engine_.traced().recipe())) {
      return limits;
    }
    limits.max_batch = largest_near(limits.max_batch, limits.max_batch, [&](std::int64_t batch) {
      // Where a run proves nothing, the replay's figure stands; add_verification() says why.
      const std::optional<Verified>& run = verification(batch).verified;
      return !run || run->fits;
    });
    limits.safe_batch = std::min(limits.safe_batch, limits.max_batch);
    return limits;
  }

  const Verification& verification(std::int64_t batch) {
    if (!verified_.contains(batch)) {
      verified_[batch] = verify_job(engine_, job_.at_batch(batch), inquiry_.say);
    }
    return verified_[batch];
  }

  void add_verification(Answer& answer) {
    Prediction& prediction = answer.prediction;
    const std::int64_t batch = prediction.scenario.batch;
    const Verification& run = verification(batch);
    answer.verified = run.verified;
    if (!run.verified) {
      prediction.doubts.push_back(
          {DoubtId::kNotVerified, run.why_not, ErrorBound::moves_nothing()});
      return;
    }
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
  Scenario asked_;
  bool are_changes_made_;  // by a new run
  std::optional<Rerun> rerun_;
  std::shared_ptr<Predictor> stored_;
  std::map<std::int64_t, Verification> verified_;  // by batch size
};

}  // namespace

std::vector<Answer> answer_jobs(Engine& engine, std::span<const Job> jobs, const Inquiry& inquiry) {
  if (inquiry.verify) require_program(engine.traced(), "--verify");
  if (inquiry.retrace) require_program(engine.traced(), "--retrace");
  // They all live to the end, and so share the traces that were rewritten for them.
  std::vector<Answerer> answerers;
  answerers.reserve(jobs.size());
  for (const Job& job : jobs) {
    if (!job.sizes.by_name.empty() && !inquiry.retrace) {
      throw InputError("--scale changes what a trace cannot predict, so it needs --retrace");
    }
    answerers.emplace_back(engine, job, inquiry);
  }
  std::vector<Answer> answers(jobs.size());
  // A rerun announces itself, and can take all of the host's memory.
  if (inquiry.verify || inquiry.retrace) {
    for (size_t i = 0; i < jobs.size(); ++i) answers[i] = answerers[i].answer();
    return answers;
  }
  for_each_in_parallel(jobs.size(), [&](size_t i) {
    if (inquiry.on_start) inquiry.on_start(i);
    answers[i] = answerers[i].answer();
  });
  return answers;
}

Verification verify_job(Engine& engine, const Job& job, const Say& say) {
  const Scenario scenario = engine.scenario_of(job);
  if (const auto hindrance = why_not_rerun(engine.traced(), job.changes, scenario.batch)) {
    return {.why_not = *hindrance};
  }
  try {
    const Verified run = Rerun(engine.traced(), job, say).verify(scenario);
    if (!run.own_settings) return {run};
    return {.why_not = fmt::format("the program sets the allocator's variable itself, to '{}', so "
                                   "--alloc-conf had no effect on it",
                                   *run.own_settings)};
  } catch (const ProgramRefusal& refusal) {
    return {.why_not = refusal.what()};
  }
}

void contradict(Prediction& prediction) { prediction.verdict = Verdict::kClose; }

}  // namespace vramcast
