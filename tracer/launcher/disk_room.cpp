#include "tracer/launcher/disk_room.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/bytes.h"
#include "base/input_error.h"

namespace vramcast {
namespace {

bool is_full(int descriptor) {
  struct stat status {};
  struct statvfs disk {};
  if (::fstat(descriptor, &status) != 0) return false;
  if (S_ISCHR(status.st_mode)) return ::write(descriptor, "", 0) < 0 && errno == ENOSPC;
  return S_ISREG(status.st_mode) && ::fstatvfs(descriptor, &disk) == 0 && disk.f_blocks > 0 &&
         disk.f_bavail == 0;
}

}  // namespace

DiskRoom::DiskRoom(std::filesystem::path run_folder)
    : folder_(std::move(run_folder)), at_start_(left()) {}

std::uintmax_t DiskRoom::left() const {
  std::error_code ignored;
  return std::filesystem::space(folder_, ignored).available;
}

bool DiskRoom::is_running_out() const {
  return left() < std::min<std::uintmax_t>(at_start_ / 8, mebibytes(1024).count());
}

void DiskRoom::refuse_as_full() const {
  throw InputError(
      "the disk of {}, where the command's files are held, is full: it had {} free. Make room, or "
      "set TMPDIR to a folder on another disk",
      folder_.parent_path().string(), to_string(Bytes(static_cast<std::int64_t>(at_start_))));
}

void refuse_if_room_ran_out(std::string_view error, const DiskRoom& disk,
                            std::optional<int> output) {
  if (is_full(output.value_or(STDOUT_FILENO))) {
    throw InputError("the command's standard output is full: {}", std::strerror(ENOSPC));
  }
  if (disk.is_running_out()) disk.refuse_as_full();
  for (const int number : {ENOSPC, EDQUOT}) {
    if (error.find(std::strerror(number)) == error.npos) continue;
    throw InputError("a disk is full, so the command could not go on: {}", std::strerror(number));
  }
}

}  // namespace vramcast
