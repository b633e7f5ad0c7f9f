#pragma once

#include "cli/gate/baseline.h"
#include "cli/gate/outcome.h"
#include "cli/gate/suite.h"

namespace vramcast::cli::gate {

// What holds for every job of one run.
struct Terms {
  std::filesystem::path suite_folder;
  std::optional<Baseline> baseline;           // nothing: growth is not checked
  bool is_update = false;                     // growth is shown, and is no failure
  std::optional<std::filesystem::path> keep;  // a folder for traces and plans
};

// Every configuration of the job, on each of its cards. Adds what it measures to `figures`.
std::vector<Result> judge_job(const Job& job, const std::filesystem::path& trace,
                              const Terms& terms, JobFigures& figures);

}  // namespace vramcast::cli::gate
