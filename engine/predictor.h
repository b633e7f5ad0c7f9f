#pragma once

#include <functional>

#include "engine/doubt_finder.h"
#include "engine/prediction.h"
#include "engine/verdict.h"
#include "job/changes.h"
#include "simulator/simulator.h"

namespace vramcast {

// Gives the verdicts of one trace, which must outlive it, and of the job's other kinds of rank.
// Threads can share it.
class Predictor {
 public:
  // Throws InputError for a trace with no allocations.
  Predictor(const pb::Trace& trace, CudnnOracle& oracle, ChangeNotes notes = {});

  Simulator& simulator() { return simulator_; }

  void add_rank(std::shared_ptr<Predictor> other) { others_.push_back(std::move(other)); }

  // These throw as Trial does.
  Prediction predict(const Scenario& scenario);
  bool surely_fits(const Scenario& scenario);
  BatchLimits batch_limits(Scenario scenario);
  SizeLimits size_limits(Scenario scenario, const std::string& name);

  // So that a doubt proposes --retrace only where that would make these changes for real.
  void stands_for(const pb::Provenance& traced, Changes asked) {
    origin_ = &traced;
    asked_ = std::move(asked);
  }

 private:
  using Test = bool (Verdicts::*)() const;

  Prediction predict_own_rank(const Scenario& scenario);
  bool holds_on_every_rank(const Scenario& scenario, Effort effort, Test test);
  // `set` gives the scenario each value that is tried.
  std::pair<std::int64_t, std::int64_t> limits(const Scenario& scenario, std::int64_t traced,
                                               const std::function<void(std::int64_t)>& set);

  Simulator simulator_;
  DoubtFinder finder_{simulator_};
  const pb::Provenance* origin_ = &simulator_.traced();
  Changes asked_;
  std::vector<std::shared_ptr<Predictor>> others_;
};

}  // namespace vramcast
