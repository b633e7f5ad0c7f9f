#include "tracer/layer/attended_command.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <mutex>

#include "base/file.h"
#include "base/input_error.h"
#include "base/secrets.h"
#include "tracer/layer/calls/call_table.h"

namespace vramcast::layer {
namespace {

constexpr long kOptions = PTRACE_O_EXITKILL | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACESECCOMP |
                          PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
                          PTRACE_O_TRACEEXEC;

// The first argument of kForkingCall. vramcast/forking/native.py is the other end.
enum class Request { kRelease, kStandIn, kStatusOfFork, kAbandon, kCountChanges };

// select(2) takes descriptors below 1,024, which is also the usual limit.
int first_watched() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, FD_SETSIZE) * 3 / 4);
}

bool install(std::vector<sock_filter>& filter) {
  const sock_fprog program = {static_cast<std::uint16_t>(filter.size()), filter.data()};
  // Without the flag, older kernels slow a filtered process down to guard it against Spectre.
  return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         (::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                    &program) == 0 ||
          ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

// In the child. It starts once it is held, and says on `line` why it could not.
[[noreturn]] void become_command(const ProcessOptions& options, std::vector<sock_filter> filter,
                                 int line) {
  char held = 0;
  if (::read(line, &held, 1) != 1) ::_exit(1);
  std::string failure = "this system allows no seccomp filter, which keeps your files safe";
  if (filter.empty() || install(filter)) {
    failure = fmt::format("cannot run '{}'", Secrets(options.arguments).shown_command().at(0));
    replace_process(options);
  }
  failure += fmt::format(": {}", std::strerror(errno));
  ::send(line, failure.data(), failure.size(), MSG_NOSIGNAL);
  ::_exit(1);
}

}  // namespace

// The thread that holds the command.
class AttendedCommand::Attendant {
 public:
  explicit Attendant(Layer* layer) {
    if (layer == nullptr) return;
    state_.emplace(CallState{*layer, first_watched()});
    // Before the writer goes on, so that no other process sees the real file after its write.
    layer->on_copy([this] {
      for (const pid_t process : processes()) {
        if (::ptrace(PTRACE_INTERRUPT, process, 0, 0) == 0) owe_swap_.insert(process);
      }
    });
  }

