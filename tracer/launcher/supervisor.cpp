#include "tracer/launcher/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>
#include <utility>

#include "tracer/launcher/blocked_signals.h"
#include "tracer/launcher/host_memory.h"

namespace vramcast {
namespace {

std::multimap<pid_t, pid_t> children_by_parent() {
  std::multimap<pid_t, pid_t> children;
  std::error_code error;
  for (const auto& process : std::filesystem::directory_iterator("/proc", error)) {
    std::string line;
    std::getline(std::ifstream(process.path() / "stat"), line, '\0');
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    pid_t id = 0;
    pid_t parent = 0;
    char state = 0;
    std::istringstream(line) >> id;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent;
    if (id > 0 && process.path().filename() == std::to_string(id)) children.emplace(parent, id);
  }
  return children;
}

// Parents come before their children, so that none gets to react to a child's death.
std::vector<pid_t> descendants(const std::vector<pid_t>& spared) {
  const auto children = children_by_parent();
  std::vector<pid_t> found = {::getpid()};
  for (size_t i = 0; i < found.size(); ++i) {
    const auto [first, last] = children.equal_range(found[i]);
    for (auto child = first; child != last; ++child) {
      if (std::ranges::find(spared, child->second) == spared.end()) found.push_back(child->second);
    }
  }
  found.erase(found.begin());
  return found;
}

// Orphans become our children, so that in time all of them can be waited for.
void kill_descendants(const std::vector<pid_t>& spared) {
  for (auto left = descendants(spared); !left.empty(); left = descendants(spared)) {
    const auto killed = [](pid_t process) { return ::kill(process, SIGKILL) == 0; };
    if (std::ranges::count_if(left, killed) == 0) return;
    for (const pid_t process : left) {
      if (killed(process)) wait_for_process(process);
    }
  }
}

std::optional<Bytes> excess(std::optional<Bytes> limit, const std::vector<pid_t>& spared) {
  const bool running_out = host_memory_is_running_out();
  if (!running_out && !limit) return std::nullopt;
  // Stopping a command that holds little would not save a machine that others have filled.
  const Bytes most = running_out ? mebibytes(512) : *limit;
  const std::vector<pid_t> command = descendants(spared);
  if (host_memory_of(command, false) <= most) return std::nullopt;
  const Bytes taken = host_memory_of(command, true);
  return taken > most ? std::optional(taken) : std::nullopt;
}

}  // namespace

Supervised supervise(const ProcessOptions& options, std::optional<Bytes> host_memory) {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const std::vector<pid_t> earlier = descendants({});
  const BlockedSignals signals;
  const pid_t command = start_process(options);
  Supervised result;
  while (true) {
    if ((result.host_memory_taken = excess(host_memory, earlier))) break;
    const siginfo_t signal = signals.next().value_or(siginfo_t{});
    if (signal.si_signo == 0) continue;
    if (signal.si_signo == SIGUSR1) break;
    if (signal.si_signo == SIGCHLD) {
      int status = 0;
      if (::waitpid(command, &status, WNOHANG) != command) continue;
      result.status = status;
      break;
    }
    if (std::exchange(result.interrupted, true)) break;
    // The terminal has signalled the command too.
    if (signal.si_code != SI_KERNEL) ::kill(command, signal.si_signo);
  }
  kill_descendants(earlier);
  return result;
}

}  // namespace vramcast
