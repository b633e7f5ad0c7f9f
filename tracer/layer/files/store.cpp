#include "tracer/layer/files/store.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/file.h"

namespace vramcast::layer {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSharedMemory = "/dev/shm";

int copy_content(int from, int to, const struct stat& status, off_t bytes) {
  if (bytes == status.st_size && ::ioctl(to, FICLONE, from) == 0) return 0;
  struct statvfs disk {};
  const auto needed = static_cast<std::uint64_t>(std::min(bytes, status.st_blocks * S_BLKSIZE));
  if (::fstatvfs(to, &disk) == 0 && disk.f_blocks > 0 && needed > disk.f_bavail * disk.f_frsize) {
    return ENOSPC;
  }
  for (off_t at = 0; (at = ::lseek(from, at, SEEK_DATA)) >= 0 && at < bytes;) {
    const off_t end = std::min(::lseek(from, at, SEEK_HOLE), bytes);
    ::lseek(to, at, SEEK_SET);
    const ssize_t sent = ::sendfile(to, from, &at, static_cast<size_t>(end - at));
    if (sent < 0) return errno;
    if (sent == 0) break;
  }
  return ::ftruncate(to, bytes) == 0 ? 0 : errno;
}

}  // namespace

Store::Store(const fs::path& run_folder)
    : disk_(run_folder / "files"), memory_(in_memory(run_folder)) {
  fs::create_directory(disk_);
  if (::mkdir(memory_.c_str(), S_IRWXU) != 0) memory_ = disk_;
}

Store::~Store() {
  std::error_code ignored;
  // The command may have taken its own rights to a folder away.
  for (const std::string& folder : {memory_, disk_}) {
    for (const auto& entry : fs::directory_iterator(folder, ignored))
      ::remove(entry.path().c_str());
    fs::remove_all(folder, ignored);
  }
}

fs::path Store::in_memory(const fs::path& run_folder) {
  return fs::path(kSharedMemory) / (run_folder.filename().string() + "-files");
}

const std::string& Store::folder_for(const std::string& path) const {
  return is_within(path, kSharedMemory) ? memory_ : disk_;
}

std::string Store::new_place(const std::string& path) {
  return folder_for(path) + "/" + std::to_string(++made_);
}

bool Store::is_on_disk(const std::string& place) const { return is_within(place, disk_); }

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

std::string link_text(const std::string& link) {
  std::array<char, PATH_MAX> text;
  const ssize_t length = ::readlink(link.c_str(), text.data(), text.size());
  return {text.data(), static_cast<size_t>(std::max<ssize_t>(length, 0))};
}

int copy_entry(const std::string& from, const std::string& to, off_t most_bytes) {
  struct stat status {};
  if (::lstat(from.c_str(), &status) != 0) return errno;
  if (S_ISLNK(status.st_mode))
    return ::symlink(link_text(from).c_str(), to.c_str()) == 0 ? 0 : errno;
  if (!S_ISREG(status.st_mode)) return ::mknod(to.c_str(), status.st_mode, 0) == 0 ? 0 : errno;
  const File source(::open(from.c_str(), O_RDONLY | O_CLOEXEC), from);
  if (source.descriptor() < 0 && most_bytes > 0) return errno;
  const File copy(::open(to.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR), to);
  if (copy.descriptor() < 0) return errno;
  const off_t bytes = std::min(status.st_size, most_bytes);
  if (const int error = copy_content(source.descriptor(), copy.descriptor(), status, bytes)) {
    return error;
  }
  // It is ours now, so what we could do to it as another's must be ours to do.
  const mode_t rights = (::access(from.c_str(), R_OK) == 0 ? S_IRUSR : 0) |
                        (::access(from.c_str(), W_OK) == 0 ? S_IWUSR : 0);
  ::fchmod(copy.descriptor(),
           (status.st_mode & ACCESSPERMS) | (status.st_uid == ::geteuid() ? 0 : rights));
  const std::array times = {status.st_atim, status.st_mtim};
  ::futimens(copy.descriptor(), times.data());
  return 0;
}

}  // namespace vramcast::layer
