#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "cli/parser/parser.h"
#include "cli/terminal.h"
#include "engine/runner.h"

namespace {

// `trace` and `simulate` are links to this program, and stand for its commands of those names.
std::vector<std::string> words_of(int count, char** arguments) {
  std::vector<std::string> words(arguments + std::min(count, 1), arguments + count);
  const std::string name = count > 0 ? std::filesystem::path(arguments[0]).filename() : "";
  const bool asks_version = words == std::vector<std::string>{"--version"};
  if ((name == "trace" || name == "simulate") && !asks_version) words.insert(words.begin(), name);
  return words;
}

}  // namespace

int main(int count, char** arguments) {
  namespace cli = vramcast::cli;
  int code = cli::kBadInput;
  try {
    code = cli::run_command(words_of(count, arguments));
  } catch (const vramcast::RerunFailed& failure) {
    cli::say(failure.what());
    code = cli::kProgramFailed;
  } catch (const std::exception& error) {
    if (std::ferror(stdout) == 0) cli::say(error.what());
  }
  // An answer that was cut short must not pass for a whole one.
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return code;
  cli::say(std::string("cannot write to standard output: ") + std::strerror(errno));
  return cli::kBadInput;
}
