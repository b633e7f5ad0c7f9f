#pragma once

// Runs a traced program on other architectures, and with other guesses, and notes what changes.
//
// Three steps show the difference, unless what may cause it first happens later. Then the runs go
// to the end, and are held against one more that differs in nothing.

#include "engine/further/further_runs.h"

namespace vramcast {

// Each does nothing for a program that gives no reason to.
void try_other_cards(const TraceRequest& base, const FurtherRunner& runner, bool is_slow,
                     pb::Trace& trace);
void try_other_guesses(const TraceRequest& base, const FurtherRunner& runner, pb::Trace& trace);

// With more tokens for this rank's experts than an even share.
void try_busy_experts(const TraceRequest& base, const FurtherRunner& runner, pb::Trace& trace);

}  // namespace vramcast
