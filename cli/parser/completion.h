#pragma once

// Shell completion. A shell's script only hands over the words that were typed, and the parser
// itself says what may follow. So a script that was saved knows later flags and cards too.

#include <span>

#include "cli/parser/command_set.h"

namespace vramcast::cli {

void add_completion(CLI::App& root, CommandSet& commands);

// What can stand for the last word, one to a line, with a tab and a description. `typed` begins
// with the program's name. Where nothing is printed, the shell offers files.
void print_completions(const CLI::App& root, std::span<const std::string> typed);

}  // namespace vramcast::cli
