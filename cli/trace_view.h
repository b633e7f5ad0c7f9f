#pragma once

#include <filesystem>

#include "base/json.h"
#include "proto/trace_summary.h"

namespace vramcast::cli {

// "3 optimizer steps, no validation"
std::string what_was_seen(const pb::Provenance& provenance, const TraceSummary& summary);

// " run and 900 passed over", to follow a count of steps. Empty if none were.
std::string passed_over_text(const TraceSummary& summary);

// "at bs=64,8; with other guesses". Empty if there were none.
std::string further_runs_text(const pb::FurtherRuns& runs);

Json coverage_json(const TraceSummary& summary);

void print_trace_text(const std::filesystem::path& path, const pb::Trace& trace);
void print_trace_json(const std::filesystem::path& path, const pb::Trace& trace);

}  // namespace vramcast::cli
