#pragma once

#include <csignal>
#include <initializer_list>
#include <optional>

namespace vramcast {

// While it lives, the signals of children and of interruptions wait to be asked for.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigemptyset(&blocked_);
    for (const int signal : {SIGCHLD, SIGUSR1, SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
      // One that we were started ignoring, as under nohup, stays ignored.
      struct sigaction action {};
      sigaction(signal, nullptr, &action);
      const bool is_ours = signal == SIGCHLD || signal == SIGUSR1;
      struct sigaction ours {};
      ours.sa_flags = SA_NOCLDSTOP;  // a traced command stops at every change to a file
      if (is_ours) sigaction(signal, &ours, nullptr);
      if (is_ours || action.sa_handler != SIG_IGN) sigaddset(&blocked_, signal);  // NOLINT
    }
    pthread_sigmask(SIG_BLOCK, &blocked_, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() {
    const timespec no_wait{};
    while (sigtimedwait(&blocked_, nullptr, &no_wait) > 0) {
    }
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

  // Nothing if none comes in a twentieth of a second.
  [[nodiscard]] std::optional<siginfo_t> next() const {
    const timespec patience = {.tv_nsec = 50'000'000};
    siginfo_t info{};
    return sigtimedwait(&blocked_, &info, &patience) < 0 ? std::nullopt : std::optional(info);
  }

 private:
  sigset_t blocked_{};
  sigset_t before_{};
};

}  // namespace vramcast
