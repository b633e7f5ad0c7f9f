// The C library's calls that only read. For a plain path they go straight to the kernel, so that a
// data set is read at full speed. All else is left to the filter, and so to the launcher: a process
// without this library is as well contained, only slower.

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

#include "tracer/layer/shortcut/plain_paths.h"

#define VRAMCAST_NEXT(name)                                                                     \
  [] {                                                                                          \
    static const auto kFunction = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name)); \
    return kFunction;                                                                           \
  }()

namespace {

using vramcast::layer::Covered;
using vramcast::layer::covered;
using vramcast::layer::is_in_plain_folder;
using vramcast::layer::is_plain;
using vramcast::layer::is_plain_inode;
using vramcast::layer::leads_somewhere_plain;
using vramcast::layer::touched_paths;
using vramcast::layer::Use;
using vramcast::layer::waved_call;

constexpr long kNotPlain = -4096;  // below every errno

std::intptr_t word(const void* pointer) { return reinterpret_cast<std::intptr_t>(pointer); }

int as_status(long result) {
  if (result < 0) errno = static_cast<int>(-result);
  return result < 0 ? -1 : static_cast<int>(result);
}

bool starts_plain(int folder, const char* path, Use use) {
  // The C library declares paths not to be null, yet Rust tries statx() out with one.
  const char* volatile given = path;
  return given != nullptr && (folder == AT_FDCWD || *path == '/') && is_plain(path, use);
}

// Finding out that a path ends in a link costs a call that fails, and checking where a link has led
// can cost one too. A data set is all links or none, so after one link more are expected.
bool expects_link(bool has_met_one) {
  constexpr int kExpected = 256;
  static std::atomic<int> left = 0;
  const int now = has_met_one ? kExpected : left.load(std::memory_order_relaxed);
  if (now > 0) left.store(now - 1, std::memory_order_relaxed);
  return now > 0;
}

// `call(follows, checks_inode)` makes the call. It gives -ELOOP for a link that it was told not to
// follow, and kNotPlain for a touched inode.
template <typename Call>
long if_plain(int folder, const char* path, bool follows, Use use, Call call) {
  if (!starts_plain(folder, path, use)) return kNotPlain;
  if (!follows) return call(false, false);
  const Covered now = covered();
  const bool trusts_links = now != Covered::kWays && expects_link(false);
  const long result = call(trusts_links, trusts_links && now == Covered::kInodes);
  if (trusts_links ? result >= 0 || result == kNotPlain : result != -ELOOP) return result;
  if (!leads_somewhere_plain(path, use)) return kNotPlain;
  if (trusts_links) return result;
  expects_link(true);
  return call(true, false);
}

long open_if_plain(int folder, const char* path, int flags) {
  if ((flags & (O_ACCMODE | O_CREAT | O_TRUNC | O_PATH | O_DIRECTORY)) != 0) return kNotPlain;
  const auto call = [&](bool follows, bool checks_inode) {
    const long opened =
        waved_call(SYS_openat, folder, word(path), flags | (follows ? 0 : O_NOFOLLOW));
    struct stat status;
    if (opened < 0 || !checks_inode || waved_call(SYS_fstat, opened, word(&status)) != 0 ||
        is_plain_inode(status.st_ino)) {
      return opened;
    }
    waved_call(SYS_close, opened, 0);
    return kNotPlain;
  };
  return if_plain(folder, path, (flags & O_NOFOLLOW) == 0, Use::kList, call);
}

long checked_status(bool wants_target, bool checks_inode, mode_t mode, std::uint64_t inode) {
  if (wants_target && S_ISLNK(mode)) return -ELOOP;
  return !checks_inode || is_plain_inode(inode) ? 0 : kNotPlain;
}

int open_at(int folder, const char* path, int flags, va_list rest) {
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
  const long result = open_if_plain(folder, path, flags);
  return result == kNotPlain ? VRAMCAST_NEXT(openat)(folder, path, flags, mode) : as_status(result);
}

template <typename Stream, typename Wrap>
Stream* stream_on(long descriptor, Wrap wrap) {
  if (as_status(descriptor) < 0) return nullptr;
  Stream* stream = wrap(static_cast<int>(descriptor));
  if (stream == nullptr) waved_call(SYS_close, descriptor, 0);
  return stream;
}

int following(int flags, bool follows) { return flags | (follows ? 0 : AT_SYMLINK_NOFOLLOW); }

long status_if_plain(int folder, const char* path, struct stat* status, int flags) {
  const bool wanted = (flags & AT_SYMLINK_NOFOLLOW) == 0;
  return if_plain(folder, path, wanted, Use::kLook, [&](bool follows, bool checks_inode) {
    const long got =
        waved_call(SYS_newfstatat, folder, word(path), word(status), following(flags, follows));
    return got != 0 ? got : checked_status(wanted, checks_inode, status->st_mode, status->st_ino);
  });
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

int openat(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int result = open_at(folder, path, flags, rest);
  va_end(rest);
  return result;
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int result = open_at(AT_FDCWD, path, flags, rest);
  va_end(rest);
  return result;
}

int __open_2(const char* path, int flags) { return open(path, flags, 0); }

FILE* fopen(const char* path, const char* mode) {
  const bool only_reads = *mode == 'r' && std::strspn(mode, "rbe") == std::strlen(mode);
  const int flags = std::strchr(mode, 'e') != nullptr ? O_CLOEXEC : 0;
  const long opened = only_reads ? open_if_plain(AT_FDCWD, path, flags) : kNotPlain;
  if (opened == kNotPlain) return VRAMCAST_NEXT(fopen)(path, mode);
  return stream_on<FILE>(opened, [&](int descriptor) { return fdopen(descriptor, mode); });
}

DIR* opendir(const char* path) {
  if (!starts_plain(AT_FDCWD, path, Use::kList)) return VRAMCAST_NEXT(opendir)(path);
  constexpr int kFlags = O_DIRECTORY | O_NONBLOCK | O_CLOEXEC;
  long opened = waved_call(SYS_open, word(path), kFlags | O_NOFOLLOW);
  if (opened == -ENOTDIR || opened == -ELOOP) {
    if (!leads_somewhere_plain(path, Use::kList)) return VRAMCAST_NEXT(opendir)(path);
    opened = waved_call(SYS_open, word(path), kFlags);
  }
  return stream_on<DIR>(opened, fdopendir);
}

int fstatat(int folder, const char* path, struct stat* status, int flags) noexcept {
  const long result = status_if_plain(folder, path, status, flags);
  if (result != kNotPlain) return as_status(result);
  return static_cast<int>(::syscall(SYS_newfstatat, folder, path, status, flags, 0, 0));
}

int stat(const char* path, struct stat* status) noexcept {
  return fstatat(AT_FDCWD, path, status, 0);
}
int lstat(const char* path, struct stat* status) noexcept {
  return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

int fstat(int descriptor, struct stat* status) noexcept {
  if (const auto* touched = touched_paths()) {
    const long result = waved_call(SYS_fstat, descriptor, word(status));
    if (result != 0 || is_plain_inode(status->st_ino)) return as_status(result);
    const auto& lent = touched->lent[status->st_ino % touched->lent.size()];
    if (lent.real_inode == status->st_ino) {
      status->st_dev = lent.device;
      status->st_ino = lent.inode;
      return 0;
    }
  }
  return static_cast<int>(::syscall(SYS_fstat, descriptor, status, 0, 0, 0, 0));
}

int fcntl(int descriptor, int command, ...) {
  va_list rest;
  va_start(rest, command);
  auto* argument = va_arg(rest, struct flock*);  // as the C library takes any third argument
  va_end(rest);
  const auto* touched = touched_paths();
  if (command == F_SETLK && touched != nullptr && argument->l_type != F_WRLCK) {
    const long result = waved_call(SYS_fcntl, descriptor, command, word(argument));
    // Only then is the launcher sure to see this lock before it grants one to write.
    if (!touched->has_write_locks) return as_status(result);
  }
  return VRAMCAST_NEXT(fcntl)(descriptor, command, argument);
}

// What a program that was built before glibc 2.33 calls instead.
int __fxstat(int /*version*/, int descriptor, struct stat* status) {
  return fstat(descriptor, status);
}
int __xstat(int /*version*/, const char* path, struct stat* status) { return stat(path, status); }
int __lxstat(int /*version*/, const char* path, struct stat* status) { return lstat(path, status); }

int statx(int folder, const char* path, int flags, unsigned mask, struct statx* status) noexcept {
  const bool wanted = (flags & AT_SYMLINK_NOFOLLOW) == 0;
  const long result =
      if_plain(folder, path, wanted, Use::kLook, [&](bool follows, bool checks_inode) {
        const long got = waved_call(SYS_statx, folder, word(path), following(flags, follows), mask,
                                    word(status));
        return got != 0 ? got
                        : checked_status(wanted, checks_inode, status->stx_mode, status->stx_ino);
      });
  if (result != kNotPlain && result != -ENOSYS) return as_status(result);
  return VRAMCAST_NEXT(statx)(folder, path, flags, mask, status);
}

int access(const char* path, int mode) noexcept {
  struct stat status;
  const long found = status_if_plain(AT_FDCWD, path, &status, 0);
  if (found == kNotPlain) return VRAMCAST_NEXT(access)(path, mode);
  return as_status(found < 0 || mode == F_OK ? found : waved_call(SYS_access, word(path), mode));
}

ssize_t readlink(const char* path, char* buffer, size_t size) noexcept {
  if (!starts_plain(AT_FDCWD, path, Use::kLook))
    return ::syscall(SYS_readlink, path, buffer, size, 0, 0, 0);
  return as_status(waved_call(SYS_readlink, word(path), word(buffer), static_cast<long>(size)));
}

char* getcwd(char* buffer, size_t size) noexcept {
  const bool is_direct = buffer != nullptr && is_in_plain_folder() &&
                         waved_call(SYS_getcwd, word(buffer), static_cast<long>(size)) > 0;
  return is_direct ? buffer : VRAMCAST_NEXT(getcwd)(buffer, size);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
