#include "analyzer/advice/run_search.h"

#include <algorithm>
#include <map>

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

bool is_fused_loss(const Remedy& remedy) { return remedy.alone().changes.fuses_loss; }

Remedies without_fused_loss(Remedies remedies) {
  std::erase_if(remedies, is_fused_loss);
  return remedies;
}

// Fusing costs neither time nor accuracy, so it stays for the room that it gives.
bool is_as_good(const Option& simpler, const Option& fuller) {
  if (!simpler.fits() || simpler.remedies.size() >= fuller.remedies.size()) return false;
  const Changes& fewer = simpler.job.changes;
  const Changes& more = fuller.job.changes;
  const bool loses_fusion = fewer.fuses_loss != more.fuses_loss ||
                            (fewer.optimizer != more.optimizer && more.optimizer &&
                             more.optimizer->form == OptimizerChoice::Form::kFused);
  constexpr double kNoticeable = 1.02;
  return !loses_fusion ||
         simpler.prediction.peaks.allocated <= fuller.prediction.peaks.allocated.times(kNoticeable);
}

std::vector<Ladder> strongest_of(std::vector<Ladder> ladders) {
  for (Ladder& one : ladders) one.erase(one.begin(), one.end() - 1);
  return ladders;
}

class RunSearch {
 public:
  RunSearch(Evidence& evidence, const Job& job, const std::optional<Remedy>& expandable,
            Deadline deadline)
      : evidence_(evidence), asked_(job), expandable_(expandable), deadline_(deadline) {}

  RunsFound search(const SwitchRemedies& remedies) && {
    const Remedies harmless = try_harmless(remedies.harmless);
    std::map<std::pair<bool, bool>, std::vector<Ladder>> by_cost;
    for (const Ladder& one : remedies.ladders) {
      by_cost[{one[0][0].needs_hardware, one[0][0].needs_hardware || !one[0][0].effect.empty()}]
          .push_back(one);
    }
    for (const auto& [cost, ladders] : by_cost) {
      if (fitting_.empty()) climb(ladders, harmless);
      if (fitting_.empty() && !remedies.smallest_batch.empty()) {
        climb(strongest_of(ladders), on_top(harmless, remedies.smallest_batch));
      }
    }
    prune();
    confirm();
    if (fitting_.empty() && nearest_ && !nearest_->fits()) fitting_.push_back(*nearest_);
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
    std::vector<Remedies> bases(ladders.size(), base);
    while (!std::ranges::all_of(ladders, &Ladder::empty)) {
      std::vector<Remedies> rungs(ladders.size());
      for (size_t i = 0; i < ladders.size(); ++i) {
        if (!ladders[i].empty()) rungs[i] = on_top(bases[i], ladders[i].front());
      }
      Outcomes outcomes = round(rungs);
      // Liger's loss cannot have a sharded head, for one, and the rung may well do without it.
      std::vector<Remedies> plainer(rungs.size());
      for (size_t i = 0; i < rungs.size(); ++i) {
        if (!outcomes[i] && std::ranges::any_of(rungs[i], is_fused_loss))
          plainer[i] = without_fused_loss(rungs[i]);
      }
      const Outcomes retried = round(plainer);
      for (size_t i = 0; i < ladders.size(); ++i) {
        if (retried[i]) {
          outcomes[i] = retried[i];
          bases[i] = without_fused_loss(bases[i]);
          std::erase_if(failed_, [&](const Untried& one) {
            return one.remedy.change == rungs[i].back().change;
          });
        }
        const bool is_over = keep_if_fits(outcomes[i]) || !outcomes[i];
        ladders[i].erase(ladders[i].begin(), is_over ? ladders[i].end() : ladders[i].begin() + 1);
      }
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
        if (simpler && is_as_good(*simpler, fitting_[i])) fitting_[i] = *simpler;
      }
    }
  }

  // The whole program, as it was traced.
  void confirm() {
    kind_ = RunKind::kWhole;
    std::vector<Remedies> all;
    for (const Option& one : std::exchange(fitting_, {})) all.push_back(one.remedies);
    for (const std::optional<Option>& one : round(all)) {
      if (one) fitting_.push_back(*one);
    }
  }

  // More remedies than these have run out of memory, or they leave nothing to train.
  [[nodiscard]] bool is_hopeless(const Remedies& remedies) const {
    const Changes changes = with(remedies).changes;
    const auto& switches = evidence_.first()->summary().switches;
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
    return vramcast::with(asked_, remedies);
  }

  // Nothing for an empty combination, for one that cannot be made, or once time is up.
  Outcomes round(const std::vector<Remedies>& combinations) {
    Outcomes outcomes(combinations.size());
    if (kind_ == RunKind::kShort && has_passed(deadline_)) return outcomes;
    std::vector<Job> jobs;
    for (const Remedies& remedies : combinations) {
      if (!remedies.empty()) jobs.push_back(run_for(remedies));
    }
    evidence_.run(jobs, kind_);
    for (size_t i = 0; i < combinations.size(); ++i) {
      if (combinations[i].empty()) continue;
      const Run& run = *evidence_.run_of(run_for(combinations[i]), kind_);
      if (run.engine) outcomes[i] = judged(combinations[i], run);
      if (outcomes[i]) continue;
      note_failure(combinations[i].back(),
                   run.engine ? "no run or replay can make these changes together" : run.error);
    }
    return outcomes;
  }

  // The allocator's settings are left to the replay.
  [[nodiscard]] Job run_for(const Remedies& remedies) const {
    Job job = with(remedies);
    job.machine = asked_.machine;
    return job;
  }

  void note_failure(const Remedy& remedy, const std::string& why) {
    const auto is_same = [&](const Untried& one) { return one.remedy.change == remedy.change; };
    if (std::ranges::none_of(failed_, is_same)) failed_.push_back({remedy, "", why});
  }

  std::optional<Option> judged(Remedies remedies, const Run& run) {
    for (const pb::Libraries::Switch& made : run.engine->trace().libraries().switches()) {
      const auto remedy = std::ranges::find(remedies, made.name(), &Remedy::switch_name);
      if (made.is_made() && remedy != remedies.end()) remedy->edit = made.edit();
    }
    const auto predicted = [&](const Remedies& all) -> std::optional<Option> {
      std::optional<Estimate> estimate = evidence_.estimate(with(all), &run);
      if (!estimate) return std::nullopt;
      return Option{all, with(all), std::move(estimate->prediction)};
    };
    const std::optional<Option> plain = predicted(remedies);
    if (!plain) return std::nullopt;
    const std::optional<Option> packed =
        !plain->fits() && expandable_ ? predicted(on_top(remedies, {*expandable_})) : std::nullopt;
    const Option& option = packed && packed->fits() ? *packed : *plain;
    if (option.prediction.verdict == Verdict::kOom) {
      out_of_memory_.push_back(remedies);
    }
    if (!nearest_ || option.prediction.margin > nearest_->prediction.margin) nearest_ = option;
    return option;
  }

  Evidence& evidence_;
  const Job& asked_;
  const std::optional<Remedy>& expandable_;
  Deadline deadline_;
  RunKind kind_ = RunKind::kShort;
  std::vector<Option> fitting_;
  std::optional<Option> nearest_;
  std::vector<Remedies> out_of_memory_;
  std::vector<Untried> failed_;
};

}  // namespace

RunsFound search_by_runs(Evidence& evidence, const Job& job, const SwitchRemedies& remedies,
                         const std::optional<Remedy>& expandable, Deadline deadline) {
  return RunSearch(evidence, job, expandable, deadline).search(remedies);
}

}  // namespace vramcast
