#pragma once

// From a goal to the set-ups that meet it, with as few runs of the program as will do.
//
// There are three ways to judge a job, each slower and surer than the last. A sketch bounds its
// memory and time by arithmetic on a related run. A replay gives a verdict, from a run that is near
// enough. A run on a card that can run out confirms it. The search always takes the next step for
// whichever job could still be the best, and ends when the best is confirmed.
//
//   ways.h        how a set-up can be run: the split of its batch and of its model, and switches
//   sketch.h      the bounds
//   scouting.h    which run tells most about a job that no replay reaches
//   best_search   the loop above; where a job does not fit, it asks advice.h for remedies
//   size_search   --max, on engine/search/limit_search.h
//
// All that is known comes from one Evidence, so a run that is made for one job serves all others.

#include <map>

#include "analyzer/advice/advice.h"
#include "job/space.h"

namespace vramcast {

enum class Best { kTime, kCost, kGpus };

struct Goal {
  Best best = Best::kGpus;
  std::optional<std::string> max;       // the size to make largest
  std::map<const Gpu*, double> prices;  // of one GPU for an hour
  bool same_results = false;
  bool has_remedies = true;
  double seconds = kTimeLimitWithRuns;
};

// A set-up, in the best way that was found for it.
struct Choice : Option {
  const SetUp* set_up = nullptr;
  bool is_confirmed = false;
  bool is_unbeaten = false;  // no other is as good in GPUs, time and cost
  bool is_remedied = false;  // under --max: the program as it is has a choice of its own
  std::string note;
  std::optional<double> cost_per_hour;
};

struct Failure {
  Job job;
  std::string error;
};

struct Found {
  std::vector<Choice> options;   // the best first
  std::vector<Choice> rejected;  // they run out of memory
  std::vector<Failure> failures;
  std::vector<std::string> obstacles;  // sentences, if nothing fits
  pb::Provenance traced;               // of the first run
  std::int64_t runs = 0;
  std::int64_t configurations = 0;  // the ways of all set-ups
  bool timed_out = false, was_interrupted = false;
};

// The space must outlive what is found. Throws InputError if the goal does not suit the space, or
// if the program cannot be traced at all.
Found search(const Space& space, const Goal& goal, const WorkerBudget& budget, const Say& say);

// Each size that it states, and each value of --over, by name.
std::map<std::string, std::string> values_of(const Space& space, const Choice& choice);

// "4 x h100, batch 8, --parallel fsdp".
std::string describe(const Space& space, const Choice& choice);

// For each token, or else each sample, or else each step. Infinite if it is not known.
double seconds_for_each(const Prediction& prediction);

}  // namespace vramcast
