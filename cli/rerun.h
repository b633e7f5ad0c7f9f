#pragma once

// Running a trace's recipe again, which only --verify and --retrace do. The command is shown first.

#include <stdexcept>

#include "cli/answer.h"
#include "proto/trace_reader.h"

namespace vramcast::cli {

// The program failed for some reason other than memory. Exit code 3.
struct RerunFailed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throws InputError, naming the flag, if the trace does not say what to run.
void require_program(const pb::Provenance& traced, std::string_view flag);

// A command with no {bs} runs only at the size that it was traced at.
bool can_rerun(const pb::Provenance& traced, std::int64_t batch);

// On a card that never runs out.
LoadedTrace retrace(const pb::Provenance& traced, const Scenario& scenario);

// On a card that does. Throws ProgramRefusal if the run proves nothing, as when it never trains.
Verified verify(const pb::Provenance& traced, const Scenario& scenario);

}  // namespace vramcast::cli
