#include "analyzer/planning/planner.h"

#include <algorithm>
#include <map>

#include "base/parallel.h"
#include "simulator/what_if/checkpoint/plan_calls.h"

namespace vramcast {
namespace {

// Which points of the curve fit. They are tried two at a time, on any machine, so that the answer
// does not depend on its cores.
class Trials {
 public:
  explicit Trials(std::function<bool(size_t)> fits) : fits_(std::move(fits)) {}

  // False if none of them was new.
  bool run(std::vector<size_t> points) {
    std::erase_if(points, [&](size_t point) { return !known_.try_emplace(point).second; });
    for_each_in_parallel(points.size(), [&](size_t i) { known_.at(points[i]) = fits_(points[i]); });
    return !points.empty();
  }

  [[nodiscard]] std::optional<size_t> best() const {
    const auto found = std::ranges::find_if(known_, [](const auto& one) { return one.second; });
    return found == known_.end() ? std::nullopt : std::optional(found->first);
  }

  // The first of the untried points that lead up to `point`, which has been tried.
  [[nodiscard]] size_t gap_before(size_t point, size_t least) const {
    const auto found = known_.find(point);
    return found == known_.begin() ? least : std::prev(found)->first + 1;
  }

 private:
  std::function<bool(size_t)> fits_;
  std::map<size_t, bool> known_;
};

}  // namespace

Planner::Planner(const Analysis& analysis, const PlanningRules& rules)
    : analysis_(analysis), pass_(TrainingPass::of(analysis)) {
  if (!pass_) return;
  empty_ = empty_plan(analysis.tree, pass_->model);
  std::vector<Bytes> peaks;
  for (int slice = 0; slice <= pass_->leaves(); ++slice) {
    peaks.push_back(std::max(pass_->forward_peaks[slice], pass_->backward_peaks[slice]));
  }
  trade_off_.emplace(peaks, find_candidates(analysis, *pass_, rules));
}

std::vector<TradeOff::Point> Planner::curve() const {
  std::vector<TradeOff::Point> points;
  for (size_t i = 0; trade_off_ && i < trade_off_->size(); ++i) points.push_back(trade_off_->at(i));
  return points;
}

Plan Planner::plan_at(size_t point) const {
  Plan plan = empty_.value();
  for (const Candidate* chosen : trade_off_->runs(point)) {
    PlanRun& run = plan.runs.emplace_back(PlanRun{chosen->treatment});
    for (const int member : chosen->members) {
      const PassCall& call = pass_->calls[member];
      run.members.push_back(
          plan_member(analysis_.tree.trace(), pass_->model, call.module, call.ordinal));
    }
  }
  return plan;
}

size_t Planner::first_within(Bytes peak) const {
  size_t point = 0;
  while (point + 1 < trade_off_->size() && trade_off_->at(point).peak > peak) ++point;
  return point;
}

std::optional<Plan> Planner::search(const std::function<bool(const Plan&)>& fits,
                                    Deadline deadline) const {
  if (!trade_off_ || trade_off_->size() < 2) return std::nullopt;
  const Bytes room = analysis_.scenario.available();
  const size_t leanest = trade_off_->size() - 1;
  const auto within = [&](double share) {
    return std::max<size_t>(first_within(room.times(share)), 1);
  };
  Trials trials([&](size_t point) { return fits(plan_at(point)); });

  // The planner's peak leaves out workspaces, fragmentation and the margin of error.
  for (const auto& [more, less] : {std::pair{0.94, 0.86}, {0.78, 0.7}, {0.6, 0.45}}) {
    if (!trials.best()) trials.run({within(more), within(less)});
    if (has_passed(deadline)) break;
  }
  if (!trials.best()) trials.run({(within(1) + leanest) / 2, leanest});
  if (!trials.best()) return std::nullopt;

  // Where a model is called twice in a step, a plan saves more than the planner knows.
  const auto narrow = [&] {
    for (bool is_open = true; is_open && !has_passed(deadline);) {
      const size_t best = trials.best().value();
      const size_t from = trials.gap_before(best, 1);
      is_open = from < best && trials.run({from + (best - from) / 3, from + 2 * (best - from) / 3});
    }
  };
  narrow();
  // Fragmentation comes and goes from one plan to the next, so a cheaper one may fit after all.
  constexpr size_t kFurtherTrials = 8;
  const size_t first = within(1);
  const size_t found = trials.best().value();
  std::vector<size_t> further;
  for (size_t i = 0; i < kFurtherTrials && first < found; ++i) {
    const size_t back = 1 + (found - first - 1) * (i + 1) * (i + 1) /
                                (kFurtherTrials * kFurtherTrials + kFurtherTrials);
    further.push_back(found - back);
  }
  if (!has_passed(deadline)) trials.run(further);
  narrow();
  return plan_at(trials.best().value());
}

}  // namespace vramcast
