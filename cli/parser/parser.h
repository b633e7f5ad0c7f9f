#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"

namespace vramcast::cli {

// Runs the command that the words name.
ExitCode run_command(std::vector<std::string> words);

}  // namespace vramcast::cli
