#pragma once

// Finds the changes that make a job fit, and ranks them.
//
// A remedy is a function that changes a Job, so remedies combine, and the engine judges each
// combination as it would any other job. Nothing is said to fit on the adviser's own word.
//
// Replays are the cost, so the search goes from the changes that cost the user least to those that
// cost most. First comes a plan alone. Then come the harmless remedies, which change no result:
// each alone, all together, and under a plan if that is not enough. A combination that fits is
// pruned of what it fits without. Last come those that change results or hardware, of which each
// kind gives its mildest member that fits.
//
// It assumes that a further harmless remedy never hurts much, since it does not try every subset. A
// change that the trace cannot take is passed over in silence. At the deadline it gives what it
// has.
//
// The switches of the program's libraries need new runs, so they are only listed unless those are
// allowed. run_search.h then tries them, before all else.

#include "analyzer/advice/switches.h"
#include "analyzer/planning/memory_floor.h"
#include "analyzer/planning/planner.h"
#include "engine/answers.h"
#include "engine/search/evidence.h"
#include "job/plan_file.h"

namespace vramcast {

// Remedies that are made together, and the replay's word on them.
struct Option {
  std::vector<Remedy> remedies;
  Job job;
  Prediction prediction;

  [[nodiscard]] bool fits() const { return prediction.verdict == Verdict::kFits; }
  [[nodiscard]] bool changes_results() const;
  [[nodiscard]] bool needs_hardware() const;
  [[nodiscard]] bool has_plan() const { return !job.changes.plan.runs.empty(); }
  [[nodiscard]] bool was_run() const;
  // "--amp bf16 + --accumulate 2"; "no change" for none.
  [[nodiscard]] std::string changes_text() const;
  // Its plan, with what it is for and what it needs beside it.
  [[nodiscard]] PlanFile plan_file(const pb::Provenance& traced) const;
};

inline constexpr double kUsualTimeLimit = 60;  // seconds
inline constexpr double kTimeLimitWithRuns = 600;

struct AdviceRequest {
  bool whole_modules = false;
  bool only_plan = false;  // leave out the remedies that change results or hardware
  Deadline deadline = Deadline::max();
  bool no_offload = false;
  bool may_run = false;  // the program, for the remedies that need that
};

// By the planner's own model, without workspaces.
struct CurvePoint {
  Bytes peak;
  double added_seconds = 0;
};

struct Advice {
  Prediction now;
  std::vector<Option> options;  // the best first
  // The one whose plan is to be written: that which needs least beside it. It has no runs if the
  // job fits as it is.
  std::optional<Option> planned;
  std::vector<Untried> untried;
  std::vector<CurvePoint> curve;
  std::optional<MemoryFloor> floor;  // nothing for an imported recording
  std::string obstacle;              // as Planner::obstacle()
  bool timed_out = false;
  bool wants_plan = false;    // so it is the one to check, whatever comes first
  Verification verification;  // of checked(), if that was asked for

  // The planned option, or else the first; null if there is none.
  [[nodiscard]] const Option* checked() const;
  // Whether some option fits without another card or a smaller batch.
  [[nodiscard]] bool keeps_batch_and_card() const;
};

// For one set-up of a search. An option that was only replayed has a job for the source's engine.
Advice advise_on(Evidence& evidence, const Source& source, const Job& job,
                 const AdviceRequest& request);

// The same, where that set-up is all there is, and a stored trace all the evidence. `say` is told
// of each run. Throws InputError if the capacity is not known.
Advice advise_on(Engine& engine, const Job& job, const AdviceRequest& request, const Say& say = {});

// Runs the checked option for real. False if it was said to fit and did not; it is then only close.
// Throws RerunFailed.
bool verify_advice(Engine& engine, Advice& advice, const Say& say);

}  // namespace vramcast
