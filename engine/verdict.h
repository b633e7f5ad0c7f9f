#pragma once

// From the replays of one trial to `fits`, `close` or `oom`.
//
// A replay either runs out or does not, but it rests on doubts, whose bounds add up to a band
// around the card's capacity. The job fits if it succeeds with the card smaller by any amount in
// that band, and runs out if it fails with the card larger by any. Everything else is close, as is
// every success whose band has no end.
//
// Success is not monotonic in the capacity, because of fragmentation. So the band is sampled, and
// not just tried at its far end. Where streams delay frees, the job must also succeed with the
// earliest and with the latest reuse. The margin is the change of capacity at which the outcome
// turns, to the allocator's page.

#include "engine/doubt_finder.h"
#include "engine/prediction.h"
#include "simulator/trial.h"

namespace vramcast {

// All three must outlive it.
class Verdicts {
 public:
  Verdicts(const Simulator& simulator, const DoubtFinder& finder, const Trial& trial)
      : simulator_(simulator), finder_(finder), trial_(trial), scenario_(trial.scenario()) {}

  // With no time in it.
  [[nodiscard]] Prediction predict() const;
  // Whether that is `fits`, in fewer replays.
  [[nodiscard]] bool surely_fits() const;
  // Whether the replay itself gets through.
  [[nodiscard]] bool succeeds() const;

 private:
  void allow_for_benchmark(Prediction& prediction) const;
  [[nodiscard]] Prediction describe(const ReplayResult& actual) const;
  void judge(Prediction& prediction) const;
  // Whether the traced run itself ran out of memory, with no less room and no more to do.
  [[nodiscard]] bool was_seen_to_fail() const;

  // verdict_on_own_card.cpp
  [[nodiscard]] Prediction predict_on_own_card() const;
  [[nodiscard]] ReplayResult run_in_least_room(Bytes change) const;
  [[nodiscard]] ReplayResult run_in_most_room() const;

  // Whatever the timing of streams, on a card that is larger by `change`.
  [[nodiscard]] bool always_succeeds(Bytes change) const;
  [[nodiscard]] bool always_fails(Bytes change) const;

  // The nearest sample of the band at which `test` is no longer `outcome`.
  [[nodiscard]] std::optional<Bytes> first_change(Bytes band, bool (Verdicts::*test)(Bytes) const,
                                                  bool outcome) const;
  // The least change of capacity with which the job always succeeds, between one at which it does
  // not and, if any is known, one at which it does.
  [[nodiscard]] Bytes least_change(Bytes fails, std::optional<Bytes> succeeds) const;

  const Simulator& simulator_;
  const DoubtFinder& finder_;
  const Trial& trial_;
  const Scenario& scenario_;
};

}  // namespace vramcast
