// vramcast-servers: holds the servers that runs are forked from. It prints the path of their
// private folder, and ends them all when its standard input is closed.
//
// A server imports libraries, which may write files or upload as any program may. So it cannot be
// part of a run, which it outlasts, and cannot be left free either: each is an AttendedCommand with
// a layer of its own.
//
// vramcast/forking/finding.py asks for one through the socket "keeper" in the folder. It sends
// words that each end with a zero: the current folder, the command, an empty word, and the
// variables. The connection then becomes the server's standard input.

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <list>

#include "base/input_error.h"
#include "base/installation.h"
#include "base/text.h"
#include "tracer/launcher/environment.h"
#include "tracer/launcher/host_memory.h"
#include "tracer/launcher/run_folder.h"
#include "tracer/layer/attended_command.h"

namespace vramcast {
namespace {

namespace fs = std::filesystem;

ProcessOptions asked_through(File& connection) {
  constexpr size_t kLongestRequest = 4 << 20;
  const std::vector<std::string> words = split(connection.read(kLongestRequest), '\0');
  const auto command_end = std::ranges::find(words, "");
  if (command_end - words.begin() < 2) throw InputError("the request is cut short");
  ProcessOptions process = {.arguments = {words.begin() + 1, command_end},
                            .folder = words.front(),
                            .input = connection.descriptor()};
  for (const std::string& variable : std::span(command_end, words.end())) {
    const size_t sign = variable.find('=');
    if (sign == std::string::npos) continue;
    process.environment[variable.substr(0, sign)] = variable.substr(sign + 1);
  }
  return process;
}

// A server, and those that are forked from it.
class Family {
 public:
  Family(const ProcessOptions& process, const layer::Exceptions& exceptions)
      : files_(folder_.path(), exceptions), command_(in_own_folder(process), &files_) {}

  [[nodiscard]] bool has_ended() const { return command_.status().has_value(); }

 private:
  [[nodiscard]] ProcessOptions in_own_folder(ProcessOptions process) const {
    process.environment["VRAMCAST_RUN"] = folder_.path();
    process.environment[layer::kLayerVariable] = layer::Layer::shared_file(folder_.path());
    return process;
  }

  RunFolder folder_;
  layer::Layer files_;
  layer::AttendedCommand command_;
};

File listen_at(const fs::path& path) {
  File listener(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), path);
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.string().copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (path != address.sun_path ||
      ::bind(listener.descriptor(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0 ||
      ::listen(listener.descriptor(), SOMAXCONN) != 0) {
    throw InputError("cannot listen at {}", path.string());
  }
  return listener;
}

// A server's variables are laid over ours, and must be its run's alone.
void keep_only_variable(const char* name) {
  const std::optional<std::string> value = environment_variable(name);
  static std::array<char*, 1> none = {};  // clearenv() would leave no list at all
  environ = none.data();
  if (value) ::setenv(name, value->c_str(), 1);
}

void keep_servers() {
  const RunFolder folder;
  fs::create_directory_symlink(program_folder(), folder.path() / "lib");
  const File listener = listen_at(folder.path() / "keeper");
  layer::Exceptions exceptions = {.ours = {folder.path() / ""}};
  for (const fs::path& cached : cached_by_command()) exceptions.ours.push_back(cached / "");
  keep_only_variable("TMPDIR");
  File(::dup(STDOUT_FILENO), "standard output").write(folder.path().string() + "\n");
  const File nowhere("/dev/null", O_WRONLY);

  constexpr int kMillisecondsBetweenLooks = 200;
  std::list<Family> families;
  std::array<pollfd, 2> waiting = {{{STDIN_FILENO, POLLIN}, {listener.descriptor(), POLLIN}}};
  while (waiting[0].revents == 0) {
    // Runs do without their servers.
    if (!families.empty() && host_memory_is_running_out()) families.clear();
    families.remove_if(std::mem_fn(&Family::has_ended));
    if (::poll(waiting.data(), waiting.size(), kMillisecondsBetweenLooks) <= 0) continue;
    if (waiting[1].revents == 0) continue;
    try {
      File connection(::accept4(listener.descriptor(), nullptr, nullptr, SOCK_CLOEXEC), "a run");
      ProcessOptions process = asked_through(connection);
      process.output = process.errors = nowhere.descriptor();
      families.emplace_back(process, exceptions);
    } catch (const std::runtime_error&) {
      // The run finds its connection closed, and starts afresh.
    }
  }
}

}  // namespace
}  // namespace vramcast

int main() {
  // Ctrl-C is for vramcast, which ends us when it has tidied up.
  ::setpgid(0, 0);
  // Orphans become our children, so that their time counts as that of vramcast's command.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  try {
    vramcast::keep_servers();
  } catch (const std::exception& error) {
    fmt::print(stderr, "vramcast: {}\n", error.what());
    return 1;
  }
  while (::waitpid(-1, nullptr, WNOHANG) > 0) {
  }
  return 0;
}
