#include <algorithm>
#include <set>

#include "analyzer/search/between.h"
#include "analyzer/search/cell.h"
#include "base/parallel.h"

namespace vramcast {
namespace {

// Once the best is confirmed, runs that only add to the table stop at this many in all. A large
// model gets fewer of them, since each takes long.
constexpr std::int64_t kFewRuns = 10;
constexpr std::int64_t kOperatorsToFillIn = 320'000;
constexpr int kMostAdvised = 8;  // while something already fits

// A replay that runs out is in no doubt, once that job has really run out on a larger card.
void settle_by_larger_cards(std::vector<Choice>& rejected) {
  for (Choice& one : rejected) {
    const auto refutes = [&](const Choice& other) {
      Job moved = other.job;
      moved.machine.gpu = one.job.machine.gpu;
      moved.machine.capacity = one.job.machine.capacity;
      return other.is_confirmed && other.prediction.verdict == Verdict::kOom && moved == one.job &&
             other.prediction.scenario.available() >= one.prediction.scenario.available();
    };
    if (std::ranges::any_of(rejected, refutes)) overrule(one.prediction);
  }
}

class BestSearch {
 public:
  explicit BestSearch(const Searching& searching) : searching_(searching) {
    for (const SetUp& one : searching.space.set_ups) cells_.emplace_back(searching, one);
  }

  void search() {
    if (!scout_.open()) return;
    do {
      review([&] { return has_passed(searching_.deadline); });
    } while (!has_passed(searching_.deadline) && take_next_step());
  }

  // Runs may have ended since the last review.
  void report() {
    if (evidence_.first() == nullptr) return;
    if (has_passed(searching_.deadline)) {
      constexpr double kLastSeconds = 1;
      review([last = deadline_in(kLastSeconds)] { return is_past(last); });
    }
    Found& found = searching_.found;
    for (Cell& cell : cells_) {
      found.configurations += static_cast<std::int64_t>(cell.size());
      const Entrant* shown = cell.shown();
      if (shown == nullptr) continue;
      Choice choice = cell.choice_of(*shown);
      const bool runs_out = choice.prediction.verdict == Verdict::kOom || choice.prediction.oom;
      (runs_out ? found.rejected : found.options).push_back(std::move(choice));
    }
    settle_by_larger_cards(found.rejected);
    std::ranges::stable_sort(found.options, {}, [&](const Choice& one) {
      return std::tuple(
          !one.fits(), !has_room(one.prediction), one.changes_results(),
          searching_.merit_of(one.job, one.remedies, seconds_for_each(one.prediction)));
    });
    // One that is no more than a little better was not worth a run, and one that time ran out on
    // has had none.
    const auto confirmed = std::ranges::find_if(found.options, [&](const Choice& one) {
      return one.is_confirmed && one.fits() == found.options.front().fits();
    });
    if (confirmed != found.options.end())
      std::rotate(found.options.begin(), confirmed, confirmed + 1);
    if (std::ranges::none_of(found.options, &Choice::fits)) explain();
  }

 private:
  struct Lead {
    Cell* cell = nullptr;
    Prospect prospect;
  };

  template <typename Test>
  Lead best_of(Prospect Cell::*kind, Test is_among) {
    Lead lead;
    for (Cell& cell : cells_) {
      if ((cell.*kind).beats(lead.prospect) && is_among(cell)) lead = {&cell, cell.*kind};
    }
    return lead;
  }

  Lead best_of(Prospect Cell::*kind) {
    return best_of(kind, [](const Cell& /*cell*/) { return true; });
  }

  // Brings all cells up to date with the runs. Until the best is known, only those that could be it
  // are replayed.
  void review(const std::function<bool()>& is_late) {
    for_each_in_parallel(cells_.size(), [&](size_t i) {
      cells_[i].sketch(scout_,
                       [&](const Way& way) { return between_.sketch_of(cells_[i].set_up(), way); });
    });
    std::vector<Cell*> order;
    for (Cell& cell : cells_) order.push_back(&cell);
    std::ranges::stable_sort(order, {}, [](const Cell* one) { return one->hope.merit; });
    constexpr size_t kAtOnce = 4;  // the same on any machine, so that the search is too
    Prospect rival;
    for (size_t from = 0; from < order.size(); from += is_listing_ ? order.size() : kAtOnce) {
      const auto some = std::span(order).subspan(
          from, is_listing_ ? order.size() : std::min(kAtOnce, order.size() - from));
      for_each_in_parallel(some.size(), [&](size_t i) {
        some[i]->replay(rival, is_late);
        if (is_listing_ && !is_late()) some[i]->replay_leanest();
      });
      for (const Cell* cell : some) rival.take_if_better(cell->best);
    }
  }

