#include "engine/workers.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <map>
#include <system_error>

#include "base/file.h"
#include "base/parallel.h"
#include "base/process.h"
#include "job/values.h"
#include "tracer/launcher/blocked_signals.h"
#include "tracer/launcher/host_memory.h"
#include "tracer/launcher/run_folder.h"

namespace vramcast {
namespace {

class WorkerPool {
 public:
  WorkerPool(const WorkerTasks& tasks, const WorkerBudget& budget)
      : tasks_(tasks), budget_(budget) {}
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  // Only an interruption or an error leaves any running. They get to tidy up, since a traced
  // program's partial trace must be removed.
  ~WorkerPool() {
    while (!running_.empty()) {
      for (const auto& one : running_) ::kill(one.first, SIGUSR1);
      std::ignore = signals_.next();
      std::erase_if(running_, [](const auto& one) { return reaped(one.first).has_value(); });
    }
  }

  int run() {
    for (size_t next = 0; next < tasks_.reservations.size() || !running_.empty();) {
      while (next < tasks_.reservations.size() && has_room_for(next)) start(next++);
      const int signal = signals_.next().value_or(siginfo_t{}).si_signo;
      if (signal != 0 && signal != SIGCHLD && (signal != SIGUSR1 || tasks_.stops_when_asked))
        return signal;
      tend();
    }
    return 0;
  }

 private:
  struct Worker {
    size_t task;
    bool took_too_much = false;
  };

  [[nodiscard]] std::filesystem::path folder_of(size_t task) const {
    return scratch_.path() / std::to_string(task);
  }

  [[nodiscard]] bool has_room_for(size_t task) const {
    Bytes reserved = tasks_.reservations[task];
    for (const auto& one : running_) reserved += tasks_.reservations[one.second.task];
    return running_.empty() ||
           (running_.size() < budget_.processes && reserved <= budget_.host_memory);
  }

  void start(size_t task) {
    create_directory(folder_of(task));
    const File log(folder_of(task) / kWorkerLog, O_WRONLY | O_CREAT | O_APPEND);
    const File nothing("/dev/null", O_RDONLY);
    const pid_t parent = ::getpid();
    std::fflush(nullptr);
    const pid_t worker = ::fork();
    if (worker < 0) throw std::system_error(errno, std::generic_category(), "cannot start a job");
    if (worker > 0) {
      running_.emplace(worker, Worker{task});
      return;
    }
    // In a group of its own, a program that signals its whole group reaches no other job.
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGUSR1);
    ::dup2(nothing.descriptor(), STDIN_FILENO);
    ::dup2(log.descriptor(), STDOUT_FILENO);
    ::dup2(log.descriptor(), STDERR_FILENO);
    sigset_t none;
    sigemptyset(&none);
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
    // Nothing may unwind, as the destructors above are of the parent's files.
    [&]() noexcept {
      if (::getppid() == parent) tasks_.work(task, folder_of(task));
    }();
    ::_exit(0);
  }

  // Its status, if it has ended. Until it is waited for, no other group can have its number.
  static std::optional<int> reaped(pid_t worker) {
    siginfo_t info = {};
    ::waitid(P_PID, static_cast<id_t>(worker), &info, WEXITED | WNOHANG | WNOWAIT);
    if (info.si_pid != worker) return std::nullopt;
    ::kill(-worker, SIGKILL);
    return wait_for_process(worker);
  }

  // The launcher watches a traced program's memory. This watches that of the analysis.
  void tend() {
    for (const auto& [process, worker] : std::map(running_)) {
      if (const std::optional<int> status = reaped(process)) {
        running_.erase(process);
        tasks_.finish(worker.task, folder_of(worker.task), {*status, worker.took_too_much});
        remove_all(folder_of(worker.task));
      } else if (host_memory_of({&process, 1}, false) > tasks_.reservations[worker.task]) {
        running_.at(process).took_too_much = true;
        ::kill(process, SIGUSR1);
      }
    }
  }

  const WorkerTasks& tasks_;
  WorkerBudget budget_;
  BlockedSignals signals_;
  RunFolder scratch_;
  std::map<pid_t, Worker> running_;
};

}  // namespace

WorkerBudget usual_budget() { return {usable_cores(), host_memory_left().times(0.9)}; }

WorkerBudget read_budget(const std::optional<std::string>& processes,
                         const std::optional<std::string>& host_memory) {
  constexpr std::int64_t kMostProcesses = 1024;
  WorkerBudget budget = usual_budget();
  if (processes) {
    budget.processes = static_cast<size_t>(parse_count(*processes, "--processes", kMostProcesses));
  }
  if (host_memory) budget.host_memory = parse_capacity(*host_memory, "--host-memory");
  return budget;
}

int run_workers(const WorkerTasks& tasks, const WorkerBudget& budget) {
  return WorkerPool(tasks, budget).run();
}

}  // namespace vramcast
