#include "tracer/launcher/fork_servers.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>

#include "base/input_error.h"
#include "base/installation.h"
#include "base/process.h"

namespace vramcast {

ForkServers::ForkServers() {
  if (environment_variable(kAfreshVariable)) return;
  if ((folder_ = environment_variable(kServersVariable))) return;
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  File& line = lifeline_.emplace(ends[0], "the servers");
  try {
    const File theirs(ends[1], "the servers");
    const File nowhere("/dev/null", O_WRONLY);
    keeper_ = start_process({.arguments = {library_folder() / "vramcast-servers"},
                             .input = theirs.descriptor(),
                             .output = theirs.descriptor(),
                             .errors = nowhere.descriptor()});
  } catch (const InputError&) {
    return;  // an installation without the tracer has no such program
  }
  std::string path;
  for (std::string next; !(next = line.read(1)).empty(); path += next) {
    if (next != "\n") continue;
    folder_ = path;
    break;
  }
}

ForkServers::~ForkServers() {
  if (!lifeline_ || keeper_ == 0) return;
  ::shutdown(lifeline_->descriptor(), SHUT_RDWR);
  wait_for_process(keeper_);
}

}  // namespace vramcast
