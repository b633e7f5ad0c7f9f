#pragma once

// A command that runs under ptrace(2), so that none of its processes can outlive ours, and so that
// what it does to files can be done to a Layer instead.
//
// Mounts and FUSE need rights that a container does not give, and a preloaded library misses the
// programs that make their own system calls. A seccomp filter needs no rights, misses nothing and
// is inherited. It stops a thread at each call that concerns a file, and a thread of ours then lets
// the call go ahead, points it at another file, or answers it. A stop costs some microseconds, so
// calls that only read are made past the filter by the preloaded shortcut, where the layer has
// changed nothing. This protects against a program's ordinary work. It is no sandbox for a hostile
// one.
//
// A process can pass from one AttendedCommand to another, which is how a run gets a fork of a
// server (tracer/python/vramcast/forking). It asks to be released, and a process of the other
// command asks to stand in for it. In between it keeps its filter and has nobody to answer that, so
// every call that could change a file fails.

#include <future>
#include <optional>

#include "base/process.h"
#include "tracer/layer/files/layer.h"

namespace vramcast::layer {

class AttendedCommand {
 public:
  // With no layer, its changes are real. The caller leaves the layer alone until finish(), and gets
  // SIGCHLD when the command has ended. Throws InputError.
  AttendedCommand(const ProcessOptions& options, Layer* layer);
  AttendedCommand(const AttendedCommand&) = delete;
  AttendedCommand& operator=(const AttendedCommand&) = delete;
  ~AttendedCommand();

  [[nodiscard]] pid_t id() const { return id_; }
  // That of waitpid(2), once its first process has ended.
  [[nodiscard]] std::optional<int> status() const;
  [[nodiscard]] std::vector<pid_t> processes() const;
  [[nodiscard]] bool has_had_fork() const;
  // Whether a fork has ended it, on finding that it might not do what a fresh process would.
  [[nodiscard]] bool is_abandoned() const;

  // Kills what is left of it, and waits for that. Throws InputError if it never started.
  void finish();

 private:
  class Attendant;

  std::unique_ptr<Attendant> attendant_;
  std::future<void> attending_;
  pid_t id_ = 0;
};

}  // namespace vramcast::layer
