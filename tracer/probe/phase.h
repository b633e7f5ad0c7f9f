#pragma once

#include <atomic>

#include "tracer/probe/activity.h"
#include "tracer/recorder/recorder.h"

namespace vramcast::probe {

inline std::atomic<Phase> current_phase = Phase::kSetup;

inline std::atomic<bool> has_stepped = false;

// The allocator has refused a request since the model was last called.
inline std::atomic<bool> was_refused = false;

// In the backward pass or an optimizer's step.
inline bool is_updating() {
  return current_phase == Phase::kBackward || current_phase == Phase::kOptimizer;
}

inline void enter_phase(Phase phase) {
  if (current_phase.exchange(phase) == phase) return;
  if (phase == Phase::kBackward) ++activity.backward_passes;
  vramcast_phase(phase);
}

}  // namespace vramcast::probe
