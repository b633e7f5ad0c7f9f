#pragma once

// What looks wrong in a trace. docs/explain.md lists each finding with its rule.
//
// The checks ask four questions of the dataflow graph:
//
//   What is held far longer than it is used?            idle_tensors, passes
//   What is far larger than what goes in and comes out?  bulges, costly_operators, side_passes
//   What is saved though it need not be?                 needless_saves, saved_twice
//   What is switched on, or set aside, and never used?   idle_switches, allocator_waste
//
// A check only says which storages its remedy would release, and when. What that does to the peak
// is worked out from the replay, in one place, and decides whether the finding is named at all. So
// a check may be generous: a fault that is not at the peak costs nothing, and is left out.

#include <string>
#include <vector>

#include "analyzer/analysis.h"
#include "job/changes.h"

namespace vramcast {

// Tensors that one line sizes by the data.
struct DataShape {
  std::string source;
  std::string origin;  // the line at which that size enters
  int power = 1;
  Bytes bytes;  // the most that the line has alive at once
  std::string shape;
  std::int64_t size = 0;                 // as traced
  std::optional<std::int64_t> fails_at;  // nothing if not within the search's reach
};

enum class Gravity : std::uint8_t {
  kDoom,     // it will fill the card in time, however little it takes now
  kMistake,  // an edit removes it at no cost
  kHabit,    // most programs have some of it, so less than a fifth of the peak or 1 GiB is a hint
  kCost,     // it is how such code is usually written, so it comes after the others
};

struct Finding {
  std::string id;
  Bytes bytes;  // by which the peak falls with the remedy
  std::string source;
  std::string text, remedy;
  Gravity gravity = Gravity::kMistake;
  std::string kept_at;  // the line that keeps the memory, or that has the switch
  std::string keeper;   // what has it there: "`outputs[...]`", "the model's call"
  // The remedy, in one of the forms that can be replayed; both are empty where it has none.
  std::vector<Release> releases;
  std::vector<std::string> checkpoints;  // paths of modules
  std::string effect;                    // of the remedy on the results
  double least_share = 0;                // of the peak; with less it is a hint
  bool is_in_library = false;            // so the user did not write it
  bool is_hint = false;
  bool stands_alone = false;  // it is named even if another's remedy frees the same memory

  [[nodiscard]] bool is_curable() const { return !releases.empty() || !checkpoints.empty(); }
};

struct Findings {
  std::vector<Finding> list;  // large mistakes, what will fail in time, and the rest
  std::vector<DataShape> data_shapes;
};

Findings find_faults(const Analysis& analysis);

// At most one: the job fails where a library needs what is idle in PyTorch's cache.
std::vector<Finding> find_starved_library(const Analysis& analysis);

// Those of the others that come with a remedy to replay, even if it lowers no peak by itself.
std::vector<Finding> find_curable_faults(const Analysis& analysis);

}  // namespace vramcast