  // False if there is none left.
  bool take_next_step() {
    const Lead leader = best_of(&Cell::best);
    if (!has_passed(searching_.exploring_ends) && challenge(leader)) return true;
    if (leader.prospect && leader.prospect.entrant->own_run == nullptr &&
        !leader.prospect.merit.cannot_be_run) {
      confirm({&leader.prospect.entrant->way.job, 1});
      return true;
    }
    if (leader.prospect && leader.prospect.entrant != announced_) {
      announced_ = leader.prospect.entrant;
      searching_.say("the best so far is " +
                     describe(searching_.space, leader.cell->choice_of(*announced_)));
    }
    if (!std::exchange(is_listing_, true)) return true;
    return !has_passed(searching_.exploring_ends) && (fill_in() || remedy_further(leader));
  }

  // Takes a step for whatever may yet beat the leader.
  bool challenge(const Lead& leader) {
    const Lead unsettled = best_of(&Cell::unsettled);
    const Lead cramped = advised_ < kMostAdvised ? best_of(&Cell::cramped) : Lead();
    if (cramped.prospect.beats(leader.prospect) && cramped.prospect.beats(unsettled.prospect)) {
      ++advised_;
      seek_remedies(*cramped.cell, *cramped.prospect.entrant, {.only_plan = true});
      return true;
    }
    if (!unsettled.prospect.beats(leader.prospect)) return false;
    if (unsettled.prospect.entrant->sketch) {
      settle({unsettled.prospect.entrant});
      return true;
    }
    // Each program of which nothing is known needs a run, so those are made together.
    std::vector<const Cell*> unknown;
    for (const Cell& cell : cells_) {
      if (cell.unsettled.beats(leader.prospect) && !cell.unsettled.entrant->sketch) {
        unknown.push_back(&cell);
      }
    }
    const auto is_post = [&](const Cell* one) { return between_.is_post(one->set_up()); };
    if (std::ranges::any_of(unknown, is_post)) std::erase_if(unknown, std::not_fn(is_post));
    std::ranges::stable_sort(unknown, {}, [](const Cell* one) {
      return -one->set_up().job.machine.gpu->card.compute_capability;
    });
    std::set<std::vector<size_t>> programs;
    std::vector<Entrant*> entrants;
    for (const Cell* cell : unknown) {
      if (programs.insert(cell->set_up().places).second)
        entrants.push_back(cell->unsettled.entrant);
    }
    settle(entrants);
    return true;
  }

  // Each gets the run that tells most about it.
  void settle(const std::vector<Entrant*>& entrants) {
    std::vector<Job> scouts;
    std::vector<Job> own;
    for (const Entrant* one : entrants) {
      const bool is_reached = one->estimate && !one->estimate->source.is_rough;
      const Scouting next = is_reached ? Scouting() : scout_.next_for(one->way.job);
      (next.job ? scouts : own).push_back(next.job.value_or(one->way.job));
    }
    const Deadline deadline =
        best_of(&Cell::best).prospect ? searching_.exploring_ends : Deadline::max();
    evidence_.run(scouts, RunKind::kWhole, deadline);
    confirm(own, deadline);
  }

  void confirm(std::span<const Job> jobs, Deadline deadline = Deadline::max()) {
    evidence_.run(jobs, RunKind::kEnforced, deadline);
    // A replay that was that wrong would be so again for its neighbours.
    std::vector<Job> refuted;
    for (const Job& job : jobs) {
      const Run& run = *evidence_.run_of(job, RunKind::kEnforced);
      const std::optional<Estimate> said =
          run.verified && !run.verified->fits ? evidence_.estimate(job) : std::nullopt;
      if (said && said->prediction.verdict == Verdict::kFits) refuted.push_back(job);
    }
    evidence_.run(refuted, RunKind::kWhole, deadline);
  }

  void seek_remedies(Cell& cell, Entrant& entrant, AdviceRequest request) {
    entrant.is_advised = true;
    request.deadline = searching_.exploring_ends;
    const Way way = entrant.way;
    const Source source = entrant.estimate.value().source;
    for (const Option& option : advise_on(evidence_, source, way.job, request).options) {
      Entrant more = {with_remedies(way, option.remedies)};
      const Job& job = more.way.job;
      if (!option.fits() || option.remedies.empty() || job.machine.gpu != way.job.machine.gpu ||
          job.changes.gpus() != way.job.changes.gpus() || job.sizes.batch != way.job.sizes.batch) {
        continue;
      }
      more.way.last_resorts += option.remedies.size();
      more.is_advised = true;
      more.is_pinned = !job.changes.releases.empty() || job.changes.shares_graph_pool;
      if (more.is_pinned) more.estimate = {option.prediction, source};
      cell.add(std::move(more));
    }
  }

