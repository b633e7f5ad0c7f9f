#pragma once

// All that a search knows of a program: the runs that it has, and what replays make of them.
//
// A replay takes milliseconds and a run takes seconds, so every run is kept as a source for the
// jobs near it. A source reaches a job if the engine can make up the difference: another card, a
// size that it can scale, or a change that has a rewrite. The nearest source answers, so answers
// get surer just where runs have been spent. A job that no source reaches needs a run.
//
// It starts from a stored trace, and its jobs are then changes to that trace's recipe. Or it starts
// from nothing, and each job has its own recipe. A run that fails is kept too, with its error.

#include <deque>
#include <exception>

#include "engine/engine.h"
#include "engine/further/further_runs.h"
#include "engine/runner.h"

namespace vramcast {

// Each shows all that those before it do.
enum class RunKind {
  kShort,     // two steps, on a card that never runs out
  kWhole,     // as far as the recipe goes
  kEnforced,  // the same, on a card that can run out
};

struct Run {
  Job job;
  RunKind kind;
  std::shared_ptr<Engine> engine;  // null unless it ran to its end
  double samples = 0;              // in a step, on all ranks; 0 if that is not known
  std::optional<Verified> verified;
  std::exception_ptr failure;  // of anything but the card's memory
  std::string error;
  bool was_refused = false;  // as it would be on any card
};

struct Source {
  const Run* run;
  Job rest;               // what is left for its engine to do
  bool is_rough = false;  // the program may well take another path on the job's card
};

struct Estimate {
  Prediction prediction;
  Source source;
};

// Threads can share what is const. Whatever runs a program forks, and throws RerunInterrupted.
class Evidence {
 public:
  explicit Evidence(SharedRuns& runs) : shared_(&runs) {}
  // With no `runs`, it has only that trace. Both must outlive it.
  Evidence(Engine& stored, SharedRuns* runs);

  [[nodiscard]] const std::deque<Run>& runs() const { return runs_; }
  [[nodiscard]] std::int64_t runs_made() const { return shared_->count(); }  // with further ones
  // Null until a run has got to its end.
  [[nodiscard]] Engine* first() const { return first_; }

  // Those that have no such run yet, side by side. Unless it is enforced, a run leaves to the
  // replay the changes that it cannot make. One that outlasts the deadline fails.
  void run(std::span<const Job> jobs, RunKind kind, Deadline deadline = Deadline::max());
  // Runs the job as the first. The runs so far are forgotten.
  void begin_again(const Job& job);
  // Adds further runs to that run's trace, which must have got to its end.
  void measure(const Run& run, const FurtherWishes& wishes);

  // The latest of that kind or a later one; null if there is none.
  [[nodiscard]] const Run* run_of(const Job& job, RunKind kind) const;
  // Nothing if that very job may be run.
  [[nodiscard]] std::optional<std::string> hindrance_to(const Job& job) const;

  // The nearest first. A rewrite may still refuse one.
  [[nodiscard]] std::vector<Source> sources_of(const Job& job) const;
  // Nothing if no source reaches the job, or if `only` that one does not.
  [[nodiscard]] std::optional<Estimate> estimate(const Job& job, const Run* only = nullptr) const;

  // These throw InputError.
  [[nodiscard]] std::shared_ptr<Predictor> predictor_of(const Source& source, const Job& job) const;
  [[nodiscard]] Scenario scenario_of(const Source& source, const Job& job) const;

 private:
  [[nodiscard]] Job made_part(Job job) const;
  [[nodiscard]] Rerun rerun_of(const Job& job, RunKind kind) const;
  [[nodiscard]] TraceRequest request_of(const Job& job, RunKind kind) const;
  [[nodiscard]] Run make(const Job& job, RunKind kind) const;

  SharedRuns* shared_;
  Engine* first_ = nullptr;
  std::deque<Run> runs_;
  mutable std::mutex mutex_;
  mutable std::deque<std::shared_ptr<Predictor>> latest_;  // kept, so that they are not made again
};

// What is left of the card, beyond the doubts that a run of that very job would not remove.
Bytes spare_of(const Prediction& prediction);

// That very job was run, and ran out of memory.
void overrule(Prediction& prediction);

// Whether its verdict is `fits`, or is to be expected to be as good as a run can make it.
bool has_room(const Prediction& prediction);

}  // namespace vramcast
