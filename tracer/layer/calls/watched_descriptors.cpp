// Descriptors at and above CallState::first_watched, and the listing of folders through them.

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstring>

#include "tracer/layer/calls/call.h"

namespace vramcast::layer {
namespace {

long duplicate_watched(const Call& call, Word descriptor, bool closes_on_exec) {
  const Word command = closes_on_exec ? F_DUPFD_CLOEXEC : F_DUPFD;
  return call.tracee.call(SYS_fcntl,
                          {descriptor, command, static_cast<Word>(call.state.first_watched)});
}

// A program with very many open files has ordinary ones at these numbers too.
bool needs_watching(const Call& call, int descriptor) {
  const std::string link = call.tracee.link_to(descriptor);
  struct stat status {};
  return call.layer().loan_of(link_text(link)) != nullptr ||
         (::stat(link.c_str(), &status) == 0 && S_ISDIR(status.st_mode));
}

std::string record_of(const Listed& entry) {
  constexpr size_t kHeader = offsetof(dirent64, d_name);
  dirent64 record = {.d_ino = entry.inode, .d_off = 1, .d_type = entry.type};
  record.d_reclen = (kHeader + entry.name.size()) / sizeof(Word) * sizeof(Word) + sizeof(Word);
  entry.name.copy(record.d_name, sizeof(record.d_name) - 1);
  return {reinterpret_cast<const char*>(&record), record.d_reclen};
}

}  // namespace

long open_watched(const Call& call, int flags) {
  const long opened = call.tracee.call();
  if (opened < 0 || opened >= call.state.first_watched) return opened;
  const long watched = duplicate_watched(call, opened, (flags & O_CLOEXEC) != 0);
  call.tracee.call(SYS_close, {static_cast<Word>(opened)});
  return watched < 0 ? -EMFILE : watched;
}

void on_duplicate(const Call& call) {
  Tracee& tracee = call.tracee;
  if (!needs_watching(call, tracee.integer(0))) return;
  if (tracee.number() == SYS_dup)
    return tracee.answer(duplicate_watched(call, tracee.argument(0), false));
  // A write at the number that the program has chosen would not be seen.
  if (tracee.integer(1) < call.state.first_watched && is_lent(call, tracee.integer(0))) {
    redeem(call, tracee.integer(0));
  }
}

void on_control(const Call& call) {
  Tracee& tracee = call.tracee;
  const int descriptor = tracee.integer(0);
  switch (tracee.integer(1)) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
      if (needs_watching(call, descriptor)) {
        tracee.set_argument(2, std::max(tracee.integer(2), call.state.first_watched));
      }
      return;
    case F_GETFL:
      if (is_lent(call, descriptor)) tracee.answer((tracee.call() & ~as_lent(0)) | O_RDWR);
      return;
    case F_SETLK:
    case F_SETLKW:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
      return on_lock(call);
    default:
      return;
  }
}

// From the names that the folder had at the first call, so that removing them meanwhile skips none.
void on_list(const Call& call) {
  Tracee& tracee = call.tracee;
  const std::pair key(process_of(tracee.id()), tracee.integer(0));
  auto listing = call.state.listings.find(key);
  if (listing == call.state.listings.end()) {
    const Place folder = call.locate();
    const Tree& tree = call.layer().tree();
    const bool has_begun = tracee.open_file(key.second).position != 0;
    if (!folder.is_folder() || has_begun || !tree.lists_differently(folder)) return;
    const std::vector<Listed> names = tree.list(folder);
    listing = call.state.listings.try_emplace(key, names.begin(), names.end()).first;
    for (const char* name : {"..", "."}) listing->second.push_front({name, DT_DIR, 1});
  }
  std::string records;
  for (std::deque<Listed>& left = listing->second; !left.empty(); left.pop_front()) {
    const std::string record = record_of(left.front());
    if (records.size() + record.size() > static_cast<unsigned>(tracee.argument(2))) break;
    records += record;
  }
  if (records.empty() && !listing->second.empty()) throw CallFailure{EINVAL};
  tracee.write(tracee.argument(1), records);
  tracee.answer(std::ssize(records));
}

// A limit on open files that left no room for watched ones only seems to be set.
void on_set_limit(const Call& call) {
  Tracee& tracee = call.tracee;
  const int resource = tracee.number() == SYS_prlimit64 ? 1 : 0;
  const Word wanted = tracee.argument(resource + 1);
  if (tracee.integer(resource) != RLIMIT_NOFILE || wanted == 0) return;
  const auto needed = static_cast<rlim_t>(call.state.first_watched) * 4 / 3;
  if (tracee.value_at<rlimit>(wanted).rlim_cur >= needed) return;
  resource == 0 ? call.finish(0) : tracee.set_argument(resource + 1, 0);
}

void on_seek_or_close(const Call& call) {
  if (call.state.listings.empty()) return;
  call.state.listings.erase({process_of(call.tracee.id()), call.tracee.integer(0)});
}

}  // namespace vramcast::layer
