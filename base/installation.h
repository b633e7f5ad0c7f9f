#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace vramcast {

// Everything is found relative to the running program, so that an installation can be moved.

// The folder that holds `vramcast` itself.
std::filesystem::path program_folder();

// The virtual device, the recorder, the probe's source and the Python package.
std::filesystem::path library_folder();

// $VRAMCAST_PYTHON, else the Python of the environment that holds `vramcast`, else that on PATH.
std::string python_for_workloads();

// Compiled probes and workspace sizes: $VRAMCAST_CACHE, else `vramcast` in the user's cache folder.
std::filesystem::path cache_folder();

// `vramcast` in the user's configuration folder, if they have a home.
std::optional<std::filesystem::path> settings_folder();

// Nothing if the variable is unset or empty.
std::optional<std::string> environment_variable(const char* name);

}  // namespace vramcast