  // The cells that share a card, a number of GPUs, or a value of --over.
  std::vector<std::function<bool(const Cell&)>> empty_groups() {
    std::map<std::pair<size_t, std::int64_t>, bool> is_filled;
    const auto keys_of = [](const Cell& cell) {
      const SetUp& own = cell.set_up();
      std::vector<std::pair<size_t, std::int64_t>> keys = {
          {0, own.job.machine.gpu - gpu_catalogue().data()}, {1, own.job.changes.gpus()}};
      for (const size_t place : own.places) keys.emplace_back(keys.size(), place);
      return keys;
    };
    for (const Cell& cell : cells_) {
      for (const auto& key : keys_of(cell)) is_filled[key] |= static_cast<bool>(cell.best);
    }
    std::vector<std::function<bool(const Cell&)>> groups;
    for (const auto& entry : is_filled) {
      if (entry.second) continue;
      groups.emplace_back(
          [=, key = entry.first](const Cell& cell) { return keys_of(cell)[key.first] == key; });
    }
    return groups;
  }

  // So that the trade-off has an option for each value that was asked about.
  bool fill_in() {
    const std::int64_t operators = evidence_.first()->summary().operators;
    std::vector<Entrant*> entrants;
    for (const auto& group : empty_groups()) {
      const Lead lead = best_of(&Cell::unsettled, group);
      if (!lead.prospect || evidence_.runs_made() + std::ssize(entrants) >= kFewRuns ||
          filled_operators_ + operators > kOperatorsToFillIn)
        continue;
      if (std::ranges::count(entrants, lead.prospect.entrant) == 0) {
        entrants.push_back(lead.prospect.entrant);
        filled_operators_ += operators;
      }
    }
    settle(entrants);
    return !entrants.empty();
  }

  // Of the cells of one card, or of all.
  std::pair<Cell*, Entrant*> nearest_to_fitting(const Gpu* gpu) {
    std::pair<Cell*, Entrant*> nearest;
    const auto spare = [](const Entrant* one) { return spare_of(one->estimate->prediction); };
    for (Cell& cell : cells_) {
      Entrant* shown =
          gpu == nullptr || cell.set_up().job.machine.gpu == gpu ? cell.shown() : nullptr;
      if (shown != nullptr && (nearest.second == nullptr || spare(shown) > spare(nearest.second))) {
        nearest = {&cell, shown};
      }
    }
    return nearest;
  }

  // A card on which nothing fits gets the remedies that change results too. Those that need runs
  // come only if nothing fits on any.
  bool remedy_further(const Lead& leader) {
    if (!searching_.goal.has_remedies) return false;
    std::vector<const Gpu*> cards;
    for (const Cell& cell : cells_) cards.push_back(cell.set_up().job.machine.gpu);
    if (!leader.prospect) cards.push_back(nullptr);
    for (const Gpu* gpu : cards) {
      if (!remedied_.insert(gpu).second) continue;
      const auto [cell, nearest] = nearest_to_fitting(gpu);
      if (nearest == nullptr || has_room(nearest->estimate->prediction)) continue;
      seek_remedies(*cell, *nearest,
                    {.only_plan = searching_.goal.same_results, .may_run = gpu == nullptr});
      return true;
    }
    return false;
  }

  void explain() {
    std::vector<std::string>& obstacles = searching_.found.obstacles;
    if (const auto [cell, nearest] = nearest_to_fitting(nullptr); nearest != nullptr) {
      obstacles = obstacles_to(searching_, cell->choice_of(*nearest));
      return;
    }
    std::optional<Bytes> least;
    for (const Cell& cell : cells_) {
      if (const auto own = cell.least_need()) least = std::min(least.value_or(*own), *own);
    }
    if (least && !has_passed(searching_.exploring_ends)) {
      obstacles.push_back(
          fmt::format("However it is split, a GPU needs more than {}.", to_string(*least)));
    }
    if (searching_.found.configurations == 0 && searching_.space.global_batch) {
      obstacles.push_back(fmt::format(
          "--global-batch {} cannot be shared out evenly among those GPUs, and the batches that "
          "the program itself adds up.",
          *searching_.space.global_batch));
    }
  }

  const Searching& searching_;
  Evidence& evidence_ = searching_.evidence;
  Scout scout_{searching_};
  Sketcher sketcher_{evidence_};
  Between between_{searching_.space, sketcher_};
  std::deque<Cell> cells_;
  bool is_listing_ = false;
  int advised_ = 0;
  std::int64_t filled_operators_ = 0;
  std::set<const Gpu*> remedied_;
  const Entrant* announced_ = nullptr;
};

}  // namespace

void search_best(const Searching& searching) {
  BestSearch best(searching);
  try {
    best.search();
  } catch (const RerunInterrupted&) {
    ask_to_stop();
  }
  best.report();
}

}  // namespace vramcast
