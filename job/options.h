#pragma once

// The one table of a job's options.
//
// A row names an option once. That name is its flag, its key in a suite, its keyword in Python
// (with _ for -), its key in a trace's recipe, and what the traced process asks for. The row's
// field turns text into a member of Job and back again, so the same two functions parse a flag,
// check a stored recipe, store one, and show a remedy as flags.

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "job/job.h"

namespace vramcast {

enum class JobPart : std::uint8_t { kRecipe, kSizes, kChanges, kMachine };

struct JobField {
  enum class Form : std::uint8_t {
    kValue,
    kSwitch,
    kList,  // each use adds to it
  };
  // Throws InputError, naming `flag`.
  using Read = std::function<void(Job&, std::string_view text, const std::string& flag)>;

  JobPart part;
  Form form;
  std::string help_type, python_type;
  Read read;  // opens no file, since the text may be a trace's
  // What `read` takes back. Nothing if the job does not set it.
  std::function<std::optional<std::string>(const Job&)> write;
};

using Places = unsigned;
inline constexpr Places kInRun = 1, kInQuestion = 2, kInSimulate = 4, kInEvents = 8, kInSuite = 16;
inline constexpr Places kInSearch = 32;

// What acts on an option that a recipe keeps by its name.
enum class MadeBy : std::uint8_t {
  kNobody,    // it is not kept so
  kWorkload,  // a built-in one, which is given the flag; a command cannot have it
  kTracer,    // in any program, through vramcast.launcher.option()
  kEither,    // a built-in workload itself, and the tracer in a command
};

struct JobOption {
  std::string_view name;
  JobField field;
  Places places;
  std::string_view help;
  std::string_view help_in_run;  // where that differs
  MadeBy made_by = MadeBy::kNobody;
  std::string_view when_alone;  // its value, if it may be given with none
  // Of one that `simulate` takes a list of: the values in what was typed.
  std::vector<std::string> (*swept)(const std::vector<std::string>& uses,
                                    std::string_view flag) = nullptr;
  // Whether a value that was typed is the path of a plan.
  bool (*names_plan)(std::string_view text) = nullptr;

  [[nodiscard]] std::string flag() const { return "--" + std::string(name); }
  [[nodiscard]] bool is_in(Places some) const { return (places & some) != 0; }
};

// In the order of a sweep's loops, the outermost first.
std::span<const JobOption> job_options();

// Null if there is none.
const JobOption* find_option(std::string_view name);

// The flags with which `trace run` makes the job, as words. A plan is the file plan.json.
std::vector<std::string> run_words_of(const Job& job);

// Such as "--amp bf16", for each option that the job sets. A plan is "a plan".
std::vector<std::string> flags_of(const Job& job);

}  // namespace vramcast
