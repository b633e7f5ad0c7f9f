#include "engine/search/evidence.h"

#include <malloc.h>

#include <algorithm>

#include "engine/hindrances.h"
#include "engine/search/reach.h"
#include "job/recipe.h"
#include "proto/trace_summary.h"

namespace vramcast {
namespace {

constexpr int kShortSteps = 2;  // the second has the optimizer's state

double samples_of(Engine& engine) {
  Simulator& traced = engine.as_traced()->simulator();
  const Scenario scenario = engine.scenario_of({});
  const TimedStep timed =
      traced.time_step(scenario, traced.sized_for(scenario, Effort::kEstimate), 0);
  return timed.time ? timed.time->samples : 0;
}

// A workload's third step is like its second, unless that is captured.
bool is_short(const Job& job, RunKind kind) {
  return kind == RunKind::kShort || (kind == RunKind::kWhole && !job.recipe.workload.empty() &&
                                     !job.changes.graphs && job.recipe.steps == kAutoSteps);
}

}  // namespace

Evidence::Evidence(Engine& stored, SharedRuns* runs) : shared_(runs), first_(&stored) {
  runs_.push_back({.kind = RunKind::kWhole, .engine = {std::shared_ptr<Engine>(), &stored}});
}

std::optional<std::string> Evidence::hindrance_to(const Job& job) const {
  if (first_ == nullptr) return std::nullopt;
  // A program that is too short for so many parts is for more, too.
  for (const Run& run : runs_) {
    if (run.was_refused && run.error.starts_with("--accumulate") && run.job.recipe == job.recipe &&
        run.job.changes.parts() <= job.changes.parts() && !job.recipe.is_empty()) {
      return run.error;
    }
  }
  return why_not_made(first_->traced(), first_->summary(), job.changes);
}

Job Evidence::made_part(Job job) const {
  if (hindrance_to(job)) job.changes.accumulate.reset();
  if (hindrance_to(job) && !job.changes.parallel) job.changes.world.reset();
  if (hindrance_to(job)) job.changes = {};
  return job;
}

Rerun Evidence::rerun_of(const Job& job, RunKind kind) const {
  Rerun rerun(first_->trace(), job, *shared_);
  if (is_short(job, kind)) rerun.stop_after(kShortSteps);
  return rerun;
}

TraceRequest Evidence::request_of(const Job& job, RunKind kind) const {
  if (first_ == nullptr) {
    TraceRequest request = request_for(job, /*enforced=*/false);
    if (is_short(job, kind)) request.recipe.set_steps(kShortSteps);
    return request;
  }
  return rerun_of(job, kind).request(first_->scenario_of(job), kind == RunKind::kEnforced);
}

Run Evidence::make(const Job& job, RunKind kind) const {
  Run run = {job, kind};
  try {
    if (first_ == nullptr) {
      run.engine = std::make_shared<Engine>(run_to_conclusion(*shared_, request_of(job, kind)));
      return run;
    }
    const Scenario scenario = first_->scenario_of(job);
    LoadedTrace trace = rerun_of(job, kind).run(scenario, kind == RunKind::kEnforced);
    if (kind == RunKind::kEnforced) run.verified = verified_by(*trace, scenario);
    if (ran_to_its_end(trace->outcome())) {
      run.engine = std::make_shared<Engine>(std::move(trace), first_->oracle());
    }
  } catch (const RerunInterrupted&) {
    throw;
  } catch (const std::runtime_error& error) {
    run.failure = std::current_exception();
    run.error = error.what();
    run.was_refused = dynamic_cast<const InputError*>(&error) != nullptr;
  }
  return run;
}

void Evidence::run(std::span<const Job> jobs, RunKind kind, Deadline deadline) {
  std::vector<Job> missing;
  std::vector<TraceRequest> requests;
  for (const Job& asked : jobs) {
    const Job job = kind == RunKind::kEnforced ? asked : made_part(asked);
    if (run_of(job, kind) != nullptr || std::ranges::count(missing, job) > 0) continue;
    missing.push_back(job);
    try {
      if (first_ != nullptr) requests.push_back(request_of(job, kind));
    } catch (const InputError&) {  // it is thrown again below
    }
  }
  if (missing.empty()) return;
  // Rewritten traces are large, and the runs need the room.
  latest_.clear();
  ::malloc_trim(0);
  shared_->stop_at(deadline);
  const bool is_interrupted = !shared_->run_ahead(requests);
  for (const Job& job : missing) {
    if (is_interrupted && !shared_->has_ended(request_of(job, kind))) continue;
    Run& made = runs_.emplace_back(make(job, kind));
    if (made.engine) made.samples = samples_of(*made.engine);
    if (made.failure && is_past(deadline)) made.error = "time ran out for it";
    if (first_ == nullptr) first_ = made.engine.get();
  }
  shared_->stop_at(Deadline::max());
  if (is_interrupted) throw RerunInterrupted();
}

void Evidence::begin_again(const Job& job) {
  latest_.clear();
  runs_.clear();
  first_ = nullptr;
  run({&job, 1}, RunKind::kWhole);
}

void Evidence::measure(const Run& run, const FurtherWishes& wishes) {
  TraceDraft draft;
  *draft = run.engine->trace();
  const std::int64_t before = shared_->count();
  if (!add_further_runs(request_of(run.job, RunKind::kWhole), wishes, *shared_, *draft)) {
    throw RerunInterrupted();
  }
  if (shared_->count() == before) return;
  Run& measured = runs_.emplace_back(run);
  measured.engine =
      std::make_shared<Engine>(LoadedTrace(std::move(draft), "the new trace"), first_->oracle());
  if (first_ == run.engine.get()) first_ = measured.engine.get();
}

const Run* Evidence::run_of(const Job& job, RunKind kind) const {
  const Job made = kind == RunKind::kEnforced ? job : made_part(job);
  const auto found = std::find_if(runs_.rbegin(), runs_.rend(), [&](const Run& one) {
    const bool ran_out = !one.engine && !one.failure;
    return one.job == made && (one.kind == kind || (one.kind > kind && !ran_out));
  });
  return found == runs_.rend() ? nullptr : &*found;
}

std::vector<Source> Evidence::sources_of(const Job& job) const {
  const bool has_traced_batch = !job.sizes.batch && job.recipe.is_empty();
  const Job sized = has_traced_batch ? job.at_batch(first_->traced().batch()) : job;
  const Scenario scenario = first_->scenario_of(job);
  const bool validates = std::ranges::any_of(runs_, [&](const Run& one) {
    return one.engine && one.job.recipe == job.recipe && one.engine->summary().has_validation;
  });
  std::vector<std::pair<double, Source>> found;
  for (auto run = runs_.rbegin(); run != runs_.rend(); ++run) {
    const std::optional<Job> rest = run->engine ? rest_of(*run, sized) : std::nullopt;
    if (!rest) continue;
    // At its batch size, a loader of validation may have been empty.
    const bool misses_validation = validates && !run->engine->summary().has_validation &&
                                   run->kind != RunKind::kShort && run->job.sizes != job.sizes;
    const Source source = {&*run, *rest, misses_validation || is_rough_on(*run->engine, scenario)};
    found.emplace_back(distance_of(source, *scenario.gpu), source);
  }
  std::ranges::stable_sort(found, {}, &std::pair<double, Source>::first);
  std::vector<Source> sources(found.size());
  std::ranges::transform(found, sources.begin(), &std::pair<double, Source>::second);
  return sources;
}

Scenario Evidence::scenario_of(const Source& source, const Job& job) const {
  Scenario scenario = first_->scenario_of(job);
  scenario.batch = source.rest.sizes.batch.value_or(source.run->engine->traced().batch());
  scenario.sizes = source.rest.sizes.by_name;
  return scenario;
}

std::shared_ptr<Predictor> Evidence::predictor_of(const Source& source, const Job& job) const {
  constexpr size_t kMostKept = 2;
  auto predictor =
      source.run->engine->predictor_for(source.rest.changes, *first_->scenario_of(job).gpu);
  const std::lock_guard lock(mutex_);
  std::erase(latest_, predictor);
  latest_.push_back(predictor);
  if (latest_.size() > kMostKept) latest_.pop_front();
  return predictor;
}

std::optional<Estimate> Evidence::estimate(const Job& job, const Run* only) const {
  for (const Source& source : sources_of(job)) {
    if (only != nullptr && source.run != only) continue;
    try {
      Prediction prediction = predictor_of(source, job)->predict(scenario_of(source, job));
      prediction.scenario.sizes = job.sizes.by_name;
      if (job.changes.offloads) prediction.time.reset();  // the host's share is not timed
      return Estimate{std::move(prediction), source};
    } catch (const InputError&) {  // another may take that change
    }
  }
  return std::nullopt;
}

Bytes spare_of(const Prediction& prediction) {
  Bytes spare = prediction.margin.value_or(Bytes());
  for (const Doubt& one : prediction.doubts) {
    if (one.kind().remedy != kRetraceRemedy) spare += -one.bound.more.value_or(Bytes());
  }
  return spare;
}

void overrule(Prediction& prediction) {
  prediction.verdict = Verdict::kOom;
  prediction.margin = std::min(prediction.margin.value_or(Bytes()), Bytes());
}

bool has_room(const Prediction& prediction) {
  return prediction.verdict == Verdict::kFits ||
         (!prediction.oom && spare_of(prediction) >= Bytes());
}

}  // namespace vramcast
