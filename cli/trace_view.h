#pragma once

#include <filesystem>

#include "proto/trace_summary.h"

namespace vramcast::cli {

// "3 optimizer steps, no validation"
std::string what_was_seen(const pb::Provenance& provenance, const TraceSummary& summary);

void print_trace_text(const std::filesystem::path& path, const pb::Trace& trace);
void print_trace_json(const std::filesystem::path& path, const pb::Trace& trace);

}  // namespace vramcast::cli
