#include "tracer/guard/guarded_call.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

namespace vramcast::guard {
namespace {

namespace fs = std::filesystem;

__attribute__((tls_model("initial-exec"))) thread_local bool inside_call = false;

// The program may change its environment later.
std::array<char, PATH_MAX> ledger_folder;

Flags* map_flags() {
  const char* folder = std::getenv(kLedgerVariable);
  if (folder == nullptr) return nullptr;
  std::snprintf(ledger_folder.data(), ledger_folder.size(), "%s", folder);
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%s/%s", folder, kFlagsFile);
  const auto descriptor =
      static_cast<int>(::syscall(SYS_openat, AT_FDCWD, path.data(), O_RDWR | O_CLOEXEC));
  if (descriptor < 0) return nullptr;
  void* mapped = ::mmap(nullptr, sizeof(Flags), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  ::close(descriptor);
  return mapped == MAP_FAILED ? nullptr : static_cast<Flags*>(mapped);  // NOLINT(*-no-int-to-ptr)
}

class KeptErrno {
 public:
  KeptErrno() = default;
  KeptErrno(const KeptErrno&) = delete;
  KeptErrno& operator=(const KeptErrno&) = delete;
  ~KeptErrno() { errno = before_; }

 private:
  int before_ = errno;
};

}  // namespace

Flags* GuardedCall::flags() {
  const KeptErrno kept;
  static Flags* const mapped = map_flags();
  return mapped;
}

Overlay& GuardedCall::overlay() {
  static auto& instance = *new Overlay(Ledger(ledger_folder.data()), *flags());
  return instance;
}

GuardedCall::GuardedCall(Kind kind)
    : active_(!inside_call && flags() != nullptr &&
              (kind == Kind::kChanges || flags()->anything_diverted)) {
  if (active_) inside_call = true;
}

GuardedCall::~GuardedCall() {
  if (active_) inside_call = false;
}

std::optional<fs::path> GuardedCall::locate_any(int folder, const char* path) const {
  if (!active_ || path == nullptr || *path == '\0') return std::nullopt;
  const KeptErrno kept;
  Path given = Path(folder == AT_FDCWD ? "." : "/proc/self/fd/" + std::to_string(folder)) / path;
  if (!given.has_filename()) given = given.parent_path();
  if (given.filename() == "." || given.filename() == "..") return std::nullopt;
  std::error_code error;
  const Path parent = fs::canonical(given.parent_path(), error);
  return error ? std::nullopt : std::optional(parent / given.filename());
}

std::optional<fs::path> GuardedCall::locate(int folder, const char* path,
                                            bool follows_links) const {
  const KeptErrno kept;
  constexpr int kMostLinks = 40;
  std::optional<Path> found = locate_any(folder, path);
  for (int links = 0; links < kMostLinks && found && overlay().covers(*found); ++links) {
    if (!follows_links) return found;
    std::error_code error;
    const Path moved = overlay().moved_to(*found);
    const Path target = fs::read_symlink(moved.empty() ? *found : moved, error);
    if (error) return found;
    found = locate_any(AT_FDCWD, (found->parent_path() / target).c_str());
  }
  return std::nullopt;
}

const char* GuardedCall::for_looking(int folder, const char* path, bool follows_links) {
  const std::optional<Path> found = locate(folder, path, follows_links);
  if (!found) return path;
  const KeptErrno kept;
  substitute_ = overlay().moved_to(*found);
  if (substitute_.empty() && found != locate(folder, path, false)) substitute_ = *found;
  return substitute_.empty() ? path : substitute_.c_str();
}

const char* GuardedCall::for_writing(int folder, const char* path, bool follows_links,
                                     bool needs_content) {
  const std::optional<Path> found = locate(folder, path, follows_links);
  if (!found) return path;
  const KeptErrno kept;
  substitute_ = overlay().prepare_to_write(*found, needs_content);
  if (substitute_.empty()) {
    std::error_code ignored;
    is_new_ = !fs::exists(fs::symlink_status(*found, ignored));
    substitute_ = written_ = *found;
  }
  return substitute_.c_str();
}

void GuardedCall::wrote() const {
  const KeptErrno kept;
  if (!written_.empty()) overlay().note_written(written_, is_new_);
}

}  // namespace vramcast::guard
