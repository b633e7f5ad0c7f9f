#include "analyzer/search/search.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "analyzer/search/merit.h"
#include "base/limits.h"
#include "base/text.h"

namespace vramcast {
namespace {

std::optional<double> cost_of(const Goal& goal, const Job& job) {
  const auto price = goal.prices.find(job.machine.gpu);
  if (price == goal.prices.end()) return std::nullopt;
  return price->second * static_cast<double>(job.changes.gpus());
}

void check_goal(const Space& space, const Goal& goal) {
  for (const SetUp& one : space.set_ups) {
    if (goal.best != Best::kCost || goal.prices.contains(one.job.machine.gpu)) continue;
    throw InputError("--best cost needs the price of each card; add --price {}=COST",
                     one.job.machine.gpu->id);
  }
  if (!goal.max) return;
  const Job& job = space.set_ups.front().job;
  if (std::ranges::count(space.axes, *goal.max, &Axis::name) > 0) {
    throw InputError("give {} to --max or to --over, not both", *goal.max);
  }
  if (goal.max == kBatchName && space.global_batch) {
    throw InputError("--global-batch fixes the batch, so --max bs has nothing to find");
  }
  if (goal.max != kBatchName && !job.sizes.by_name.contains(*goal.max)) {
    throw InputError("--max {0} needs a value to start from; add --scale {0}=N", *goal.max);
  }
  if (std::ssize(space.set_ups) > kMostLimits) {
    throw InputError("--max is limited to {} set-ups, since each needs runs of its own",
                     kMostLimits);
  }
}

// Without prices, nothing says what a faster card is worth.
bool is_beaten_by(const Choice& one, const Choice& other) {
  const bool are_priced = one.cost_per_hour && other.cost_per_hour;
  if (!other.fits() || (other.changes_results() && !one.changes_results()) ||
      (!are_priced && one.job.machine.gpu != other.job.machine.gpu)) {
    return false;
  }
  const auto figures = [&](const Choice& own) {
    const double seconds = seconds_for_each(own.prediction);
    return std::array{static_cast<double>(own.job.changes.gpus()), seconds,
                      are_priced ? seconds * *own.cost_per_hour : 0};
  };
  return figures(other) != figures(one) &&
         std::ranges::equal(figures(other), figures(one), std::less_equal());
}

}  // namespace

double seconds_for_each(const Prediction& prediction) {
  if (!prediction.time) return std::numeric_limits<double>::infinity();
  const StepTime& time = *prediction.time;
  return time.step / (time.tokens > 0 ? time.tokens : time.samples > 0 ? time.samples : 1);
}

Merit Searching::merit_of(const Job& job, const Remedies& remedies, double seconds) const {
  const bool are_priced =
      std::ranges::all_of(cards, [&](const Gpu* gpu) { return goal.prices.contains(gpu); });
  const bool is_by_cost = goal.best == Best::kCost || (goal.best == Best::kGpus && are_priced);
  return {std::ranges::any_of(remedies, [](const Remedy& one) { return !one.effect.empty(); }),
          evidence.hindrance_to(job).has_value(), goal.best == Best::kGpus ? job.changes.gpus() : 0,
          seconds * (is_by_cost ? cost_of(goal, job).value() : 1)};
}

bool Searching::keeps_batch(double samples) const {
  return !space.global_batch || samples == 0 || std::llround(samples) == *space.global_batch;
}

Choice Searching::choice_of(const SetUp& set_up, Option option) const {
  Choice choice = {std::move(option), &set_up};
  choice.cost_per_hour = cost_of(goal, choice.job);
  const std::vector<Doubt>& doubts = choice.prediction.doubts;
  const auto open = std::ranges::find(doubts, false, &Doubt::has_bound);
  if (open != doubts.end() && choice.prediction.verdict == Verdict::kClose)
    choice.note = open->text;
  return choice;
}

std::map<std::string, std::string> values_of(const Space& space, const Choice& choice) {
  std::map<std::string, std::string> values = choice.job.sizes.by_name;
  for (size_t i = 0; i < space.axes.size(); ++i) {
    values[space.axes[i].name] = space.axes[i].values[choice.set_up->places[i]];
  }
  return values;
}

std::string describe(const Space& space, const Choice& choice) {
  const Job& job = choice.job;
  const std::int64_t gpus = job.changes.gpus();
  std::vector<std::string> parts = {(gpus > 1 ? fmt::format("{} x ", gpus) : "") +
                                    job.machine.gpu->id};
  if (job.machine.capacity) parts[0] += " with " + to_string(*job.machine.capacity);
  if (job.sizes.batch) parts.push_back(fmt::format("batch {}", *job.sizes.batch));
  for (const auto& [name, value] : values_of(space, choice))
    parts.push_back(fmt::format("{}={}", name, value));
  for (const Remedy& one : choice.remedies) parts.push_back(one.change);
  return joined(parts, ", ");
}

Found search(const Space& space, const Goal& goal, const WorkerBudget& budget, const Say& say) {
  constexpr double kShareToExplore = 2.0 / 3;
  check_goal(space, goal);
  Found found;
  SharedRuns runs(
      [&](std::string_view text) { say(fmt::format("[{}] {}", runs.count() + 1, text)); },
      /*are_several=*/true);
  runs.expect_failures();
  runs.keep_within(budget);
  Evidence evidence(runs);
  Searching searching = {space,
                         goal,
                         evidence,
                         say,
                         deadline_in(goal.seconds * kShareToExplore),
                         deadline_in(goal.seconds),
                         found};
  for (const SetUp& one : space.set_ups) searching.cards.insert(one.job.machine.gpu);
  {
    const GentleStop stop(goal.seconds);
    (goal.max ? search_largest : search_best)(searching);
    const bool is_late = is_past(searching.deadline);
    found.was_interrupted = !is_late && has_passed(searching.deadline);
    found.timed_out = !found.was_interrupted && has_passed(searching.exploring_ends);
  }
  found.runs = runs.count();
  if (evidence.first() != nullptr) found.traced = evidence.first()->traced();
  for (const Run& run : evidence.runs()) {
    if (run.failure) found.failures.push_back({run.job, run.error});
  }
  for (Choice& one : found.options) {
    one.is_unbeaten = one.fits() && std::ranges::none_of(found.options, [&](const Choice& other) {
                        return !goal.max && is_beaten_by(one, other);
                      });
  }
  if (found.obstacles.empty() && std::ranges::none_of(found.options, &Choice::fits)) {
    found.obstacles.emplace_back(found.timed_out || found.was_interrupted
                                     ? "The search was stopped before anything was found to fit."
                                     : "The program failed wherever it might have fitted.");
  }
  return found;
}

}  // namespace vramcast
