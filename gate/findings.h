#pragma once

#include "analyzer/advice/advice.h"
#include "gate/figures.h"
#include "gate/outcome.h"

namespace vramcast::gate {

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

}  // namespace vramcast::gate
