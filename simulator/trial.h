#pragma once

#include "simulator/simulator.h"

namespace vramcast {

// One scenario, sized, to be tried at several capacities.
class Trial {
 public:
  Trial(Simulator& simulator, const Scenario& scenario, Effort effort);

  [[nodiscard]] bool succeeds() const;
  [[nodiscard]] bool surely_fits() const;
  [[nodiscard]] Prediction predict() const;
  [[nodiscard]] Playback play() const;
  // With each storage larger by `factor` to its own power.
  [[nodiscard]] bool succeeds_grown(std::span<const int> powers, double factor) const;

 private:
  [[nodiscard]] std::vector<Doubt> doubts(const ReplayResult& result) const;
  [[nodiscard]] Prediction predict_memory() const;
  void allow_for_benchmark(Prediction& prediction) const;
  [[nodiscard]] Prediction describe(const ReplayResult& actual, const ReplayResult& whole) const;
  void judge(Prediction& prediction) const;
  // Whether the traced run itself ran out of memory, with no less room and no more to do.
  [[nodiscard]] bool was_seen_to_fail() const;

  // trial_on_own_card.cpp
  [[nodiscard]] Prediction predict_on_own_card() const;
  [[nodiscard]] ReplayResult run_in_least_room(Bytes change) const;
  [[nodiscard]] ReplayResult run_in_most_room() const;
  [[nodiscard]] ReplayResult run_in(std::span<const Room> by_device) const;

  [[nodiscard]] ReplayConditions conditions(Room room, Timing timing) const;
  [[nodiscard]] ReplayResult run_in(Room room, Timing timing) const;
  // These are on a card, and under any memory fraction's limit, larger by `change`. The last two
  // are about the timing of streams.
  [[nodiscard]] ReplayResult run_with(Bytes change, Timing timing) const;
  [[nodiscard]] bool always_succeeds(Bytes change) const;
  [[nodiscard]] bool always_fails(Bytes change) const;

  // The nearest sample of the band at which `test` is no longer `outcome`.
  [[nodiscard]] std::optional<Bytes> first_change(Bytes band, bool (Trial::*test)(Bytes) const,
                                                  bool outcome) const;
  // The least change of capacity with which the job always succeeds, between one at which it does
  // not and, if any is known, one at which it does.
  [[nodiscard]] Bytes least_change(Bytes fails, std::optional<Bytes> succeeds) const;

  Simulator& simulator_;
  Scenario scenario_;
  AllocatorPlan plan_;
  bool has_traced_settings_;
  Timing timing_;  // of the main figures
  const BatchAnalysis* growth_;
  SizedRequests sized_;
};

}  // namespace vramcast
