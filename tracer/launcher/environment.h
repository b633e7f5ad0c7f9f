#pragma once

#include "base/process.h"
#include "tracer/launcher/launcher.h"

namespace vramcast {

// Within the run's folder.
inline constexpr const char* kLedgerFolder = "files";

// The command, and the variables that put the tracer into it and nothing else. Throws InputError
// if the tracer is not installed.
ProcessOptions traced_process(const TraceRequest& request, const std::filesystem::path& run_folder);

}  // namespace vramcast
