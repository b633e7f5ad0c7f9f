#pragma once

#include <filesystem>

#include "cli/commands.h"
#include "simulator/what_if/what_if_simulator.h"

namespace vramcast::cli {

// Throws InputError for a flag that no trace could make sense of.
void check_flags(const QuestionFlags& flags);

// A trace, opened, with what the flags ask of it. Throws InputError.
class Question {
 public:
  explicit Question(const QuestionFlags& flags);
  Question(const Question&) = delete;
  Question& operator=(const Question&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const pb::Trace& trace() const { return *trace_; }
  [[nodiscard]] const std::vector<Scenario>& scenarios() const { return scenarios_; }
  // For a command that does not sweep.
  [[nodiscard]] const Scenario& only_scenario(std::string_view command) const;
  // What other flags would ask of the same trace.
  std::vector<Scenario> scenarios_for(const QuestionFlags& flags);

  WhatIfSimulator& simulator() { return simulator_; }
  CudnnOracle& oracle() { return oracle_; }

  // The file, what it is a trace of, and how much of that it saw.
  std::string title();

 private:
  WhatIfs asked_;
  std::filesystem::path path_;
  LoadedTrace trace_;
  CudnnOracle oracle_;
  WhatIfSimulator simulator_;
  Gpu traced_gpu_;
  std::vector<Scenario> scenarios_;
};

}  // namespace vramcast::cli
