#pragma once

// Runs a traced program at other values of its sizes, and gives each storage its laws.

#include "engine/further/further_runs.h"

namespace vramcast {

// `base` is the run whose sizes are changed: all of them, or `only` that one.
void measure_laws(const TraceRequest& base, const FurtherRunner& runner, const std::string& only,
                  pb::Trace& trace);

// The values at which a size is run, in the order that they are tried. They keep what the traced
// one is a multiple of, within reason, since a model may need that.
std::vector<std::int64_t> other_values(std::int64_t traced, bool is_batch);

}  // namespace vramcast
