#include "analyzer/advice/run_search.h"

#include <algorithm>

#include "engine/hindrances.h"

namespace vramcast {
namespace {

// A later choice of optimizer takes an earlier one's place.
Remedies on_top(Remedies some, const Remedies& more) {
  for (const Remedy& added : more) {
    std::erase_if(some, [&](const Remedy& one) {
      return one.change == added.change ||
             (one.alone().changes.optimizer && added.alone().changes.optimizer);
    });
    some.push_back(added);
  }
  return some;
}

class RunSearch {
 public:
  RunSearch(Engine& engine, const Job& job, const std::optional<Remedy>& expandable,
            const AdviceRequest& request)
      : engine_(engine),
        asked_(job),
        expandable_(expandable),
        deadline_(request.deadline),
        runs_(request.say, /*are_several=*/true) {}

  RunsFound search(const SwitchRemedies& remedies) && {
    const Remedies harmless = try_harmless(remedies.harmless);
    if (fitting_.empty()) climb(remedies.ladders, harmless);
    const auto keeps_hardware = [](const Option& one) { return !one.needs_hardware(); };
    if (std::ranges::none_of(fitting_, keeps_hardware) && !remedies.smallest_batch.empty()) {
      std::vector<Ladder> ladders = remedies.ladders;
      std::erase_if(ladders, [&](const Ladder& one) {
        return one.back()[0].change == remedies.smallest_batch[0].change ||
               (one[0][0].needs_hardware && !fitting_.empty());
      });
      climb(ladders, on_top(harmless, remedies.smallest_batch));
    }
    prune();
    if (fitting_.empty() && nearest_) fitting_.push_back(*nearest_);
    return {std::move(fitting_), std::move(failed_)};
  }

 private:
  using Outcomes = std::vector<std::optional<Option>>;

  // Returns those whose runs did not fail.
  Remedies try_harmless(const Remedies& all) {
    std::vector<Remedies> singles;
    for (const Remedy& one : all) singles.push_back({one});
    const Outcomes alone = round(singles);
    Remedies working;
    for (size_t i = 0; i < alone.size(); ++i) {
      if (alone[i]) working.push_back(all[i]);
      keep_if_fits(alone[i]);
    }
    if (fitting_.empty() && working.size() > 1) keep_if_fits(round({working})[0]);
    return working;
  }

  void climb(std::vector<Ladder> ladders, const Remedies& base) {
    while (!ladders.empty()) {
      std::vector<Remedies> rungs;
      rungs.reserve(ladders.size());
      for (const Ladder& ladder : ladders) rungs.push_back(on_top(base, ladder.front()));
      const Outcomes outcomes = round(rungs);
      for (size_t i = 0; i < ladders.size(); ++i) {
        ladders[i].erase(ladders[i].begin(),
                         keep_if_fits(outcomes[i]) ? ladders[i].end() : ladders[i].begin() + 1);
      }
      std::erase_if(ladders, [](const Ladder& one) { return one.empty(); });
    }
  }

  // From the last remedy to the first, so that a costly one goes before a harmless one does.
  void prune() {
    std::vector<size_t> left;
    left.reserve(fitting_.size());
    for (const Option& one : fitting_) left.push_back(one.remedies.size());
    while (std::ranges::any_of(left, std::identity())) {
      std::vector<Remedies> fewer(fitting_.size());
      for (size_t i = 0; i < fitting_.size(); ++i) {
        if (left[i] == 0) continue;
        fewer[i] = fitting_[i].remedies;
        fewer[i].erase(fewer[i].begin() + static_cast<std::ptrdiff_t>(--left[i]));
        if (is_hopeless(fewer[i])) fewer[i].clear();
      }
      const Outcomes outcomes = round(fewer);
      for (size_t i = 0; i < fitting_.size(); ++i) {
        const std::optional<Option>& simpler = outcomes[i];
        if (simpler && simpler->fits() && simpler->remedies.size() < fitting_[i].remedies.size()) {
          fitting_[i] = *simpler;
        }
      }
    }
  }

  // More remedies than these have run out of memory, or they leave nothing to train.
  [[nodiscard]] bool is_hopeless(const Remedies& remedies) const {
    const Changes changes = with(remedies).changes;
    const auto& switches = engine_.summary().switches;
    if (changes.quantization && !changes.lora_rank && std::ranges::count(switches, "lora") > 0) {
      return true;
    }
    return std::ranges::any_of(out_of_memory_, [&](const Remedies& more) {
      return std::ranges::all_of(remedies, [&](const Remedy& one) {
        return std::ranges::count(more, one.change, &Remedy::change) > 0;
      });
    });
  }

