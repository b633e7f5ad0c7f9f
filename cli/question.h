#pragma once

#include <filesystem>

#include "cli/commands.h"
#include "engine/engine.h"

namespace vramcast::cli {

// The named trace, or else the newest in the current folder. Throws InputError.
std::filesystem::path find_trace(const Flag& named);

// What `trace run` or `search` is to run: a workload's name, a script, a notebook or a command.
Recipe typed_recipe(const Flag& named, const std::vector<std::string>& command);

// A trace, opened, with the jobs that the flags ask about. Throws InputError.
struct Question {
  explicit Question(const QuestionFlags& flags);

  // For a command that does not sweep.
  [[nodiscard]] const Job& only_job(std::string_view command) const;
  // The file, what it is a trace of, and how much of that it saw.
  [[nodiscard]] std::string title() const;

  std::vector<Job> jobs;  // first, so that a mistyped flag is refused before a large trace is read
  std::filesystem::path path;
  Engine engine;
};

}  // namespace vramcast::cli
