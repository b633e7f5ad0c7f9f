#pragma once

#include "cli/commands.h"
#include "tracer/launcher/launcher.h"

namespace vramcast::cli {

// It starts nothing. Throws InputError, naming the flag.
TraceRequest trace_request(const TraceRunFlags& flags);

// "failed (exit code 1)", to follow "the program".
std::string how_it_broke_off(const pb::Outcome& outcome);

}  // namespace vramcast::cli
