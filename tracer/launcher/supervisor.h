#pragma once

#include <functional>
#include <optional>

#include "base/bytes.h"
#include "base/process.h"
#include "tracer/launcher/blocked_signals.h"
#include "tracer/launcher/disk_room.h"
#include "tracer/layer/files/layer.h"

namespace vramcast {

struct Supervised {
  std::optional<int> status;  // of waitpid(2); nothing if the command asked to be ended
  bool was_overdue = false;
  bool interrupted = false;
  std::optional<Bytes> host_memory_taken;  // only if it was stopped for that
  bool disk_ran_low = false;
  bool was_forked = false;
  bool must_start_afresh = false;  // a fork found that it might not do as a fresh process would
};

// Runs a command until it exits or one of its processes sends us SIGUSR1, then kills whatever is
// left of it. An interruption is passed on and waited out, so that the trace can still be
// finished; a second one kills. So does taking more than `host_memory`, or nearly all there is,
// or nearly filling the disk of `files`. Without that layer, what it does to files is real.
Supervised supervise(const ProcessOptions& options, layer::Layer* files,
                     std::optional<Bytes> host_memory, const DiskRoom& disk,
                     const BlockedSignals& signals, const std::function<bool()>& is_overdue);

}  // namespace vramcast
