#pragma once

// Tasks in processes of their own, so that one which dies takes no other with it.

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/bytes.h"

namespace vramcast {

struct WorkerBudget {
  size_t processes = 1;
  Bytes host_memory;  // for the reservations together; a task that is alone always runs
};

// Every core, and nine tenths of the memory that is free.
WorkerBudget usual_budget();

// The same, but for what --processes and --host-memory say. Throws InputError.
WorkerBudget read_budget(const std::optional<std::string>& processes,
                         const std::optional<std::string>& host_memory);

struct WorkerEnd {
  int status = 0;  // of waitpid(2)
  bool took_too_much = false;
};

// Each is given a task's number, and a folder that is the task's own until `finish` returns.
struct WorkerTasks {
  std::span<const Bytes> reservations;
  // In the new process, whose output goes to kWorkerLog there. SIGUSR1 asks it to stop.
  std::function<void(size_t, const std::filesystem::path&)> work;
  // In ours.
  std::function<void(size_t, const std::filesystem::path&, const WorkerEnd&)> finish;
  bool stops_when_asked = false;  // they are a part of a run, which SIGUSR1 ends
};

inline constexpr const char* kWorkerLog = "log";

// Starts the tasks in order, as there is room. It forks, so no other thread may be running. If we
// are interrupted, it stops the workers and returns the signal; otherwise 0.
int run_workers(const WorkerTasks& tasks, const WorkerBudget& budget);

}  // namespace vramcast
