#include "tracer/launcher/guarded_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/process.h"

namespace vramcast {
namespace {

[[noreturn]] void outlive_launcher(int lifeline, const guard::Ledger& ledger) {
  ::setsid();
  // Whoever reads the launcher's output must not wait for us.
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (descriptor != lifeline) ::close(descriptor);
  }
  char never = 0;
  while (::read(lifeline, &never, 1) != 0) {
  }
  // The command may outlive it a little, so it is watched for as long as it goes on saving.
  constexpr unsigned kQuietSeconds = 30;
  for (unsigned quiet = 0; quiet < kQuietSeconds && std::filesystem::exists(ledger.folder());
       ++quiet) {
    if (!guard::discard_new_checkpoints(ledger).empty()) quiet = 0;
    ::sleep(1);
  }
  ::_exit(0);
}

}  // namespace

GuardedFiles::GuardedFiles(const std::filesystem::path& folder) : ledger_(folder) {
  ledger_.create();
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return;
  survivor_ = ::fork();
  if (survivor_ == 0) {
    ::close(ends[1]);
    outlive_launcher(ends[0], ledger_);
  }
  ::close(ends[0]);
  lifeline_ = ends[1];
}

GuardedFiles::~GuardedFiles() {
  if (survivor_ > 0 && ::kill(survivor_, SIGKILL) == 0) wait_for_process(survivor_);
  ::close(lifeline_);
}

CheckpointReport GuardedFiles::finish() const {
  return {ledger_.all(guard::Mark::kKept), guard::discard_new_checkpoints(ledger_)};
}

}  // namespace vramcast
