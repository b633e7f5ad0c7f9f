#include "tracer/layer/calls/call_table.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/fs.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>

namespace vramcast::layer {
namespace {

// When a call is caught.
enum When {
  kAlways,
  kUnlessWaved,  // it only reads, so the shortcut may make it
  kOpening,      // the same, if its flags only read
  kStatus,       // the same, and for an open file only if that is watched
  kOfOpenFile,   // the same, and only of a watched descriptor
  kRewinding,
  kIfWatched,  // its first name is a watched descriptor
  kWriting,    // that, or it is large
  kMappingToWrite,
  kSettingFlags,
};

struct Row {
  long number;
  When when;
  void (*handle)(const Call&);
  Shape shape;
};

constexpr Name kPath = {.path = 0}, kLink = {.path = 0, .follows = false};
constexpr Name kPathAt = {0, 1}, kLinkAt = {0, 1, false};
constexpr Name kSecondLink = {.path = 1, .follows = false}, kSecondLinkAt = {2, 3, false};
constexpr Name kOpenFile = {.folder = 0};

constexpr long kDownload = 0x7672;  // no system call has this number
constexpr long kAccessAt2 = 439, kOpenAt2 = 437, kRingSetup = 425, kOpenTree = 428, kFsOpen = 430;
// Calls from here on are newer than this table, and C libraries do without them.
constexpr std::uint32_t kFirstUnknown = 452;

// The frequent ones come first, since the filter tries them in turn.
constexpr auto kRows = std::to_array<Row>({
    {SYS_openat, kOpening, on_open, {kPathAt, {}, 2}},
    {SYS_newfstatat, kStatus, on_status, {kPathAt, {}, 3}},
    {SYS_close, kIfWatched, on_seek_or_close, {kOpenFile}},
    {SYS_lseek, kRewinding, on_seek_or_close, {kOpenFile}},
    {SYS_ioctl, kSettingFlags, on_change_attributes, {kOpenFile}},
    {SYS_fstat, kOfOpenFile, on_status, {kOpenFile}},
    {SYS_mmap, kMappingToWrite, on_map, {{.folder = 4}}},
    {SYS_write, kWriting, on_large_write, {kOpenFile}},
    {SYS_fcntl, kOfOpenFile, on_control, {kOpenFile}},
    {SYS_getdents64, kIfWatched, on_list, {kOpenFile}},
    {SYS_open, kOpening, on_open, {kPath, {}, 1}},
    {SYS_statx, kStatus, on_status, {kPathAt, {}, 2}},
    {SYS_readlink, kUnlessWaved, on_read_link, {kLink}},
    {SYS_access, kUnlessWaved, on_look, {kPath}},
    {SYS_getcwd, kUnlessWaved, on_get_folder},

    {SYS_stat, kAlways, on_status, {kPath}},
    {SYS_lstat, kAlways, on_status, {kLink}},
    {SYS_readlinkat, kAlways, on_read_link, {kLinkAt}},
    {SYS_faccessat, kAlways, on_look, {kPathAt}},
    {kAccessAt2, kAlways, on_look, {kPathAt, {}, 3}},
    {SYS_statfs, kAlways, on_look, {kPath}},
    {SYS_getxattr, kAlways, on_look, {kPath}},
    {SYS_lgetxattr, kAlways, on_look, {kLink}},
    {SYS_listxattr, kAlways, on_look, {kPath}},
    {SYS_llistxattr, kAlways, on_look, {kLink}},
    {SYS_inotify_add_watch, kAlways, on_look, {{.path = 1}}},
    {SYS_chdir, kAlways, on_change_folder, {kPath}},
    {SYS_fchdir, kAlways, on_change_folder, {kOpenFile}},
    {SYS_execve, kAlways, on_execute, {kPath}},
    {SYS_execveat, kAlways, on_execute, {kPathAt, {}, 4}},
    {SYS_connect, kAlways, on_connect},

    {SYS_creat, kAlways, on_open, {kPath}},
    {SYS_mkdir, kAlways, on_make, {kLink}},
    {SYS_mkdirat, kAlways, on_make, {kLinkAt}},
    {SYS_mknod, kAlways, on_make, {kLink}},
    {SYS_mknodat, kAlways, on_make, {kLinkAt}},
    {SYS_symlink, kAlways, on_make, {kSecondLink}},
    {SYS_symlinkat, kAlways, on_make, {{1, 2, false}}},
    {SYS_bind, kAlways, on_bind},
    {SYS_unlink, kAlways, on_unlink, {kLink}},
    {SYS_unlinkat, kAlways, on_unlink, {kLinkAt, {}, 2}},
    {SYS_rmdir, kAlways, on_remove_folder, {kLink}},
    {SYS_rename, kAlways, on_rename, {kLink, kSecondLink}},
    {SYS_renameat, kAlways, on_rename, {kLinkAt, kSecondLinkAt}},
    {SYS_renameat2, kAlways, on_rename, {kLinkAt, kSecondLinkAt, 4}},
    {SYS_link, kAlways, on_link, {kLink, kSecondLink}},
    {SYS_linkat, kAlways, on_link, {kLinkAt, kSecondLinkAt, 4}},
    {SYS_truncate, kAlways, on_truncate, {kPath}},
    {kDownload, kAlways, on_download},

    {SYS_chmod, kAlways, on_change_attributes, {kPath}},
    {SYS_fchmod, kAlways, on_change_attributes, {kOpenFile}},
    {SYS_fchmodat, kAlways, on_change_attributes, {kPathAt}},
    {SYS_chown, kAlways, on_change_attributes, {kPath}},
    {SYS_lchown, kAlways, on_change_attributes, {kLink}},
    {SYS_fchown, kAlways, on_change_attributes, {kOpenFile}},
    {SYS_fchownat, kAlways, on_change_attributes, {kPathAt, {}, 4}},
    {SYS_utime, kAlways, on_change_attributes, {kPath}},
    {SYS_utimes, kAlways, on_change_attributes, {kPath}},
    {SYS_futimesat, kAlways, on_change_attributes, {kPathAt}},
    {SYS_utimensat, kAlways, on_change_attributes, {kPathAt, {}, 3}},
    {SYS_setxattr, kAlways, on_change_attributes, {kPath}},
    {SYS_lsetxattr, kAlways, on_change_attributes, {kLink}},
    {SYS_fsetxattr, kAlways, on_change_attributes, {kOpenFile}},
    {SYS_removexattr, kAlways, on_change_attributes, {kPath}},
    {SYS_lremovexattr, kAlways, on_change_attributes, {kLink}},
    {SYS_fremovexattr, kAlways, on_change_attributes, {kOpenFile}},

    {SYS_setrlimit, kAlways, on_set_limit},
    {SYS_prlimit64, kAlways, on_set_limit},
    {SYS_dup, kIfWatched, on_duplicate, {kOpenFile}},
    {SYS_dup2, kIfWatched, on_duplicate, {kOpenFile}},
    {SYS_dup3, kIfWatched, on_duplicate, {kOpenFile}},
    {SYS_flock, kIfWatched, on_lock, {kOpenFile}},
    {SYS_ftruncate, kIfWatched, on_resize, {kOpenFile}},
    {SYS_fallocate, kIfWatched, on_write, {kOpenFile}},
    {SYS_pwrite64, kWriting, on_large_write, {kOpenFile}},
    {SYS_writev, kAlways, on_large_write, {kOpenFile}},
    {SYS_pwritev, kIfWatched, on_write, {kOpenFile}},
    {SYS_pwritev2, kIfWatched, on_write, {kOpenFile}},
    {SYS_splice, kIfWatched, on_write, {{.folder = 2}}},
    {SYS_sendfile, kAlways, on_copy_in_kernel, {kOpenFile, {.folder = 1}}},
    {SYS_copy_file_range, kAlways, on_copy_in_kernel, {{.folder = 2}, kOpenFile}},
});

// These would reach files unseen, or change what paths mean. Callers of the first three have other
// ways.
constexpr auto kRefused = std::to_array<std::pair<long, int>>({
    {kOpenAt2, ENOSYS},
    {kRingSetup, ENOSYS},
    {SYS_open_by_handle_at, EPERM},
    {SYS_chroot, EPERM},
    {SYS_pivot_root, EPERM},
    {SYS_mount, EPERM},
    {SYS_umount2, EPERM},
    {kOpenTree, EPERM},
    {kFsOpen, EPERM},
    {SYS_setns, EPERM},
});

using Program = std::vector<sock_filter>;

sock_filter load(size_t offset) {
  return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<std::uint32_t>(offset));
}
sock_filter give(std::uint32_t action) { return BPF_STMT(BPF_RET | BPF_K, action); }

// Gives the action if the lower half of the word at `offset` passes the test, or fails it.
void give_if(Program& program, size_t offset, bool passes, std::uint16_t test, std::uint32_t value,
             std::uint32_t action) {
  const sock_filter jump = {static_cast<std::uint16_t>(BPF_JMP | test | BPF_K), !passes, passes,
                            value};
  program.insert(program.end(), {load(offset), jump, give(action)});
}

size_t argument_offset(int index) { return offsetof(seccomp_data, args) + index * sizeof(Word); }

Program conditions_of(const Row& row, int first_watched) {
  Program program;
  const auto catch_if = [&](int argument, std::uint16_t test, std::uint32_t value) {
    give_if(program, argument_offset(argument), true, test, value, SECCOMP_RET_TRACE);
  };
  const auto pass_if = [&](int argument, bool passes, std::uint16_t test, std::uint32_t value) {
    give_if(program, argument_offset(argument), passes, test, value, SECCOMP_RET_ALLOW);
  };
  const int descriptor = row.shape.name.folder;
  switch (row.when) {
    case kAlways:
      break;
    case kOpening:
      catch_if(row.shape.flags, BPF_JSET, O_ACCMODE | O_CREAT | O_TRUNC);
      [[fallthrough]];
    case kUnlessWaved:
      pass_if(5, true, BPF_JEQ, kWavedThrough);
      break;
    case kStatus:
      pass_if(5, true, BPF_JEQ, kWavedThrough);
      give_if(program, argument_offset(row.shape.flags), false, BPF_JSET, AT_EMPTY_PATH,
              SECCOMP_RET_TRACE);
      [[fallthrough]];
    case kIfWatched:
      pass_if(descriptor, false, BPF_JGE, first_watched);
      break;
    case kOfOpenFile:
      pass_if(descriptor, false, BPF_JGE, first_watched);
      pass_if(5, true, BPF_JEQ, kWavedThrough);
      break;
    case kRewinding:
      pass_if(descriptor, false, BPF_JGE, first_watched);
      pass_if(1, false, BPF_JEQ, 0);
      pass_if(2, false, BPF_JEQ, SEEK_SET);
      break;
    case kWriting:
      catch_if(2, BPF_JGE, kLargeWrite);
      pass_if(descriptor, false, BPF_JGE, first_watched);
      break;
    case kMappingToWrite:
      pass_if(3, false, BPF_JSET, MAP_SHARED);
      pass_if(2, false, BPF_JSET, PROT_WRITE);
      pass_if(descriptor, false, BPF_JGE, first_watched);
      break;
    case kSettingFlags:
      catch_if(1, BPF_JEQ, FS_IOC_FSSETXATTR);
      pass_if(1, false, BPF_JEQ, FS_IOC_SETFLAGS);
      break;
  }
  program.push_back(give(SECCOMP_RET_TRACE));
  return program;
}

}  // namespace

