#pragma once

#include "engine/doubt_finder.h"
#include "engine/prediction.h"
#include "job/changes.h"
#include "simulator/simulator.h"

namespace vramcast {

// Gives the verdicts of one trace, which must outlive it. Threads can share it.
class Predictor {
 public:
  // Throws InputError for a trace with no allocations.
  Predictor(const pb::Trace& trace, CudnnOracle& oracle, ChangeNotes notes = {});

  Simulator& simulator() { return simulator_; }

  // These throw as Trial does.
  Prediction predict(const Scenario& scenario);
  bool surely_fits(const Scenario& scenario);
  BatchLimits batch_limits(Scenario scenario);

  // So that a doubt proposes --retrace only where that would make these changes for real.
  void stands_for(const pb::Provenance& traced, Changes asked) {
    origin_ = &traced;
    asked_ = std::move(asked);
  }

 private:
  Simulator simulator_;
  DoubtFinder finder_{simulator_};
  const pb::Provenance* origin_ = &simulator_.traced();
  Changes asked_;
};

}  // namespace vramcast
