#pragma once

// What the searches share: how jobs are ranked, and where their findings go.

#include <compare>
#include <set>

#include "analyzer/search/search.h"

namespace vramcast {

// The lower, the better.
struct Merit {
  bool changes_results = false;
  bool cannot_be_run = false;
  std::int64_t gpus = 0;  // only if the fewest are the goal
  double loss = 0;        // time, or cost

  auto operator<=>(const Merit&) const = default;

  // As if it took that many times as long.
  [[nodiscard]] Merit times(double factor) const {
    return {changes_results, cannot_be_run, gpus, loss * factor};
  }
};

struct Searching {
  const Space& space;
  const Goal& goal;
  Evidence& evidence;
  const Say& say;
  // After the first, runs only confirm, so that there is time for that.
  Deadline exploring_ends, deadline;
  Found& found;
  std::set<const Gpu*> cards;

  [[nodiscard]] Merit merit_of(const Job& job, const Remedies& remedies, double seconds) const;
  // Whether a step of so many samples may be the global batch, if there is one.
  [[nodiscard]] bool keeps_batch(double samples) const;
  [[nodiscard]] Choice choice_of(const SetUp& set_up, Option option) const;
};

// Each leaves the best so far in `found`, also when it is interrupted.
void search_best(const Searching& searching);
void search_largest(const Searching& searching);

// What to say of a job that does not fit, and that came nearest.
std::vector<std::string> obstacles_to(const Searching& searching, const Choice& nearest);

}  // namespace vramcast
