#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace vramcast {

struct ProcessOptions {
  std::vector<std::string> arguments;              // the first is looked up on PATH
  std::map<std::string, std::string> environment;  // on top of ours
  std::filesystem::path folder;                    // empty: ours; only for replace_process()
  std::optional<int> input, output, errors;        // descriptors; unset: ours
};

// Throws InputError if the program cannot be started.
pid_t start_process(const ProcessOptions& options);

// In a child of fork(2). Returns only if the program cannot be started, with errno set.
void replace_process(const ProcessOptions& options);

// The status of waitpid(2).
int wait_for_process(pid_t process);

}  // namespace vramcast
