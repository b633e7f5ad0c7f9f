#include "analyzer/advice/advice.h"

#include <malloc.h>

#include <algorithm>
#include <future>
#include <mutex>

#include "analyzer/advice/compiled_search.h"
#include "analyzer/advice/screen.h"
#include "base/input_error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "engine/hindrances.h"
#include "proto/shown_recipe.h"

namespace vramcast {
namespace {

Remedies plus(Remedies some, const Remedy& more) {
  const auto same = [&](const Remedy& one) { return one.change == more.change; };
  if (std::ranges::none_of(some, same)) some.push_back(more);
  return some;
}

double seconds_of(const Option& option) {
  if (option.job.changes.offloads) return std::numeric_limits<double>::infinity();
  return option.prediction.time ? option.prediction.time->step : 0;
}

bool is_ideal(const Option& option) {
  return option.fits() && !option.changes_results() && !option.needs_hardware();
}

// For one sample, so that a smaller batch does not pass for faster.
double pace_of(const Option& option) {
  const std::optional<StepTime>& time = option.prediction.time;
  return seconds_of(option) / (time && time->samples > 0 ? time->samples : 1);
}

std::vector<CurvePoint> thinned(const std::vector<TradeOff::Point>& points, Bytes floor) {
  constexpr double kMostPoints = 64;
  std::vector<CurvePoint> curve;
  if (points.empty()) return curve;
  const Bytes lowest = std::max(points.back().peak, floor);
  const Bytes gap = (points.front().peak - lowest).times(1 / kMostPoints);
  for (const TradeOff::Point& point : points) {
    const bool is_last = point.peak <= lowest;
    if (curve.empty() || is_last || curve.back().peak - point.peak > gap) {
      curve.push_back({std::max(point.peak, lowest), point.seconds});
    }
    if (is_last) break;
  }
  return curve;
}

struct Costly {
  Remedies list;  // from the least to the most
  std::optional<Option> option;
};

class Adviser {
 public:
  Adviser(Evidence& evidence, const Source& source, const Job& job, const AdviceRequest& request)
      : evidence_(evidence),
        engine_(*source.run->engine),
        request_(request),
        whole_(job),
        asked_(source.rest),
        now_(engine_, asked_) {}

  Advice advise() && {
    advice_.now = now_.prediction;
    // No change can be said to fit, since what training needs was never seen.
    if (std::ranges::count(now_.prediction.doubts, DoubtId::kNoStep, &Doubt::id) > 0) {
      advice_.obstacle = "Trace a run that trains, and ask again.";
      return std::move(advice_);
    }
    const Remedies eager = dropping_graphs();
    if (now_.prediction.verdict == Verdict::kFits) {
      advice_.planned = advice_.options.emplace_back(Option{{}, asked_, now_.prediction});
      plan({}, 0);
      return std::move(advice_);
    }
    offer_switches();
    // Those need no plan, and so are searched for meanwhile.
    auto costly = std::async(
        request_.only_plan || request_.may_run ? std::launch::deferred : std::launch::async,
        [&, screen = screen_]() mutable { return costly_options(eager, screen); });
    offer_plans(eager);
    offer_harmless(eager);
    if (!request_.only_plan) {
      offer_costly(costly.get(), eager);
      offer_blocks();
    }
    rank();
    blame_boundless_doubt();
    redirect_other_plans();
    advice_.timed_out = has_passed(request_.deadline);
    return std::move(advice_);
  }

 private:
  [[nodiscard]] bool is_compiled() const {
    return now_.program.has_operator(Trait::kCompiledFunction);
  }

  // Without its graphs, a job may need less recomputed, or nothing.
  [[nodiscard]] Remedies dropping_graphs() const {
    const std::optional<Remedy> eager = without_graphs(now_);
    return eager ? Remedies{*eager} : Remedies();
  }

  [[nodiscard]] Job with(const Remedies& remedies) const {
    return vramcast::with(asked_, remedies);
  }

