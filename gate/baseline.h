#pragma once

// What a suite measured when it was last accepted. docs/check.md describes the file.

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace vramcast::gate {

using Amounts = std::map<std::string, std::int64_t>;

// Bytes or microseconds, two ways. An empty name stands for what is not known.
struct Origins {
  Amounts modules;
  std::map<std::string, Amounts> lines;  // each by operator
};

// Of one configuration on one card.
struct Figures {
  std::int64_t batch = 0;  // 0: not known
  Bytes allocated, device;
  std::int64_t step_microseconds = 0;  // 0: not known
  std::string software;
  std::vector<std::string> inputs;  // of the model's calls, as traced; those at the peak first
  Amounts pools;                    // of the device peak
  Amounts categories;               // of the allocated peak
  Origins memory;                   // of the same
  Origins time;                     // of a step's kernels
};

using JobFigures = std::map<std::string, std::map<std::string, Figures>>;  // configuration, card
using Baseline = std::map<std::string, JobFigures>;

// Nothing if there is no such file. Throws InputError for one that is not a baseline.
std::optional<Baseline> read_baseline(const std::filesystem::path& path);

std::string baseline_text(const Baseline& baseline);

// Reads, changes and writes it under a lock, so that shards can do so at the same time. False if
// it stays as it was.
bool update_baseline(const std::filesystem::path& path,
                     const std::function<void(Baseline&)>& change);

}  // namespace vramcast::gate
