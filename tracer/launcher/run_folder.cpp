#include "tracer/launcher/run_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <vector>

#include "base/process.h"
#include "tracer/layer/files/store.h"

namespace vramcast {
namespace {

[[noreturn]] void outlive_launcher(int lifeline, const std::filesystem::path& folder) {
  ::setsid();
  // Whoever reads from the launcher must not wait for us.
  std::vector<int> descriptors = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
  std::error_code ignored;
  for (const auto& one : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    descriptors.push_back(std::stoi(one.path().filename()));
  }
  for (const int descriptor : descriptors) {
    if (descriptor != lifeline) ::close(descriptor);
  }
  char never = 0;
  while (::read(lifeline, &never, 1) != 0) {
  }
  // The command is being killed too, and may still make a last file.
  constexpr int kTries = 10;
  for (int tried = 0; tried < kTries && ::access(folder.c_str(), F_OK) == 0; ++tried) {
    ::usleep(100'000);
    std::filesystem::remove_all(layer::Store::in_memory(folder), ignored);
    std::filesystem::remove_all(folder, ignored);
  }
  ::_exit(0);
}

}  // namespace

RunFolder::RunFolder() : folder_(std::in_place), path_(canonical(folder_->path())) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return;
  survivor_ = ::fork();
  if (survivor_ == 0) {
    ::close(ends[1]);
    outlive_launcher(ends[0], path_);
  }
  ::close(ends[0]);
  lifeline_ = ends[1];
}

RunFolder::~RunFolder() {
  folder_.reset();
  if (survivor_ > 0 && ::kill(survivor_, SIGKILL) == 0) wait_for_process(survivor_);
  ::close(lifeline_);
}

}  // namespace vramcast
