#pragma once

// A job is all that a question or a run is about: what runs, at what sizes, changed how, and on
// what machine. Flags, a suite's keys, Python's keywords and advice all make this one value, and
// the engine takes nothing else.
//
// What is unset is as it was traced, or for a first run, as the program has it. So a question about
// a trace leaves the recipe empty. Where a run's output goes, and which protections it lifts, is no
// part of a job: jobs are also read from traces, which may come from anyone.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "job/changes.h"
#include "simulator/catalogue/gpu_catalogue.h"

namespace vramcast {

inline constexpr std::string_view kBatchName = "bs";
inline constexpr std::int64_t kAutoSteps = -1;
inline constexpr std::int64_t kWorkloadSteps = 3;  // under `auto`, since its steps are all alike
inline constexpr std::int64_t kDefaultTimeLimit = 60;

// A built-in workload, or else a command.
struct Recipe {
  std::string workload;
  std::vector<std::string> words;               // may hold {bs} and other placeholders
  std::string folder;                           // of a command
  std::int64_t steps = kAutoSteps;              // 0: until the program ends
  std::int64_t time_limit = kDefaultTimeLimit;  // in seconds
  bool counts_work = false;                     // in their place
  std::optional<std::int64_t> devices;
  std::optional<std::uint32_t> seed;
  bool computes = false;
  std::optional<std::int64_t> rank;

  bool operator==(const Recipe&) const = default;

  [[nodiscard]] bool is_empty() const { return workload.empty() && words.empty(); }
};

struct Sizes {
  std::optional<std::int64_t> batch;
  std::optional<std::int64_t> image, sequence;  // of a built-in workload
  std::map<std::string, std::string> by_name;
  std::optional<std::int64_t>
      global_batch;  // for a first run, in place of `batch`; 0: `batch` is that

  bool operator==(const Sizes&) const = default;
};

struct Machine {
  const Gpu* gpu = nullptr;  // in the catalogue
  std::optional<Bytes> capacity;
  std::optional<Bytes> taken;  // by other processes
  std::optional<std::string> allocator_settings;
  std::optional<std::string> cuda;  // "11.3"
  std::optional<bool> loads_eagerly;
  bool has_display = false;
  Bytes spill;                 // host memory that the driver lends once the card is full
  std::optional<double> link;  // bytes a second between GPUs
  std::optional<std::int64_t> nodes;
  std::optional<double> network;  // the same, of each machine

  bool operator==(const Machine&) const = default;
};

struct Job {
  Recipe recipe;
  Sizes sizes;
  Changes changes;
  Machine machine;

  bool operator==(const Job&) const = default;

  [[nodiscard]] Job at_batch(std::int64_t batch) const {
    Job other = *this;
    other.sizes.batch = batch;
    return other;
  }

  [[nodiscard]] Job at_size(const std::string& name, std::int64_t value) const {
    if (name == kBatchName) return at_batch(value);
    Job other = *this;
    other.sizes.by_name[name] = std::to_string(value);
    return other;
  }
};

}  // namespace vramcast
