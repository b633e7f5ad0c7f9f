// The C library's calls on paths, passed through the overlay. Python, PyTorch's writer, Rust and a
// shell's tools all come this way.

#undef _FORTIFY_SOURCE

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "tracer/guard/guarded_call.h"

#define VRAMCAST_NEXT(name)                                                                     \
  [] {                                                                                          \
    static const auto kFunction = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name)); \
    return kFunction;                                                                           \
  }()

namespace {

using vramcast::guard::GuardedCall;
using Kind = GuardedCall::Kind;

int as_status(int error) {
  if (error != 0) errno = error;
  return error == 0 ? 0 : -1;
}

template <typename Real>
auto look(int folder, const char* path, int flags, Real real) {
  GuardedCall call(Kind::kLooks);
  return real(call.for_looking(folder, path, (flags & AT_SYMLINK_NOFOLLOW) == 0));
}

bool succeeded(int status) { return status >= 0; }
bool succeeded(const FILE* file) { return file != nullptr; }

template <typename Real>
auto write_to(int folder, const char* path, bool follows_links, bool needs_content, Real real) {
  GuardedCall call(Kind::kChanges);
  const auto result = real(call.for_writing(folder, path, follows_links, needs_content));
  if (succeeded(result)) call.wrote();
  return result;
}

template <typename Real>
auto open_with(int folder, const char* path, int flags, Real real) {
  const bool follows_links = (flags & (O_NOFOLLOW | O_EXCL)) == 0;
  const bool writes =
      ((flags & O_ACCMODE) != O_RDONLY || (flags & O_CREAT) != 0) && (flags & O_DIRECTORY) == 0;
  if (!writes) return look(folder, path, follows_links ? 0 : AT_SYMLINK_NOFOLLOW, real);
  return write_to(folder, path, follows_links,
                  (flags & (O_TRUNC | O_CREAT | O_EXCL)) != (O_TRUNC | O_CREAT), real);
}

int open_at(int folder, const char* path, int flags, mode_t mode) {
  return open_with(folder, path, flags, [&](const char* real) {
    return VRAMCAST_NEXT(openat)(folder, real, flags, mode);
  });
}

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

int flags_of(const char* mode) {
  const int exclusive = std::strchr(mode, 'x') != nullptr ? O_EXCL : 0;
  if (*mode == 'r') return std::strchr(mode, '+') != nullptr ? O_RDWR : O_RDONLY;
  return O_WRONLY | O_CREAT | exclusive | (*mode == 'w' ? O_TRUNC : 0);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

// Told by tracer/python/vramcast/user_files.py.
void vramcast_guard_device_in_use() {
  if (GuardedCall::flags() != nullptr) GuardedCall::flags()->device_in_use = true;
}

void vramcast_guard_declare_checkpoint(const char* path) {
  const GuardedCall call(Kind::kChanges);
  if (const auto found = call.locate(AT_FDCWD, path, true))
    GuardedCall::overlay().declare_checkpoint(*found);
}

int openat(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_at(folder, path, flags, mode);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_at(AT_FDCWD, path, flags, mode);
}

int __open_2(const char* path, int flags) { return open_at(AT_FDCWD, path, flags, 0); }
int __openat_2(int folder, const char* path, int flags) { return open_at(folder, path, flags, 0); }
int creat(const char* path, mode_t mode) {
  return open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}

FILE* fopen(const char* path, const char* mode) {
  return open_with(AT_FDCWD, path, flags_of(mode),
                   [&](const char* real) { return VRAMCAST_NEXT(fopen)(real, mode); });
}

int truncate(const char* path, off_t bytes) noexcept {
  return write_to(AT_FDCWD, path, true, true,
                  [&](const char* real) { return VRAMCAST_NEXT(truncate)(real, bytes); });
}

// These follow a copy, and a changed time can decide which checkpoint is the latest.
int utimensat(int folder, const char* path, const timespec* times, int flags) noexcept {
  return look(folder, path, flags, [&](const char* real) {
    return VRAMCAST_NEXT(utimensat)(folder, real, times, flags);
  });
}

int fchmodat(int folder, const char* path, mode_t mode, int flags) noexcept {
  return look(folder, path, flags,
              [&](const char* real) { return VRAMCAST_NEXT(fchmodat)(folder, real, mode, flags); });
}

int chmod(const char* path, mode_t mode) noexcept { return fchmodat(AT_FDCWD, path, mode, 0); }

// Through the kernel's own call, which every version of the C library ends in.
int fstatat(int folder, const char* path, struct stat* status, int flags) noexcept {
  return look(folder, path, flags, [&](const char* real) {
    return static_cast<int>(::syscall(SYS_newfstatat, folder, real, status, flags));
  });
}

int stat(const char* path, struct stat* status) noexcept {
  return fstatat(AT_FDCWD, path, status, 0);
}
int lstat(const char* path, struct stat* status) noexcept {
  return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

// What a program that was built before glibc 2.33 calls instead.
int __xstat(int /*version*/, const char* path, struct stat* status) { return stat(path, status); }
int __lxstat(int /*version*/, const char* path, struct stat* status) { return lstat(path, status); }
int __fxstatat(int /*version*/, int folder, const char* path, struct stat* status, int flags) {
  return fstatat(folder, path, status, flags);
}

int statx(int folder, const char* path, int flags, unsigned mask, struct statx* status) noexcept {
  return look(folder, path, flags, [&](const char* real) {
    return VRAMCAST_NEXT(statx)(folder, real, flags, mask, status);
  });
}

int faccessat(int folder, const char* path, int mode, int flags) noexcept {
  return look(folder, path, flags, [&](const char* real) {
    return VRAMCAST_NEXT(faccessat)(folder, real, mode, flags);
  });
}

int access(const char* path, int mode) noexcept {
  return look(AT_FDCWD, path, 0,
              [&](const char* real) { return VRAMCAST_NEXT(access)(real, mode); });
}

dirent* readdir(DIR* folder) {
  while (true) {
    dirent* entry = VRAMCAST_NEXT(readdir)(folder);
    const GuardedCall call(Kind::kLooks);
    const auto found =
        entry == nullptr ? std::nullopt : call.locate(dirfd(folder), entry->d_name, false);
    const int before = errno;
    const bool is_hidden = found && GuardedCall::overlay().is_hidden(*found);
    errno = before;
    if (!is_hidden) return entry;
  }
}

int mkdirat(int folder, const char* path, mode_t mode) noexcept {
  const GuardedCall call(Kind::kChanges);
  const auto found = call.locate(folder, path, false);
  return found ? as_status(GuardedCall::overlay().make_folder(*found, mode))
               : VRAMCAST_NEXT(mkdirat)(folder, path, mode);
}

int mkdir(const char* path, mode_t mode) noexcept { return mkdirat(AT_FDCWD, path, mode); }

int unlinkat(int folder, const char* path, int flags) noexcept {
  const GuardedCall call(Kind::kChanges);
  const auto found = call.locate(folder, path, false);
  if (!found) return VRAMCAST_NEXT(unlinkat)(folder, path, flags);
  return as_status((flags & AT_REMOVEDIR) != 0 ? GuardedCall::overlay().remove_folder(*found)
                                               : GuardedCall::overlay().remove_file(*found));
}

int unlink(const char* path) noexcept { return unlinkat(AT_FDCWD, path, 0); }
int rmdir(const char* path) noexcept { return unlinkat(AT_FDCWD, path, AT_REMOVEDIR); }
int remove(const char* path) noexcept {
  return unlink(path) == 0 ? 0 : (errno == EISDIR ? rmdir(path) : -1);
}

int renameat2(int from_folder, const char* from, int to_folder, const char* to,
              unsigned flags) noexcept {
  struct stat status {};
  if (flags == RENAME_NOREPLACE && fstatat(to_folder, to, &status, AT_SYMLINK_NOFOLLOW) == 0)
    return as_status(EEXIST);
  const GuardedCall call(Kind::kChanges);
  const auto source = call.locate_any(from_folder, from);
  const auto target = call.locate_any(to_folder, to);
  if (!source || !target ||
      !(GuardedCall::overlay().covers(*source) || GuardedCall::overlay().covers(*target))) {
    return VRAMCAST_NEXT(renameat2)(from_folder, from, to_folder, to, flags);
  }
  // As from a file system that cannot exchange two names, so that the caller does it in steps.
  if ((flags & ~RENAME_NOREPLACE) != 0) return as_status(EINVAL);
  return as_status(GuardedCall::overlay().rename(*source, *target));
}

int renameat(int from_folder, const char* from, int to_folder, const char* to) noexcept {
  return renameat2(from_folder, from, to_folder, to, 0);
}

int rename(const char* from, const char* to) noexcept {
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int symlinkat(const char* target, int folder, const char* path) noexcept {
  struct stat status {};
  if (fstatat(folder, path, &status, AT_SYMLINK_NOFOLLOW) == 0) return as_status(EEXIST);
  return write_to(folder, path, false, false,
                  [&](const char* real) { return VRAMCAST_NEXT(symlinkat)(target, folder, real); });
}

int symlink(const char* target, const char* path) noexcept {
  return symlinkat(target, AT_FDCWD, path);
}

// A second name for a file that the command made must be found again too.
int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) noexcept {
  const int status = VRAMCAST_NEXT(linkat)(from_folder, from, to_folder, to, flags);
  const GuardedCall call(Kind::kChanges);
  const auto found = status == 0 ? call.locate(to_folder, to, false) : std::nullopt;
  if (found) GuardedCall::overlay().note_written(*found, /*is_new=*/false);
  return status;
}

int link(const char* from, const char* to) noexcept {
  return linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
