#include "tracer/launcher/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "tracer/launcher/host_memory.h"
#include "tracer/layer/attended_command.h"

namespace vramcast {
namespace {

std::optional<Bytes> excess(std::optional<Bytes> limit, std::span<const pid_t> command) {
  const bool running_out = host_memory_is_running_out();
  if (!running_out && !limit) return std::nullopt;
  // Stopping a command that holds little would not save a machine that others have filled.
  const Bytes most = running_out ? mebibytes(512) : *limit;
  if (host_memory_of(command, false) <= most) return std::nullopt;
  Bytes taken = host_memory_of(command, true);
  // What a fork shares with its server would be its own in a fresh run.
  for (const pid_t& one : command) taken = std::max(taken, host_memory_of({&one, 1}, false));
  return taken > most ? std::optional(taken) : std::nullopt;
}

}  // namespace

Supervised supervise(const ProcessOptions& options, layer::Layer* files,
                     std::optional<Bytes> host_memory, const DiskRoom& disk,
                     const BlockedSignals& signals, const std::function<bool()>& is_overdue) {
  // Orphans become our children, since a container's first process may never wait for them.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  layer::AttendedCommand command(options, files);
  Supervised result;
  while (!(result.status = command.status())) {
    if ((result.host_memory_taken = excess(host_memory, command.processes()))) break;
    if ((result.disk_ran_low = files != nullptr && disk.is_running_out())) break;
    if ((result.was_overdue = is_overdue && is_overdue())) break;
    const siginfo_t signal = signals.next().value_or(siginfo_t{});
    if (signal.si_signo == 0 || signal.si_signo == SIGCHLD) continue;
    if (signal.si_signo == SIGUSR1 || std::exchange(result.interrupted, true)) break;
    // The terminal has signalled the command too.
    if (signal.si_code != SI_KERNEL) ::kill(command.id(), signal.si_signo);
  }
  command.finish();
  result.was_forked = command.has_had_fork();
  result.must_start_afresh = command.is_abandoned() && result.status && !result.interrupted;
  while (::waitpid(-1, nullptr, WNOHANG) > 0) {
  }
  return result;
}

}  // namespace vramcast
