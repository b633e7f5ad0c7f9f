#pragma once

#include "base/process.h"
#include "tracer/launcher/launcher.h"

namespace vramcast {

// A whole run on a real GPU is the real thing, and its results are the user's to keep.
inline bool is_real_run(const TraceRequest& request) {
  return !request.is_virtual && request.recipe.steps() == 0 && request.recipe.time_limit() == 0;
}

// vramcast's cache, with no link in its path, and the folders in it that the command writes to.
std::filesystem::path cache_for_command();
std::vector<std::filesystem::path> cached_by_command();

// Those of --keep, absolute and with no link in them. Throws InputError for one out of reach.
std::vector<std::filesystem::path> kept_paths(const TraceRequest& request);

// The servers that the run's Pythons may be forked from, if any.
std::optional<std::filesystem::path> servers_for(const TraceRequest& request);

// The command, and the variables that put the tracer into it and nothing else. Throws InputError
// if the tracer is not installed.
ProcessOptions traced_process(const TraceRequest& request, const std::filesystem::path& run_folder,
                              bool moves_loops);

}  // namespace vramcast
