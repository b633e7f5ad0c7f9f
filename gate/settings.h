#pragma once

// The keys of [defaults], of a job and of a configuration: a job's options, and the gate's own.
// Each level starts as a copy of the one around it.

#include "base/input_error.h"
#include "base/toml_file.h"
#include "gate/suite.h"
#include "job/typed_job.h"

namespace vramcast::gate {

enum class Level { kDefaults, kJob, kConfiguration };

struct Settings {
  std::filesystem::path suite_folder;  // what relative paths start from
  std::optional<std::string> name;
  Source source;  // its run has only a recipe so far
  TypedOptions run, question;
  std::vector<const Gpu*> gpus;
  Limits limits;
  bool names_growth = false;
  std::vector<Entry> configurations;
  // The keys of this level alone that describe a run, and those that change a prediction.
  std::vector<Entry> of_run, of_question;
};

// So that it may stand in a configuration.
inline bool can_be_predicted(const JobOption& option) {
  return option.field.part == JobPart::kChanges || option.is_in(kInQuestion);
}

bool is_setting(std::string_view key);

// A path as the suite gives it. One that was typed on Windows may have backslashes.
std::filesystem::path resolved(const std::filesystem::path& folder, std::string typed);

// What the flags' own parsers refuse gains the line and the key.
template <typename Parse>
auto parsed(const Entry& entry, Parse parse) {
  try {
    return parse();
  } catch (const InputError& error) {
    entry.refuse(error.what());
  }
}

// Every value is checked here, even one that a later level replaces.
Settings with_keys_of(const Entry& table, Level level, Settings outer);

}  // namespace vramcast::gate
