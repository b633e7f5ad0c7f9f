#pragma once

// Which of a trace's modules the patterns of --checkpoint stand for.

#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "proto/trace.pb.h"

namespace vramcast {

using ModuleSet = std::set<std::uint32_t>;  // ids in the trace's table

// Only those that were called. Throws InputError for a pattern that gives none.
ModuleSet select_modules(const pb::Trace& trace, std::span<const std::string> patterns);

}  // namespace vramcast
