#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <random>

#include "base/input_error.h"

namespace vramcast {

namespace fs = std::filesystem;

File::File(const fs::path& path, int flags)
    : descriptor_(::open(path.c_str(), flags | O_CLOEXEC, 0666)), name_(path) {
  if (descriptor_ < 0) fail("open");
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::uint64_t File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail("read");
  return static_cast<std::uint64_t>(status.st_size);
}

std::string File::read(size_t count) {
  constexpr size_t kFirstPiece = 1 << 20;  // `count` may be a limit far above the file's size
  std::string data;
  size_t filled = 0;
  while (filled < count) {
    if (filled == data.size()) data.resize(std::min(count, std::max(kFirstPiece, 4 * filled)));
    const ssize_t got = ::read(descriptor_, data.data() + filled, data.size() - filled);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) fail("read");
    if (got > 0) filled += static_cast<size_t>(got);
  }
  data.resize(filled);
  return data;
}

void File::write(std::string_view data) {
  while (!data.empty()) {
    const ssize_t put = ::write(descriptor_, data.data(), data.size());
    if (put < 0 && errno != EINTR) fail("write");
    if (put > 0) data.remove_prefix(static_cast<size_t>(put));
  }
}

void File::seek(std::uint64_t offset) {
  if (::lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) < 0) fail("seek in");
}

void File::truncate(std::uint64_t size) {
  if (::ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail("write");
}

void File::sync() {
  if (::fdatasync(descriptor_) != 0) fail("write");
}

void File::fail(std::string_view action) const {
  throw InputError("cannot {} {}: {}", action, name_, std::strerror(errno));
}

std::optional<std::string> read_file(const fs::path& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error) || ::access(path.c_str(), R_OK) != 0) return std::nullopt;
  File file(path, O_RDONLY);
  return file.read(file.size());
}

fs::path create_file_beside(const fs::path& path) {
  constexpr size_t kNameKept = 200;  // leaves room for the suffix within NAME_MAX
  const std::string name = fmt::format(
      "{}.partial-{:08x}", path.filename().string().substr(0, kNameKept), std::random_device()());
  fs::path partial = path.parent_path() / name;
  const int descriptor = ::open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) throw InputError("cannot write {}: {}", path.string(), std::strerror(errno));
  ::close(descriptor);
  return partial;
}

void write_atomically(const fs::path& path, std::string_view data) {
  const fs::path partial = create_file_beside(path);
  try {
    File(partial, O_WRONLY).write(data);
    fs::rename(partial, path);
  } catch (...) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
}

ScratchFolder::ScratchFolder() {
  std::error_code error;
  fs::path parent = fs::temp_directory_path(error);
  if (error || parent.is_relative() || parent.string().find_first_of(" :") != std::string::npos) {
    parent = "/tmp";
  }
  std::string pattern = parent / "vramcast-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) {
    throw InputError("cannot make a folder in {}: {}; set TMPDIR to a writable folder",
                     parent.string(), std::strerror(errno));
  }
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace vramcast
