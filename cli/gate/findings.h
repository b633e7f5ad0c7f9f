#pragma once

#include "analyzer/advice/advice.h"
#include "cli/gate/figures.h"
#include "cli/gate/outcome.h"
#include "proto/trace_summary.h"

namespace vramcast::cli::gate {

// All that is known of one configuration on one card.
struct Findings {
  Prediction prediction;
  Figures now;
  const Figures* before = nullptr;
  Lines reasons;
  bool needs_less_memory = false;
  bool is_slower = false;
  std::vector<Option> remedies;  // the best first
  std::string plan_name;         // of the file for the first of them that has a plan
};

// As words, cells and JSON.
Result result_of(const std::string& configuration, const Findings& findings,
                 const TraceSummary& summary);

}  // namespace vramcast::cli::gate
