#pragma once

#include "analyzer/search/search.h"
#include "base/json.h"

namespace vramcast::cli {

// Of the whole run, in tokens or else in samples.
struct RunLength {
  double count = 0;
  bool is_of_tokens = false;
};

// All that `search` says.
struct Searched {
  const Space& space;
  const Goal& goal;
  Found found;
  std::optional<RunLength> length;
  const Choice* planned = nullptr;  // whose plan was written
  std::string plan_path;

  // Nothing if the length or the rate is not known.
  [[nodiscard]] std::optional<double> hours_of(const Choice& choice) const;
  [[nodiscard]] std::vector<std::string> edits_of(const Choice& choice) const;
  [[nodiscard]] std::string title() const;
};

// What to run on those GPUs; for a workload, the same as trace_command().
std::string command_of(const Job& job);
// What runs that very job on a virtual card that can run out.
std::string trace_command(const Job& job);

Json search_json(const Searched& searched);
void print_searched(const Searched& searched);

}  // namespace vramcast::cli
