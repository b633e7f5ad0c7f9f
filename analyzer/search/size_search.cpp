#include <algorithm>

#include "analyzer/search/scouting.h"
#include "engine/search/limit_search.h"
#include "job/values.h"

namespace vramcast {
namespace {

constexpr double kSizeTolerance = 0.015;

class SizeSearch {
 public:
  explicit SizeSearch(const Searching& searching) : searching_(searching) {}

  // The program as it is on each set-up. Then with all that is harmless, on the best one and on
  // those where nothing fits.
  void search() {
    if (!scout_.open()) return;
    for (const SetUp& set_up : searching_.space.set_ups) add(set_up, /*is_remedied=*/false);
    find();
    if (!searching_.goal.has_remedies || has_passed(searching_.exploring_ends)) return;
    const std::vector<Choice> plain = choices();
    for (const SetUp& set_up : searching_.space.set_ups) {
      const auto own = std::ranges::find(plain, &set_up, &Choice::set_up);
      if (own == plain.end() || own == plain.begin()) add(set_up, /*is_remedied=*/true);
    }
    find();
  }

  void report() {
    Found& found = searching_.found;
    found.options = choices();
    found.configurations = std::ssize(limits_);
    for (size_t i = 0; i < limits_.size(); ++i) {
      if (limits_[i].value > 0 || entries_[i].is_remedied) continue;
      const Job least = limits_[i].job.at_size(name_, 1);
      const std::optional<Estimate> estimate = evidence_.estimate(least);
      if (!estimate || has_room(estimate->prediction)) continue;
      found.rejected.push_back(searching_.choice_of(
          *entries_[i].set_up, {entries_[i].way.remedies, least, estimate->prediction}));
    }
    if (std::ranges::any_of(found.options, &Choice::fits)) return;
    const std::vector<Choice>& tried = found.options.empty() ? found.rejected : found.options;
    if (tried.empty()) return;
    found.obstacles = obstacles_to(searching_, std::ranges::max(tried, {}, [](const Choice& one) {
                                     return spare_of(one.prediction);
                                   }));
  }

 private:
  struct Entry {
    const SetUp* set_up;
    Way way;
    bool is_remedied;
  };

  // Under a global batch, the smallest micro-batch leaves most room.
  void add(const SetUp& set_up, bool is_remedied) {
    const std::vector<Way> ways = ways_of(searching_, set_up, habits_of(searching_, set_up.job));
    if (ways.empty()) return;
    const auto is_plain = [&](const Way& one) {
      return one.last_resorts == 0 && one.job.changes.parallel == ways[0].job.changes.parallel;
    };
    if (is_remedied && is_plain(ways.back())) return;
    const Way& way =
        is_remedied ? ways.back() : *std::find_if(ways.rbegin(), ways.rend(), is_plain);
    entries_.push_back({&set_up, way, is_remedied});
    const Sizes& sizes = way.job.sizes;
    limits_.push_back(
        {way.job, name_ == kBatchName
                      ? sizes.batch.value()
                      : parse_count(sizes.by_name.at(name_), "--scale " + name_, kLargestBatch)});
  }

  // So that a replay can propose the first value.
  void give_laws(const Limit& limit) {
    const auto has_source = [&](const Job& job) {
      const std::optional<Estimate> estimate = evidence_.estimate(job);
      return estimate && !estimate->source.is_rough;
    };
    if (has_source(limit.job.at_size(name_, limit.start + 1))) return;
    const Scouting next = scout_.next_for(limit.job);
    if (!next.job) return;
    evidence_.run({&*next.job, 1}, RunKind::kWhole);
    const Run& run = *evidence_.run_of(*next.job, RunKind::kWhole);
    if (run.engine && !has_source(limit.job.at_size(name_, limit.start + 1))) {
      evidence_.measure(run, {.cards = false, .guesses = false, .only_size = name_});
    }
    give_laws(limit);
  }

  void find() {
    const std::span<Limit> more = std::span(limits_).subspan(std::exchange(done_, limits_.size()));
    for (const Limit& limit : more) give_laws(limit);
    find_limits(evidence_, more,
                {.name = name_, .tolerance = kSizeTolerance, .deadline = searching_.deadline});
  }

  [[nodiscard]] std::vector<Choice> choices() const {
    std::vector<std::pair<std::int64_t, Choice>> all;
    for (size_t i = 0; i < limits_.size(); ++i) {
      const Limit& limit = limits_[i];
      const Entry& entry = entries_[i];
      const auto is_as_large = [&](const auto& one) {
        return one.second.set_up == entry.set_up && one.first >= limit.value;
      };
      if (!limit.prediction || std::ranges::any_of(all, is_as_large)) continue;
      Choice choice = searching_.choice_of(
          *entry.set_up,
          {entry.way.remedies, limit.job.at_size(name_, limit.value), *limit.prediction});
      choice.is_confirmed = true;
      choice.is_remedied = entry.is_remedied;
      if (!limit.note.empty()) choice.note = limit.note;
      all.emplace_back(limit.value, std::move(choice));
    }
    std::ranges::stable_sort(all, {}, [&](const auto& pair) {
      const Choice& one = pair.second;
      return std::tuple(
          !one.fits(), one.changes_results(), one.is_remedied, -pair.first,
          searching_.merit_of(one.job, one.remedies, seconds_for_each(one.prediction)));
    });
    std::vector<Choice> sorted(all.size());
    std::ranges::transform(all, sorted.begin(), &std::pair<std::int64_t, Choice>::second);
    return sorted;
  }

  const Searching& searching_;
  Evidence& evidence_ = searching_.evidence;
  const std::string& name_ = searching_.goal.max.value();
  Scout scout_{searching_};
  std::vector<Entry> entries_;
  std::vector<Limit> limits_;  // of each
  size_t done_ = 0;
};

}  // namespace

void search_largest(const Searching& searching) {
  SizeSearch sizes(searching);
  try {
    sizes.search();
  } catch (const RerunInterrupted&) {
    ask_to_stop();
  }
  sizes.report();
}

}  // namespace vramcast
