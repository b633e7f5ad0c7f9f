#pragma once

// The set-ups that a search is asked to choose from: each combination of the values that the user
// listed. How each is best run, the search finds out itself.

#include "job/typed_job.h"

namespace vramcast {

// One use of --over.
struct Axis {
  std::string name;
  std::vector<std::string> values;  // rising, if they are numbers
  std::vector<double> numbers;      // empty unless all are above 0
  bool is_option = false;           // of a job; otherwise a {NAME} of the command
};

struct SetUp {
  Job job;                     // whole, with its recipe, its card and its number of GPUs
  std::vector<size_t> places;  // on each axis
  size_t line = 0;             // the same for those that differ only in their places
};

struct Space {
  std::vector<Axis> axes;
  Recipe recipe;  // with all its placeholders
  std::vector<SetUp> set_ups;
  bool states_world = false;
  std::optional<std::int64_t> global_batch;  // which their jobs leave out
};

// `over` has NAME=A,B,... for each axis. A combination of ranks that cannot be laid out is left
// out. Throws InputError, naming the flag, and past the limits.
Space read_space(TypedOptions typed, const Recipe& recipe, const std::vector<std::string>& over);

// How many copies of the model its ranks hold, as far as its options say.
std::int64_t replicas_of(const Changes& changes);

// The samples of one pass on one GPU; 0 if the batch is not stated.
std::int64_t micro_batch_of(const Job& job);

}  // namespace vramcast
