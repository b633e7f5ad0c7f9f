#pragma once

#include "analyzer/advice/advice.h"
#include "cli/answer.h"
#include "cli/json_output.h"
#include "cli/plan_file.h"

namespace vramcast::cli {

// All that `advise` says.
struct Advised {
  Advice advice;
  std::optional<std::string> plan_path;  // if it was written
  // Of the planned option, or else of the first.
  std::optional<Verified> verified;
  std::string not_verified;  // why, if that was asked for

  [[nodiscard]] const Option* checked() const;
};

void print_advised(const Advised& advised);
Json advice_json(const Advised& advised);
// A prediction in short.
Json outcome_json(const Prediction& prediction);

// In seconds. Throws InputError.
double parse_time_limit(const std::optional<std::string>& limit);

// "--amp bf16 + --accumulate 2"; "no change" for none.
std::string changes_text(const Option& option);

// Its plan, with what it is for and what it needs beside it.
PlanFile plan_file_of(const Option& option, const pb::Provenance& traced);

// Python that applies the plan, with no file. Empty unless all its runs are whole modules.
std::string checkpoint_code(const Plan& plan);

}  // namespace vramcast::cli