std::vector<sock_filter> call_filter(int first_watched) {
  Program program;
  give_if(program, offsetof(seccomp_data, arch), false, BPF_JEQ, AUDIT_ARCH_X86_64,
          SECCOMP_RET_ERRNO | ENOSYS);
  program.push_back(load(offsetof(seccomp_data, nr)));
  const auto add = [&](long number, const Program& decision) {
    program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(number), 0,
                               static_cast<std::uint8_t>(decision.size())));
    program.insert(program.end(), decision.begin(), decision.end());
  };
  for (const Row& row : kRows) add(row.number, conditions_of(row, first_watched));
  add(kForkingCall, {give(SECCOMP_RET_TRACE)});
  for (const auto& [number, error] : kRefused) add(number, {give(SECCOMP_RET_ERRNO | error)});
  give_if(program, offsetof(seccomp_data, nr), true, BPF_JGE, kFirstUnknown,
          SECCOMP_RET_ERRNO | ENOSYS);
  program.push_back(give(SECCOMP_RET_ALLOW));
  return program;
}

void handle_call(Tracee& tracee, CallState& state) {
  const auto* row = std::ranges::find(kRows, tracee.number(), &Row::number);
  try {
    if (row != kRows.end()) row->handle({tracee, row->shape, state});
  } catch (const CallFailure& failure) {
    tracee.answer(-failure.error);
  }
}

}  // namespace vramcast::layer
