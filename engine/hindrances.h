#pragma once

// What keeps a new run from answering, as far as a trace shows it beforehand. Each text says what
// to do instead, and stands in for the advice to use --retrace.

#include <optional>
#include <string>

#include "job/changes.h"
#include "proto/trace_summary.h"
#include "simulator/doubts.h"

namespace vramcast {

// Why those changes cannot be made for real in the traced program. Nothing if they may be, though
// the run can still refuse one.
std::optional<std::string> why_not_made(const pb::Provenance& traced, const TraceSummary& summary,
                                        const Changes& changes);

// The same, or why the program cannot be run at that batch size, or at all.
std::optional<std::string> why_not_rerun(const pb::Provenance& traced, const TraceSummary& summary,
                                         const Changes& changes, std::int64_t batch);

void advise_in_place_of_retrace(std::span<Doubt> doubts, std::string_view advice);

}  // namespace vramcast
