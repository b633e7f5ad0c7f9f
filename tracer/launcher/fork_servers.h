#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>

#include "base/file.h"

namespace vramcast {

// Names the servers' folder in a traced command.
inline constexpr const char* kServersVariable = "VRAMCAST_SERVERS";
// The user's way to have no run forked. In a traced command, it marks the second attempt too.
inline constexpr const char* kAfreshVariable = "VRAMCAST_AFRESH";

// While it lives, the runs that are given its folder share their imports: each is forked from a
// server that has imported its libraries. They may be started by this process or by forks of it.
// tracer/python/vramcast/forking has the idea, and server_keeper.cpp is the process that this
// starts.
//
// The first run costs a little more than a fresh one, so it is for two runs or more.
class ForkServers {
 public:
  ForkServers();
  ForkServers(const ForkServers&) = delete;
  ForkServers& operator=(const ForkServers&) = delete;
  ~ForkServers();

  // For TraceRequest::servers. Nothing if they could not be started.
  [[nodiscard]] const std::optional<std::filesystem::path>& folder() const { return folder_; }

 private:
  std::optional<File> lifeline_;
  pid_t keeper_ = 0;
  std::optional<std::filesystem::path> folder_;
};

}  // namespace vramcast