  // Nothing if the trace cannot be changed so, or if time is up.
  std::optional<Option> replay(Remedies remedies) {
    if (has_passed(request_.deadline)) return std::nullopt;
    // rank() will drop what does not fit, so that needs no exact figures.
    if (!screen_.is_exact() && std::ranges::any_of(advice_.options, is_ideal) &&
        !screen_.passes(with(remedies))) {
      return Option{remedies, with(remedies), now_.prediction};
    }
    return replay_anyway(std::move(remedies));
  }

  std::optional<Option> replay_anyway(Remedies remedies) {
    const Job job = with(remedies);
    std::unique_lock turn(long_replays_, std::defer_lock);
    if (is_long_) {
      turn.lock();
      ::malloc_trim(0);  // or what one thread has freed is lost to the other
    }
    try {
      return Option{std::move(remedies), job, engine_.predict(job)};
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  std::optional<Option> if_it_fits(const Remedies& remedies, Screen& screen) {
    if (has_passed(request_.deadline) || !screen.passes(with(remedies))) return std::nullopt;
    std::optional<Option> option = replay_anyway(remedies);
    return option && option->fits() ? option : std::nullopt;
  }

  // The cheapest plan that fits on top of other remedies. The first call also gives the curve.
  // It drops those of the others that it fits without, but for the first `fixed`.
  std::optional<Option> plan(const Remedies& others, size_t fixed) {
    for (;;) {
      const std::optional<Remedies> found = screened_plan(others);
      std::optional<Option> option = found ? replay_anyway(pruned(*found, fixed)) : std::nullopt;
      if (!option || option->fits() || screen_.is_exact()) return option;
      screen_.learn_from(option->prediction);
    }
  }

  std::optional<Remedies> screened_plan(const Remedies& others) {
    Job job = with(others);
    if (now_.program.trace().provenance().source() != pb::Provenance::TRACED || is_compiled())
      return std::nullopt;
    const bool is_first = !advice_.floor;
    const bool is_as_asked =
        others.empty() && job.changes.plan.runs.empty() && !job.changes.world && screen_.is_exact();
    std::optional<Analysis> own;
    if (!is_as_asked) {
      job.changes.plan = {};
      try {
        const auto [engine, stand_in] = screen_.stand_in_for(job);
        own.emplace(engine, stand_in);
      } catch (const InputError&) {
        return std::nullopt;
      }
    }
    const Analysis& analysis = own ? *own : now_;
    const PlanningRules rules = {.whole_modules = request_.whole_modules,
                                 .single_members = job.changes.parallel == Parallelism::kFsdp,
                                 .offloads = !request_.whole_modules && !request_.no_offload &&
                                             !analysis.program.has(pb::Event::kCapture),
                                 // An edit to the code would change the operators' numbers.
                                 .has_functions = !request_.whole_modules &&
                                                  job.changes.releases.empty() &&
                                                  job.changes.parallel != Parallelism::kFsdp};
    const Planner planner(analysis, rules);
    const MemoryFloor floor = memory_floor(analysis);
    if (is_first) {
      advice_.floor = floor;
      advice_.obstacle = planner.obstacle();
      advice_.curve = thinned(planner.curve(), floor.blame.total);
    }
    if (advice_.planned && !advice_.planned->has_plan() && planner.empty()) {
      advice_.planned->job.changes.plan = *planner.empty();
    }
    if (now_.prediction.verdict == Verdict::kFits ||
        analysis.prediction.verdict == Verdict::kFits ||
        floor.blame.total > analysis.scenario.available()) {
      return std::nullopt;
    }
    const auto fits_with = [&](const Plan& proposed) {
      Job tried = job;
      tried.changes.plan = proposed;
      return screen_.passes(tried);
    };
    const std::optional<FoundPlan> found = planner.search(fits_with, request_.deadline);
    return found ? std::optional(plus(others, following(*found))) : std::nullopt;
  }

  void offer_plans(const Remedies& eager) {
    offer(advice_.planned = plan({}, 0));
    if (is_compiled()) return offer_compiled();
    if (eager.empty() || has_passed(request_.deadline)) return;
    const std::optional<Option> without = plan(eager, eager.size());
    if (!advice_.planned) advice_.planned = without;
    if (without && seconds_of(*without) <= seconds_of(*advice_.planned)) offer(without);
  }

  void offer_compiled() {
    if (!can_run() || !request_.may_run) {
      advice_.obstacle =
          "Within `torch.compile`, plans and the compiler's own budget are tried by "
          "running the program, which `--retrace` allows.";
      if (can_run()) std::ranges::copy(compiled_remedies(), std::back_inserter(advice_.untried));
      return;
    }
    RunsFound found = search_compiled(evidence_, whole_, now_, request_);
    for (Option& option : found.options) {
      if (option.has_plan() && option.fits()) advice_.planned = option;
      offer(std::move(option));
    }
    std::ranges::move(found.failed, std::back_inserter(advice_.untried));
  }

  // Without those that the screen passes it without.
  Remedies pruned(Remedies remedies, size_t fixed) {
    for (size_t i = remedies.size(); i-- > fixed && remedies.size() > 1;) {
      if (remedies[i].is_plan() || has_passed(request_.deadline)) continue;
      Remedies fewer = remedies;
      fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(i));
      if (screen_.passes(with(fewer))) remedies = std::move(fewer);
    }
    return remedies;
  }

  Option simplest(Option option, size_t fixed) {
    const Remedies fewer = pruned(option.remedies, fixed);
    if (fewer.size() == option.remedies.size()) return option;
    const std::optional<Option> simpler = replay_anyway(fewer);
    return simpler && simpler->fits() ? *simpler : option;
  }

  [[nodiscard]] bool helps(const Option& option) const {
    const Bytes least = std::max(now_.peak().times(0.01), mebibytes(2));
    return option.fits() ||
           option.prediction.margin.value_or(Bytes()) - now_.prediction.margin.value_or(Bytes()) >=
               least;
  }

  void offer(std::optional<Option> option) {
    if (!option || !helps(*option)) return;
    const auto same = [&](const Option& known) {
      return std::ranges::equal(known.remedies, option->remedies, {}, &Remedy::change,
                                &Remedy::change);
    };
    if (std::ranges::none_of(advice_.options, same)) advice_.options.push_back(std::move(*option));
  }

  [[nodiscard]] bool can_run() const {
    // --world alone stands for DDP, which a switch then replaces.
    Changes fixed = asked_.changes;
    if (!fixed.parallel) fixed.world.reset();
    return !why_not_rerun(engine_.traced(), engine_.summary(), fixed, now_.scenario.batch);
  }

  void offer_switches() {
    if (!can_run()) return;
    const Analysis& recorded = as_recorded();
    const SwitchRemedies all = switch_remedies(recorded, now_, whole_, request_.only_plan);
    advice_.untried = all.all;
    if (!request_.may_run || all.all.empty()) return;
    std::erase_if(advice_.untried, [](const Untried& one) { return one.lacks.empty(); });
    RunsFound found =
        search_by_runs(evidence_, whole_, all, expandable_segments(now_), request_.deadline);
    for (Option& option : found.options) offer(std::move(option));
    std::ranges::move(found.failed, std::back_inserter(advice_.untried));
    // If what is left needs only replays, it gets no longer than it would alone.
    if (!is_compiled())
      request_.deadline = std::min(request_.deadline, deadline_in(kUsualTimeLimit));
  }

  // The trace itself, with none of the job's changes.
  const Analysis& as_recorded() {
    if (now_.predictor == engine_.as_traced()) return now_;
    if (!recorded_) {
      recorded_.emplace(engine_, Job{.machine = asked_.machine});
    }
    return *recorded_;
  }

  void offer_harmless(const Remedies& eager) {
    Remedies all = harmless_remedies(as_recorded(), now_, asked_);
    std::ranges::copy(fixes(as_recorded(), now_), std::back_inserter(all));
    std::vector<std::optional<Option>> singles(all.size());
    for_each_in_parallel(all.size(), [&](size_t i) { singles[i] = replay({all[i]}); });
    together_ = eager;
    for (size_t i = 0; i < all.size(); ++i) {
      const bool keeps_graphs =
          !eager.empty() && with({all[i]}).changes.graphs != GraphMode::kOff &&
          (all[i].alone().changes.graphs || with({all[i]}).changes.shares_graph_pool);
      if (!keeps_graphs && all[i].effect.empty() && (singles[i] || !eager.empty()))
        together_ = plus(together_, all[i]);
      offer(singles[i]);
    }
    if (together_.size() == eager.size()) return;
    std::optional<Option> combined = replay(together_);
    if (combined && combined->fits()) return offer(simplest(std::move(*combined), 0));
    if (has_passed(request_.deadline) || is_compiled()) return;

    combined = plan(together_, eager.size());
    if (!combined || !beats_plan(*combined)) return;
    if (!advice_.planned || combined->remedies.size() <= advice_.planned->remedies.size()) {
      std::erase_if(advice_.options, [](const Option& one) { return one.has_plan(); });
      advice_.planned = combined;
    }
    offer(std::move(combined));
  }

  // A second way to recompute is offered only where it is clearly faster.
  [[nodiscard]] bool beats_plan(const Option& option) const {
    constexpr double kClearly = 0.99;
    return !advice_.planned || seconds_of(option) <= kClearly * seconds_of(*advice_.planned);
  }

  // It reaches every model of the program, and takes less of the host than a plan of many layers.
  void offer_blocks() {
    const std::optional<Remedy> blocks = checkpointed_blocks(now_);
    if (!blocks || is_compiled() || has_passed(request_.deadline)) return;
    try {
      const auto [engine, job] = screen_.stand_in_for(with({*blocks}));
      if (beats_plan({{}, job, engine.predict(job)})) offer(if_it_fits({*blocks}, screen_));
    } catch (const InputError&) {
      // It has no blocks.
    }
  }

  // For each kind of remedy, the least that fits.
  std::vector<Costly> costly_options(const Remedies& eager, Screen& screen) {
    std::vector<Costly> found;
    if (has_passed(request_.deadline)) return found;
    // Where dropping the graphs is enough, nothing costly is added to that.
    const Remedies beside = eager.empty() || screen.passes(with(eager)) ? Remedies() : eager;
    for (const Remedies& list : costly_remedies(now_, asked_))
      found.push_back({list, first_that_fits(list, beside, screen)});
    return found;
  }

  void offer_costly(std::vector<Costly> found, const Remedies& eager) {
    for_each_in_parallel(found.size(), [&](size_t i) {
      if (!found[i].option && found[i].list.size() == 1) found[i].option = replay(found[i].list);
    });
    for (Costly& one : found) offer(std::move(one.option));

    const std::optional<Remedy> amp = mixed_precision(now_);
    if (!amp || has_passed(request_.deadline) || advice_.keeps_batch_and_card()) return;
    const Remedies all = plus(together_, *amp);
    std::optional<Option> last = replay(all);
    offer(last && last->fits() ? simplest(std::move(*last), eager.size())
                               : plan(all, eager.size()));
  }

  std::optional<Option> first_that_fits(const Remedies& list, const Remedies& eager,
                                        Screen& screen) {
    for (const Remedy& remedy : list) {
      for (const Remedies& tried : {Remedies{remedy}, plus(eager, remedy)}) {
        if (has_passed(request_.deadline)) return std::nullopt;
        if (std::optional<Option> option = if_it_fits(tried, screen)) return option;
        if (eager.empty()) break;
      }
    }
    return std::nullopt;
  }

  // What helps without being enough is worth knowing only if nothing harmless is.
  void rank() {
    std::vector<Option>& options = advice_.options;
    if (std::ranges::any_of(options, is_ideal)) std::erase_if(options, std::not_fn(&Option::fits));
    std::ranges::stable_sort(options, {}, [](const Option& one) {
      return std::tuple(!one.fits(), one.changes_results(), one.needs_hardware(),
                        one.fits() && !one.was_run(),  // a switch is the smaller edit
                        one.fits()
                            ? pace_of(one)
                            : -static_cast<double>(one.prediction.margin.value_or(Bytes()).count()),
                        one.remedies.size());
    });
  }

  void blame_boundless_doubt() {
    if (!advice_.obstacle.empty() || advice_.keeps_batch_and_card()) return;
    for (const Doubt& doubt : now_.prediction.doubts) {
      if (!doubt.bound.more) advice_.obstacle = "No change is sure to fit, as " + doubt.text + ".";
    }
  }

  // --plan writes only one of the plans.
  void redirect_other_plans() {
    for (Option& option : advice_.options) {
      const Plan& own = option.job.changes.plan;
      if (!advice_.planned || own.runs == advice_.planned->job.changes.plan.runs) continue;
      for (Remedy& remedy : option.remedies) {
        if (!remedy.is_plan()) continue;
        remedy.edit =
            "Then trace again: `vramcast advise --plan plan.json` writes the plan that goes with "
            "that.";
      }
    }
  }

  Evidence& evidence_;
  Engine& engine_;
  AdviceRequest request_;
  Job whole_;
  Job asked_;  // of the engine
  Analysis now_;
  Screen screen_{now_};
  const bool is_long_ = !screen_.is_exact();
  std::mutex long_replays_;  // each takes as much memory as the trace
  std::optional<Analysis> recorded_;
  Remedies together_;  // all the harmless ones that a plan can go with
  Advice advice_;
};

}  // namespace

bool Option::changes_results() const {
  return std::ranges::any_of(remedies, [](const Remedy& one) { return !one.effect.empty(); });
}

bool Option::was_run() const {
  return std::ranges::any_of(remedies, [](const Remedy& one) { return !one.switch_name.empty(); });
}

bool Option::needs_hardware() const {
  return std::ranges::any_of(remedies, &Remedy::needs_hardware);
}

bool Advice::keeps_batch_and_card() const {
  return std::ranges::any_of(options, [&](const Option& one) {
    return one.fits() && !one.needs_hardware() &&
           one.prediction.scenario.batch == now.scenario.batch;
  });
}

std::string Option::changes_text() const {
  std::vector<std::string> changes;
  for (const Remedy& remedy : remedies) changes.push_back(remedy.change);
  return changes.empty() ? "no change" : joined(changes, " + ");
}

PlanFile Option::plan_file(const pb::Provenance& traced) const {
  PlanFile file = {.plan = job.changes.plan};
  file.about = fmt::format(
      "From {}. For batch {} on {}: {} on the device{}.", what_was_traced(traced),
      prediction.scenario.batch, prediction.scenario.gpu->id,
      to_string(prediction.on_device(prediction.peaks)),
      prediction.time ? ", and " + duration_text(prediction.time->step) + " a step" : "");
  for (const Remedy& remedy : remedies) {
    if (!remedy.is_plan()) file.needs.push_back(remedy.edit);
  }
  return file;
}

const Option* Advice::checked() const {
  const bool prefers_switch = !options.empty() && options.front().was_run() && !wants_plan;
  if (planned && !prefers_switch) return &*planned;
  return options.empty() ? nullptr : &options.front();
}

Advice advise_on(Evidence& evidence, const Source& source, const Job& job,
                 const AdviceRequest& request) {
  return Adviser(evidence, source, job, request).advise();
}

Advice advise_on(Engine& engine, const Job& job, const AdviceRequest& request, const Say& say) {
  if (!engine.scenario_of(job).knows_capacity()) {
    throw InputError("the recording does not name its card; give --gpu or --memory");
  }
  std::optional<SharedRuns> runs;
  if (request.may_run) runs.emplace(say, /*are_several=*/true).expect_failures();
  Evidence evidence(engine, runs ? &*runs : nullptr);
  return advise_on(evidence, {&evidence.runs().front(), job}, job, request);
}

bool verify_advice(Engine& engine, Advice& advice, const Say& say) {
  if (advice.checked() == nullptr) return true;
  Job job = advice.checked()->job;
  if (!advice.checked()->has_plan()) job.changes.plan = {};
  advice.verification = verify_job(engine, job, say);
  const std::optional<Verified>& run = advice.verification.verified;
  if (!run || run->fits || !advice.checked()->fits()) return true;
  const std::string refuted = advice.checked()->changes_text();
  for (Option& option : advice.options) {
    if (option.changes_text() == refuted) contradict(option.prediction);
  }
  if (advice.planned) contradict(advice.planned->prediction);
  return false;
}

}  // namespace vramcast
