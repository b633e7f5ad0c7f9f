#pragma once

#include <filesystem>

#include "base/process.h"

namespace vramcast {

// Says what the process did not send, in a line for each host, where its own errors went. The
// process cannot do so itself, since a script may discard what an uploader prints.
void report_unsent(const ProcessOptions& process, const std::filesystem::path& run_folder);

}  // namespace vramcast
