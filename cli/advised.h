#pragma once

#include "analyzer/advice/advice.h"
#include "base/json.h"
#include "cli/answer.h"
#include "job/plan_file.h"

namespace vramcast::cli {

// All that `advise` says.
struct Advised {
  Advice advice;
  std::optional<std::string> plan_path;  // if it was written
};

void print_advised(const Advised& advised);
Json advice_json(const Advised& advised);
// A prediction in short.
Json outcome_json(const Prediction& prediction);

// In seconds. Throws InputError.
double parse_time_limit(const std::optional<std::string>& limit);

// Python that applies the plan, with no file. Empty unless all its runs are whole modules.
std::string checkpoint_code(const Plan& plan);

}  // namespace vramcast::cli
