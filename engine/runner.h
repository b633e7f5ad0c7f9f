#pragma once

// Every start of a traced program: a job's first run, and the runs of a trace's recipe that
// --verify and --retrace ask for.

#include "engine/shared_runs.h"
#include "job/job.h"
#include "simulator/scenario.h"
#include "tracer/launcher/real_cards.h"

namespace vramcast {

// On a real GPU, unless the job asks for what only the virtual device has. Its output has the usual
// name. It starts nothing, and throws InputError.
TraceRequest request_for(const Job& job, bool enforced);

// As run_ranks().
TraceResult run_first(const TraceRequest& request);

// The same, and then the further runs, whose measurements go into the file. `on_first` is told of
// the first run as soon as that has ended.
TraceResult run_and_measure(TraceRequest request,
                            const std::function<void(const TraceResult&)>& on_first);

// What PyTorch itself counted in a run on a virtual card that could run out.
struct Verified {
  bool fits = false;
  Bytes peak_allocated, peak_reserved;
  std::optional<std::string> own_settings;  // that the program put in place of those asked for
};

// Throws InputError, naming the flag, if the trace does not say what to run.
void require_program(const pb::Provenance& traced, std::string_view flag);

// Throws RerunFailed, unless the program got as far as the request let it.
LoadedTrace run_to_conclusion(SharedRuns& runs, const TraceRequest& request);

// Of an enforced run. Throws ProgramRefusal if it proves nothing, as when it never trains.
Verified verified_by(const pb::Trace& run, const Scenario& scenario);

// A traced program, with a job's changes and sizes made for real. Its runs throw RerunFailed.
class Rerun {
 public:
  // A job that has a recipe is run as it is, and one that has none on top of the trace's. Throws
  // InputError for a size that the recipe does not expose.
  Rerun(const pb::Trace& first, const Job& job, SharedRuns& runs);

  // Unless the recipe has fewer.
  void stop_after(int steps);

  // That of run(), for running ahead.
  [[nodiscard]] TraceRequest request(const Scenario& scenario, bool enforced) const;

  // If it is enforced, the card can run out. Throws InputError if the command cannot take that
  // batch size.
  [[nodiscard]] LoadedTrace run(const Scenario& scenario, bool enforced) const;

 private:
  pb::Provenance program_;
  // What the first trace's runs with other guesses showed, which holds for a new trace too.
  pb::FurtherRuns measured_;
  RanksWanted ranks_;
  pb::Ranks::Strays strays_;
  SharedRuns& runs_;
};

}  // namespace vramcast
