#pragma once

#include "analyzer/analysis.h"

namespace vramcast {

// One of the traces in traces/, on the card and at the batch size that it was made with.
class StoredJob {
 public:
  explicit StoredJob(const char* name)
      : engine(LoadedTrace(std::filesystem::path(VRAMCAST_SOURCES) / "traces" / name)) {}

  Analysis analysis(const Changes& changes = {}) { return {engine, {.changes = changes}}; }

  Engine engine;
};

// As the stored traces' models have them.
inline constexpr std::int64_t kYoloParameters = 61'949'149;
inline constexpr double kYoloWeightBytes = 4.0 * kYoloParameters;

}  // namespace vramcast
