#pragma once

// Answers any job about one trace.
//
// A job's machine and batch size only size the trace's requests, so they need nothing but a
// Scenario. Its changes rewrite the trace, which takes far longer than a replay, and the card's
// compute capability decides some of PyTorch's choices in that. So there is one Predictor for each
// set of changes and compute capability. It is shared for as long as anyone holds it, and no
// longer, since advice tries hundreds of changes and a rewritten trace can take a gigabyte.
//
// Nothing here runs the traced program; answers.h does, when it is asked to.

#include <memory>
#include <mutex>

#include "engine/predictor.h"
#include "job/job.h"
#include "proto/trace_reader.h"

namespace vramcast {

// Threads can share it. Whatever throws, throws InputError.
class Engine {
 public:
  explicit Engine(LoadedTrace trace,
                  std::shared_ptr<CudnnOracle> oracle = std::make_shared<CudnnOracle>());

  [[nodiscard]] const pb::Trace& trace() const { return *trace_; }
  [[nodiscard]] const pb::Provenance& traced() const { return trace_->provenance(); }
  [[nodiscard]] const TraceSummary& summary() const { return as_traced_->simulator().summary(); }
  [[nodiscard]] const std::shared_ptr<CudnnOracle>& oracle() const { return oracle_; }
  [[nodiscard]] const std::shared_ptr<Predictor>& as_traced() const { return as_traced_; }

  // It may point into the engine.
  Scenario scenario_of(const Job& job);

  // Throws if a change makes no sense for the trace.
  std::shared_ptr<Predictor> predictor_for(const Changes& changes, const Gpu& gpu);
  std::shared_ptr<Predictor> predictor_for(const Job& job) {
    return predictor_for(job.changes, *scenario_of(job).gpu);
  }

  Prediction predict(const Job& job) { return predictor_for(job)->predict(scenario_of(job)); }

 private:
  struct Rewritten;
  struct Shared {
    Changes changes;
    std::int64_t compute_capability;
    std::weak_ptr<Rewritten> rewritten;
  };

  // False if the changes leave that rank as it is.
  bool rewrite(Predictor& rank, const Changes& changes, const Gpu& gpu, Rewritten& into) const;
  void rewrite_all(const Changes& changes, const Gpu& gpu, Rewritten& into) const;
  LoadedCode loaded_code_for(const CudaChoice& choice);

  LoadedTrace trace_;
  std::shared_ptr<CudnnOracle> oracle_;
  std::shared_ptr<Predictor> as_traced_;
  std::vector<std::shared_ptr<Predictor>> other_ranks_;
  std::mutex mutex_;  // of the rest
  std::optional<Gpu> traced_gpu_;
  std::map<CudaChoice, LoadedCode> loaded_code_;
  std::vector<Shared> shared_;
};

}  // namespace vramcast
