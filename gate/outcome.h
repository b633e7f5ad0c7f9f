#pragma once

// What became of each job, ready for any of the views.

#include <algorithm>
#include <string>
#include <vector>

namespace vramcast::gate {

using Lines = std::vector<std::string>;

// Of one configuration on one card.
struct Result {
  std::string configuration, gpu;
  Lines cells;    // under kResultColumns; none if there is no prediction
  Lines reasons;  // "id: text"; none if it passed
  Lines details;
  std::string json;  // an object; empty if there is no prediction

  [[nodiscard]] std::string label() const { return configuration + " on " + gpu; }
};

inline const Lines kResultColumns = {"batch",  "verdict", "margin", "device",
                                     "change", "step",    "change"};

struct JobOutcome {
  std::string name;
  std::string fault;  // "id: text", if the job gave no results
  Lines output;       // the end of what it printed, in that case
  std::vector<Result> results;

  [[nodiscard]] bool passed() const {
    return fault.empty() &&
           std::ranges::all_of(results, [](const Result& one) { return one.reasons.empty(); });
  }
};

struct SuiteOutcome {
  std::vector<JobOutcome> jobs;
  Lines notes;

  [[nodiscard]] bool passed() const { return std::ranges::all_of(jobs, &JobOutcome::passed); }
};

}  // namespace vramcast::gate
