#pragma once

// One scenario, with the trace's requests sized for it, to be replayed in any room.
//
// Sizing is the costly part, as it may ask cuDNN; a replay takes milliseconds. So a verdict sizes
// once, and replays at as many capacities as it needs.

#include "simulator/playback.h"
#include "simulator/simulator.h"

namespace vramcast {

class Trial {
 public:
  // Throws InputError if the scenario needs another batch size and the trace does not show its
  // batch, or if its allocator settings are refused.
  Trial(Simulator& simulator, const Scenario& scenario, Effort effort = Effort::kAskCudnn);

  [[nodiscard]] const Scenario& scenario() const { return scenario_; }
  [[nodiscard]] const SizedRequests& sized() const { return sized_; }
  [[nodiscard]] const AllocatorPlan& allocator() const { return plan_; }
  [[nodiscard]] bool has_traced_settings() const { return has_traced_settings_; }
  // Whether its replays begin with the segments that an imported recording began with.
  [[nodiscard]] bool inherits() const;
  // When memory that streams share is reused, in the main figures.
  [[nodiscard]] Timing timing() const { return timing_; }

  // On the scenario's card, and under any memory fraction's limit, larger by `change`.
  [[nodiscard]] ReplayResult run_with(Bytes change, Timing timing) const;
  [[nodiscard]] ReplayResult run_unlimited(Timing timing) const;
  [[nodiscard]] ReplayResult run_in(std::span<const Room> by_device) const;
  // On the card, with each convolution trying its largest workspace first, or its smallest.
  [[nodiscard]] ReplayResult run_with_workspaces(bool largest_first) const;
  // What the job takes with those sizes, in a room that starts as `least` and grows
  // only when a flush is not enough. That is about the smallest in which it runs, in one replay.
  [[nodiscard]] Bytes need_when_tight(const RequestSizes& sizes, Bytes least) const;

  // The run on the card, or with no limit if that fails.
  [[nodiscard]] Playback play() const;

  // The least factor at which the job fails, if each storage grows by that to its own power.
  // Nothing if the capacity is not known, or if a million is not enough.
  [[nodiscard]] std::optional<double> failing_growth(std::span<const int> powers) const;

 private:
  [[nodiscard]] Room card() const { return {scenario_.available(), scenario_.capacity}; }
  [[nodiscard]] ReplayConditions conditions(Room room, Timing timing) const;
  [[nodiscard]] ReplayResult run(const RequestSizes& sizes, const ReplayConditions& under) const;

  Simulator& simulator_;
  Scenario scenario_;
  AllocatorPlan plan_;
  bool has_traced_settings_;
  Timing timing_;
  SizedRequests sized_;
};

}  // namespace vramcast
