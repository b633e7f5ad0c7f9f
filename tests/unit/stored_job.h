#pragma once

#include <optional>

#include "proto/trace_reader.h"
#include "simulator/what_if/what_if_simulator.h"

namespace vramcast {

// One of the traces in traces/, on the card and at the batch size that it was made with.
class StoredJob {
 public:
  explicit StoredJob(const char* name)
      : trace_(std::filesystem::path(VRAMCAST_SOURCES) / "traces" / name),
        simulator_(*trace_, {}, oracle_) {}

  [[nodiscard]] Scenario scenario() const {
    const Gpu& gpu = find_gpu(trace_->provenance().device().gpu());
    return {.gpu = &gpu, .capacity = gpu.capacity(), .batch = trace_->provenance().batch()};
  }
  [[nodiscard]] const pb::Trace& trace() const { return *trace_; }
  Simulator& as_traced() { return simulator_.as_traced(); }
  ChangedSimulator changed(const WhatIfs& what_ifs) {
    return simulator_.changed(what_ifs, *scenario().gpu);
  }

 private:
  LoadedTrace trace_;
  CudnnOracle oracle_;
  WhatIfSimulator simulator_;
};

// As the stored traces' models have them.
inline constexpr std::int64_t kYoloParameters = 61'949'149;
inline constexpr double kYoloWeightBytes = 4.0 * kYoloParameters;

}  // namespace vramcast
