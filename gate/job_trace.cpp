#include "gate/job_trace.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <set>

#include "base/text.h"
#include "engine/further/further_runs.h"
#include "engine/runner.h"
#include "importers/open_recording.h"
#include "proto/trace_summary.h"
#include "proto/trace_writer.h"

namespace vramcast::gate {
namespace {

namespace fs = std::filesystem;

// When time is up it sends SIGUSR1, at which the launcher kills the command and tidies up after it.
// The signal is held back meanwhile, so that it cannot end us before or after the launcher listens.
class Alarm {
 public:
  explicit Alarm(std::int64_t seconds) {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGUSR1);
    ::pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
    sigevent event = {};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGUSR1;
    if (::timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot set the job's timeout");
    }
    const itimerspec once = {.it_value = {.tv_sec = seconds}};
    ::timer_settime(timer_, 0, &once, nullptr);
  }
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;
  ~Alarm() {
    ::timer_delete(timer_);
    const timespec no_wait = {};
    while (::sigtimedwait(&signals_, nullptr, &no_wait) > 0) {
    }
    ::pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
  }

  [[nodiscard]] bool has_rung() const {
    itimerspec left = {};
    ::timer_gettime(timer_, &left);
    return left.it_value.tv_sec == 0 && left.it_value.tv_nsec == 0;
  }

 private:
  sigset_t signals_ = {};
  timer_t timer_ = {};
};

pb::Trace run_program(const Source& source, const fs::path& output,
                      const std::optional<fs::path>& servers) {
  Job job = source.run;
  if (!fs::is_directory(job.recipe.folder)) {
    throw InputError("its folder, {}, is not there", job.recipe.folder);
  }
  job.recipe.folder = fs::canonical(job.recipe.folder);
  TraceRequest request = request_for(job, /*enforced=*/false);
  request.output = output;
  request.program_output = STDOUT_FILENO;  // the worker's log
  request.has_own_log = true;
  request.servers = servers;
  request.host_memory = source.host_memory;
  request.settings = source.environment;
  // The order of a set of names can decide the order of allocations.
  request.settings.try_emplace("PYTHONHASHSEED", "0");

  const Alarm alarm(source.timeout);
  LoadedTrace trace = run_first(request).trace;
  const pb::Outcome& outcome = trace->outcome();
  if (ran_to_its_end(outcome)) {
    pb::Trace measured = *trace;
    const FurtherWishes wishes = {source.asks_other_sizes, source.asks_other_cards};
    if (add_further_runs(request, wishes, {1, source.host_memory}, measured) && !alarm.has_rung()) {
      return measured;
    }
  }
  if (alarm.has_rung()) {
    throw JobFault(fmt::format("timeout: the program was stopped after {}; 'timeout' allows more",
                               counted(source.timeout, "second")));
  }
  if (outcome.ending() == pb::Outcome::HOST_MEMORY) {
    throw JobFault(host_memory_fault(source.host_memory));
  }
  throw JobFault(fmt::format("program-failed: it {} after {}", how_it_broke_off(outcome),
                             counted(summarize(*trace).steps, "step")));
}

LoadedTrace open_trace_file(const fs::path& path) {
  // A pipe could keep us waiting for ever.
  if (!fs::is_regular_file(path)) throw InputError("its trace, {}, is not a file", path.string());
  return open_recording(path);
}

// From the first root that holds it. Any other file is known by its own folder and name.
std::string portable_name(const fs::path& file, std::span<const fs::path> roots) {
  const fs::path normal = file.lexically_normal();
  for (const fs::path& root : roots) {
    const fs::path relative = normal.lexically_relative(root);
    if (!relative.empty() && *relative.begin() != "..") return relative;
  }
  return "..." / normal.parent_path().filename() / normal.filename();
}

}  // namespace

void make_job_trace(const Source& source, const fs::path& suite_folder, const fs::path& output,
                    const std::optional<fs::path>& servers) {
  pb::Trace trace = source.trace ? *open_trace_file(*source.trace)
                                 : run_program(source, output.string() + ".recorded", servers);
  // A file was recorded somewhere else, so where the suite lies now must not count.
  std::vector<fs::path> roots = {trace.provenance().recipe().folder()};
  if (!source.trace) roots.insert(roots.begin(), suite_folder);
  std::set<std::uint32_t> files;
  for (const pb::Frame& frame : trace.frames()) files.insert(frame.file());
  files.erase(0);
  for (const std::uint32_t file : files) {
    std::string& name = *trace.mutable_strings(static_cast<int>(file) - 1);
    if (name.starts_with('/')) name = portable_name(name, roots);
  }
  write_trace(output, trace);
}

std::string host_memory_fault(Bytes limit) {
  return fmt::format(
      "host-memory: it took more than {} of RAM, or all that the machine had left; "
      "'host-memory' allows more",
      to_string(limit));
}

std::string kept_name(std::string_view name, std::string_view extension) {
  std::string safe;
  for (const char c : name) {
    // Besides the slash, these are what Windows and CI's artifacts refuse.
    const bool is_refused = std::string_view(R"(/\:*?"<>|%)").find(c) != std::string_view::npos;
    safe += is_refused ? fmt::format("%{:02X}", c) : std::string(1, c);
  }
  // File systems take 255 bytes, and a partial file's name is longer than its own.
  constexpr size_t kLongestKept = 200;
  if (safe.size() > kLongestKept) safe = fmt::format("{:016x}", std::hash<std::string>()(safe));
  return safe.append(extension);
}

}  // namespace vramcast::gate
