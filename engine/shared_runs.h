#pragma once

// The runs that one command makes of traced programs. They share three things, and no other command
// gets any of them, since by then the program or its data may have changed:
//
// - Their imports, through ForkServers.
// - Their results. A request that has been run is answered from that run.
// - The machine. Runs that are known in advance are made on all cores, each within an equal share
//   of the host's memory.
//
// Running ahead changes nothing but the time. A run may fail only because of its neighbours, for
// want of memory or of a port, so one that fails there is forgotten. It is made again, alone and
// with all of the memory, when it is asked for.

#include <functional>
#include <span>
#include <stdexcept>
#include <vector>

#include "base/deadline.h"
#include "engine/workers.h"
#include "tracer/launcher/fork_servers.h"
#include "tracer/launcher/launcher.h"
#include "tracer/launcher/run_folder.h"

namespace vramcast {

// Tells the user something, at once.
using Say = std::function<void(std::string_view)>;

// The program failed for some reason other than memory. Exit code 3.
struct RerunFailed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct RerunInterrupted : RerunFailed {
  RerunInterrupted() : RerunFailed("the runs were interrupted") {}
};

// Whether the program got as far as the request let it.
bool is_conclusive(const TraceRequest& request, const pb::Outcome& outcome);

// Each run is shown before it starts, since a trace may come from anyone. It forks, so no other
// thread may be running. It sets a request's `output`, `program_output`, `servers` and
// `host_memory` itself.
class SharedRuns {
 public:
  struct Run {
    LoadedTrace trace;
    std::filesystem::path log;  // of what the program printed
  };

  // A lone run gains nothing from a server.
  SharedRuns(Say say, bool are_several);
  // With servers that the caller keeps, if any.
  SharedRuns(Say say, std::optional<std::filesystem::path> servers)
      : say_(std::move(say)), servers_folder_(std::move(servers)) {}

  // Throws as run_ranks() does, and RerunInterrupted.
  Run run(const TraceRequest& request);

  // Whether it has been asked for, and left a trace, or none.
  [[nodiscard]] bool has_ended(const TraceRequest& request) const;
  [[nodiscard]] bool has_failed(const TraceRequest& request) const;

  // False if we were interrupted.
  [[nodiscard]] bool run_ahead(std::span<const TraceRequest> requests);

  // In place of the usual one. It also holds for a run that is made alone.
  void keep_within(const WorkerBudget& budget) { budget_ = budget; }

  // A run that is still going by then is stopped, and has failed.
  void stop_at(Deadline deadline) { deadline_ = deadline; }

  // Those that have been asked for.
  [[nodiscard]] std::int64_t count() const { return std::ssize(requests_); }

  // For trials of which many may fail. A program's own error is then taken at its word, and is not
  // shown.
  void expect_failures() { expects_failures_ = true; }
  [[nodiscard]] bool expects_failures() const { return expects_failures_; }

  void say(std::string_view text) const { say_(text); }

 private:
  // The number of a request, which is shown if it is new.
  size_t number_of(const TraceRequest& request);
  [[nodiscard]] std::optional<size_t> known_number_of(const TraceRequest& request) const;
  [[nodiscard]] std::filesystem::path file_of(size_t number, std::string_view kind) const;
  [[nodiscard]] Run start(size_t number, std::optional<Bytes> host_memory) const;

  Say say_;
  bool expects_failures_ = false;
  std::optional<WorkerBudget> budget_;
  Deadline deadline_ = Deadline::max();
  RunFolder folder_;
  std::optional<ForkServers> servers_;
  std::optional<std::filesystem::path> servers_folder_;
  std::vector<TraceRequest> requests_;
};

}  // namespace vramcast