  bool keep_if_fits(const std::optional<Option>& option) {
    if (option && option->fits()) fitting_.push_back(*option);
    return option && option->fits();
  }

  [[nodiscard]] Job with(const Remedies& remedies) const {
    Job job = asked_;
    for (const Remedy& remedy : remedies) remedy.make(job);
    return job;
  }

  // The job for the run, and the changes that are left to the replay.
  [[nodiscard]] std::pair<Job, Changes> divided(const Remedies& remedies) const {
    Job job = with(remedies);
    job.machine = asked_.machine;
    Changes replayed;
    const auto is_hindered = [&] {
      return why_not_made(engine_.traced(), engine_.summary(), job.changes).has_value();
    };
    if (is_hindered()) std::swap(job.changes.accumulate, replayed.accumulate);
    if (is_hindered() && !job.changes.parallel) std::swap(job.changes.world, replayed.world);
    return {job, replayed};
  }

  // Nothing for an empty combination, for one that cannot be made, or once time is up.
  Outcomes round(const std::vector<Remedies>& combinations) {
    Outcomes outcomes(combinations.size());
    std::vector<TraceRequest> requests;
    for (const Remedies& remedies : combinations) {
      if (remedies.empty() || has_passed(deadline_)) continue;
      const Job job = divided(remedies).first;
      requests.push_back(
          Rerun(engine_.trace(), job, runs_).request(engine_.scenario_of(job), /*enforced=*/false));
    }
    if (requests.empty()) return outcomes;
    if (!runs_.run_ahead(requests, usual_budget())) throw RerunInterrupted();
    for (size_t i = 0; i < combinations.size(); ++i) {
      if (combinations[i].empty()) continue;
      try {
        outcomes[i] = judged(combinations[i]);
      } catch (const RerunInterrupted&) {
        throw;
      } catch (const std::runtime_error& error) {
        note_failure(combinations[i].back(), error.what());
      }
    }
    return outcomes;
  }

  void note_failure(const Remedy& remedy, const std::string& why) {
    const auto is_same = [&](const Untried& one) { return one.remedy.change == remedy.change; };
    if (std::ranges::none_of(failed_, is_same)) failed_.push_back({remedy, "", why});
  }

  Option judged(Remedies remedies) {
    const auto [run, replayed] = divided(remedies);
    Engine fresh(Rerun(engine_.trace(), run, runs_).retrace(engine_.scenario_of(run)),
                 engine_.oracle());
    for (const pb::Libraries::Switch& made : fresh.trace().libraries().switches()) {
      const auto remedy = std::ranges::find(remedies, made.name(), &Remedy::switch_name);
      if (made.is_made() && remedy != remedies.end()) remedy->edit = made.edit();
    }
    const auto predicted = [&, &changes = replayed](const Remedies& all) {
      Scenario scenario = engine_.scenario_of(with(all));
      const auto sizes = std::exchange(scenario.sizes, {});
      Prediction prediction = fresh.predictor_for(changes, *scenario.gpu)->predict(scenario);
      prediction.scenario.sizes = sizes;
      // The host's share of the step is not timed.
      if (with(all).changes.offloads) prediction.time.reset();
      return Option{all, with(all), prediction};
    };
    Option option = predicted(remedies);
    if (!option.fits() && expandable_) {
      Option packed = predicted(on_top(remedies, {*expandable_}));
      if (packed.fits()) option = std::move(packed);
    }
    if (option.prediction.verdict == Verdict::kOom) {
      out_of_memory_.push_back(remedies);
    }
    if (!nearest_ || option.prediction.margin > nearest_->prediction.margin) nearest_ = option;
    return option;
  }

  Engine& engine_;
  const Job& asked_;
  const std::optional<Remedy>& expandable_;
  Deadline deadline_;
  SharedRuns runs_;
  std::vector<Option> fitting_;
  std::optional<Option> nearest_;
  std::vector<Remedies> out_of_memory_;
  std::vector<Untried> failed_;
};

}  // namespace

RunsFound search_by_runs(Engine& engine, const Job& job, const SwitchRemedies& remedies,
                         const std::optional<Remedy>& expandable, const AdviceRequest& request) {
  return RunSearch(engine, job, expandable, request).search(remedies);
}

}  // namespace vramcast
