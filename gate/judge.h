#pragma once

#include "gate/baseline.h"
#include "gate/findings.h"
#include "gate/suite.h"

namespace vramcast::gate {

// What holds for every job of one run.
struct Terms {
  std::filesystem::path suite_folder;
  std::optional<Baseline> baseline;           // nothing: growth is not checked
  bool is_update = false;                     // growth is shown, and is no failure
  std::optional<std::filesystem::path> keep;  // a folder for traces and plans
  // A result is put into words in its job's own process, where its analysis is.
  Result (*view)(const std::string& configuration, const Findings&, const TraceSummary&);
  Say say;
};

// Every configuration of the job, on each of its cards. Adds what it measures to `figures`.
std::vector<Result> judge_job(const SuiteJob& job, const std::filesystem::path& trace,
                              const Terms& terms, JobFigures& figures);

}  // namespace vramcast::gate