  pid_t start(const ProcessOptions& options) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_to_start();
    line_.emplace(ends[0], "the command");
    const File theirs(ends[1], "the command");
    auto filter = state_ ? call_filter(state_->first_watched) : std::vector<sock_filter>();
    if ((command_ = ::fork()) < 0) fail_to_start();
    if (command_ == 0) {
      line_.reset();
      become_command(options, std::move(filter), theirs.descriptor());
    }
    if (::ptrace(PTRACE_SEIZE, command_, 0, kOptions) != 0) {
      const int error = errno;
      line_.reset();
      wait_for_process(command_);
      throw InputError(
          "cannot hold the command with ptrace, which keeps your files safe: {}. Do not run this "
          "under a debugger, strace or another `trace run`; kernel.yama.ptrace_scope must be 0 or "
          "1",
          std::strerror(error));
    }
    note(command_);
    line_->write("!");
    return command_;
  }

  void attend() {
    while (const std::optional<Stop> stop = stops_.next()) {
      try {
        WIFSTOPPED(stop->status) ? on_stop(*stop) : on_end(*stop);
      } catch (const TraceeGone&) {  // its end will be reported
      }
    }
    if (const std::string failure = line_->read(PIPE_BUF); !failure.empty())
      throw InputError("{}", failure);
  }

  [[nodiscard]] std::optional<int> status() const {
    const std::lock_guard lock(mutex_);
    return status_;
  }

  [[nodiscard]] std::vector<pid_t> processes() const {
    const std::lock_guard lock(mutex_);
    return processes_;
  }

  [[nodiscard]] bool has_had_fork() const { return has_had_fork_; }
  [[nodiscard]] bool is_abandoned() const { return is_abandoned_; }

  // Parents go before their children, so that none gets to react to a child's death.
  void kill_all() {
    const std::lock_guard lock(mutex_);
    is_ending_ = true;
    for (const pid_t process : processes_) ::kill(process, SIGKILL);
  }

 private:
  [[noreturn]] static void fail_to_start() {
    throw InputError("cannot start the command: {}", std::strerror(errno));
  }

  void note(pid_t thread) {
    // This finds a thread only in a process of the same number.
    const bool is_process = ::syscall(SYS_tgkill, thread, thread, 0) == 0;
    const std::lock_guard lock(mutex_);
    if (is_process && std::ranges::count(processes_, thread) == 0) processes_.push_back(thread);
    if (is_ending_) ::kill(thread, SIGKILL);
  }

  void on_end(const Stop& stop) {
    changed_arguments_.erase(stop.thread);
    owe_swap_.erase(stop.thread);
    forget_listings(stop.thread);
    end_pair(stop);
    const std::lock_guard lock(mutex_);
    std::erase(processes_, stop.thread);
    if (stop.thread != command_ || status_) return;
    status_ = stop.status;
    ::kill(::getpid(), SIGCHLD);
  }

  // A fork dies with its stand-in, and a stand-in is told when its fork has ended.
  void end_pair(const Stop& stop) {
    if (const auto own = forks_.extract(stop.thread); own && !own.mapped().status) {
      ::kill(own.mapped().id, SIGKILL);
    }
    for (auto& [stand_in, fork] : forks_) {
      if (fork.id != stop.thread || fork.status) continue;
      fork.status = stop.status;
      ::kill(stand_in, SIGCHLD);
    }
  }

  void forget_listings(pid_t process) {
    if (!state_) return;
    std::erase_if(state_->listings, [&](const auto& one) { return one.first.first == process; });
  }

  void on_stop(const Stop& stop) {
    const int event = stop.status >> 16;
    const int signal = WSTOPSIG(stop.status);
    // Any stop uses an interruption up.
    if (event != PTRACE_EVENT_STOP && owe_swap_.contains(stop.thread))
      ::ptrace(PTRACE_INTERRUPT, stop.thread, 0, 0);
    if (event == PTRACE_EVENT_SECCOMP && state_) return on_call(stop.thread);
    if (event == PTRACE_EVENT_STOP) return on_pause(stop.thread, signal);
    if (signal == (SIGTRAP | 0x80)) {
      return Tracee::restore_and_resume(stop.thread,
                                        changed_arguments_.extract(stop.thread).mapped());
    }
    if (event == PTRACE_EVENT_EXEC) {
      changed_arguments_.erase(stop.thread);
      forget_listings(stop.thread);
    }
    if (event == 0 && signal == SIGSEGV && mends_fault(stop.thread)) return;
    ::ptrace(PTRACE_CONT, stop.thread, 0, event == 0 ? signal : 0);
  }

  void on_call(pid_t thread) {
    Tracee tracee(thread, stops_, true);
    if (tracee.number() == kForkingCall) return on_request(tracee, state_->layer);
    handle_call(tracee, *state_);
    resume(tracee);
  }

  void on_request(Tracee& tracee, Layer& layer) {
    switch (static_cast<Request>(tracee.integer(0))) {
      case Request::kRelease: {
        tracee.release();
        const std::lock_guard lock(mutex_);
        std::erase(processes_, tracee.id());
        return;
      }
      case Request::kStandIn:
        tracee.answer(adopt(tracee.integer(1), tracee.id()));
        break;
      case Request::kStatusOfFork: {
        const auto own = forks_.find(tracee.id());
        tracee.answer(own == forks_.end() ? -ECHILD : own->second.status.value_or(-EAGAIN));
        break;
      }
      case Request::kAbandon:
        is_abandoned_ = true;
        return kill_all();
      case Request::kCountChanges:
        tracee.answer(std::ssize(layer.tree().entries()));
        break;
    }
    resume(tracee);
  }

  // Returns 0 or the negative errno.
  int adopt(pid_t fork, pid_t stand_in) {
    if (::ptrace(PTRACE_SEIZE, fork, 0, kOptions) != 0) return -errno;
    forks_[stand_in] = {fork};
    has_had_fork_ = true;
    note(fork);
    return 0;
  }

  // A new thread's first stop, one that we asked for, or that of a job which Ctrl-Z has stopped.
  void on_pause(pid_t thread, int signal) {
    note(thread);
    if (signal != SIGTRAP) {
      ::ptrace(PTRACE_LISTEN, thread, 0, 0);
      return;
    }
    Tracee tracee(thread, stops_, false);
    try {
      if (owe_swap_.erase(thread) != 0) swap_in_copies(tracee, state_->layer);
    } catch (const CallFailure&) {  // it goes on reading the real file
    }
    resume(tracee);
  }

  bool mends_fault(pid_t thread) {
    siginfo_t fault{};
    if (!state_ || !state_->layer.has_loans() ||
        ::ptrace(PTRACE_GETSIGINFO, thread, 0, &fault) != 0 || fault.si_code != SEGV_ACCERR) {
      return false;
    }
    Tracee tracee(thread, stops_, false);
    try {
      if (!mend_fault(tracee, state_->layer, reinterpret_cast<Word>(fault.si_addr))) return false;
    } catch (const CallFailure&) {
      ::kill(thread, SIGKILL);
    }
    resume(tracee);
    return true;
  }

  void resume(Tracee& tracee) {
    if (const auto before = tracee.resume()) changed_arguments_[tracee.id()] = *before;
  }

  struct Fork {
    pid_t id = 0;
    std::optional<int> status;
  };

  std::optional<CallState> state_;
  std::optional<File> line_;
  pid_t command_ = 0;
  Stops stops_;
  std::map<pid_t, Arguments> changed_arguments_;  // as they were, of calls that are under way
  std::set<pid_t> owe_swap_;     // processes that may hold a lent file which has been copied
  std::map<pid_t, Fork> forks_;  // by their stand-ins
  std::atomic<bool> has_had_fork_ = false;
  std::atomic<bool> is_abandoned_ = false;

  mutable std::mutex mutex_;  // for the rest
  std::vector<pid_t> processes_;
  std::optional<int> status_;
  bool is_ending_ = false;
};

AttendedCommand::AttendedCommand(const ProcessOptions& options, Layer* layer)
    : attendant_(std::make_unique<Attendant>(layer)) {
  std::promise<pid_t> started;
  std::future<pid_t> id = started.get_future();
  attending_ = std::async(std::launch::async, [&, promise = std::move(started)]() mutable {
    try {
      promise.set_value(attendant_->start(options));
    } catch (...) {
      return promise.set_exception(std::current_exception());
    }
    attendant_->attend();
  });
  id_ = id.get();
}

AttendedCommand::~AttendedCommand() { attendant_->kill_all(); }

std::optional<int> AttendedCommand::status() const {
  // If the thread has failed, its end has killed the command.
  const bool is_over = attending_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  return is_over ? attendant_->status().value_or(SIGKILL) : attendant_->status();
}

std::vector<pid_t> AttendedCommand::processes() const { return attendant_->processes(); }

bool AttendedCommand::has_had_fork() const { return attendant_->has_had_fork(); }

bool AttendedCommand::is_abandoned() const { return attendant_->is_abandoned(); }

void AttendedCommand::finish() {
  attendant_->kill_all();
  attending_.get();
}

}  // namespace vramcast::layer
