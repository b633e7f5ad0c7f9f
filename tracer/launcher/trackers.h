#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace vramcast {

// The variables that switch experiment trackers off, for a run whose uploads are stopped. A tracker
// that is left on could not send either, but may fail on the empty replies that it is given.
std::map<std::string, std::string> trackers_off(const std::filesystem::path& run_folder);

}  // namespace vramcast
