#pragma once

// vramcast.toml, with all that is inherited filled in. docs/check.md describes the file.

#include <filesystem>
#include <map>

#include "base/bytes.h"
#include "job/job.h"

namespace vramcast::gate {

// A size, or a share of some whole.
struct Leeway {
  Bytes size;
  double share = 0;

  [[nodiscard]] Bytes of(Bytes whole) const { return size + whole.times(share); }
};

struct Limits {
  Leeway margin;  // of the card
  // Of the baseline. Nothing: any growth is allowed.
  std::optional<Leeway> memory_growth = Leeway{.share = 0.02};
  std::optional<double> time_growth = 0.05;
  bool strict = false;
  std::vector<std::string> allowed_guesses;  // globs

  [[nodiscard]] bool has_growth() const { return memory_growth || time_growth; }
};

// Something that a job must survive, on each of its cards.
struct Configuration {
  std::string name;
  std::string place;  // in the file
  Job job;            // on no card yet
  std::vector<const Gpu*> gpus;
  Limits limits;
};

// Where a job's trace comes from.
struct Source {
  Job run;
  std::optional<std::filesystem::path> trace;  // then nothing is run
  std::map<std::string, std::string> environment;
  bool asks_other_sizes = false, asks_other_cards = false;  // some configuration does
  std::int64_t timeout = 900;                               // seconds
  Bytes host_memory = mebibytes(4096);
};

struct SuiteJob {
  std::string name;
  std::string place;
  Source source;
  std::vector<Configuration> configurations;
};

struct Suite {
  std::filesystem::path folder;  // canonical
  std::filesystem::path baseline;
  bool asks_for_baseline = false;  // it names one, or limits growth
  std::vector<SuiteJob> jobs;
};

// Also chooses the catalogue of cards, so nothing may have used that before. Throws InputError.
Suite read_suite(const std::filesystem::path& path);

}  // namespace vramcast::gate
