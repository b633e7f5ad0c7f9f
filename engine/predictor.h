#pragma once

#include <functional>

#include "engine/doubt_finder.h"
#include "engine/prediction.h"
#include "engine/verdict.h"
#include "job/changes.h"
#include "simulator/simulator.h"

namespace vramcast {

Scenario with_size(Scenario scenario, const std::string& name, std::int64_t value);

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
  // The largest value of that size, up to `limit`, whose replay meets the standard; 0 if none does.
  // It is quickest if that is near `start`.
  std::int64_t largest(const Scenario& scenario, const std::string& name, Standard standard,
                       std::int64_t start, std::int64_t limit);
  SizeLimits limits(const Scenario& scenario, const std::string& name = std::string(kBatchName));

  // So that a doubt proposes --retrace only where that would make these changes for real.
  void stands_for(const pb::Provenance& traced, Changes asked) {
    origin_ = &traced;
    asked_ = std::move(asked);
  }

 private:
  using Test = bool (Verdicts::*)() const;

  Prediction predict_own_rank(const Scenario& scenario);
  bool holds_on_every_rank(const Scenario& scenario, Effort effort, Test test);

  Simulator simulator_;
  DoubtFinder finder_{simulator_};
  const pb::Provenance* origin_ = &simulator_.traced();
  Changes asked_;
  std::vector<std::shared_ptr<Predictor>> others_;
};

}  // namespace vramcast
