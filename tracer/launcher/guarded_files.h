#pragma once

#include <sys/types.h>

#include "tracer/guard/ledger.h"

namespace vramcast {

// The command's checkpoints, by what became of them.
struct CheckpointReport {
  std::vector<std::filesystem::path> kept;       // there before, and as they were
  std::vector<std::filesystem::path> discarded;  // new, and removed
};

// The launcher's end of tracer/guard. If the launcher is killed, a process of its own is left to
// remove the new checkpoints.
class GuardedFiles {
 public:
  explicit GuardedFiles(const std::filesystem::path& folder);
  GuardedFiles(const GuardedFiles&) = delete;
  GuardedFiles& operator=(const GuardedFiles&) = delete;
  ~GuardedFiles();

  // Call once the command is gone.
  [[nodiscard]] CheckpointReport finish() const;

 private:
  guard::Ledger ledger_;
  pid_t survivor_ = -1;
  int lifeline_ = -1;
};

}  // namespace vramcast
