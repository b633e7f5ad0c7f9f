#include "tracer/launcher/compiled_cache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/text.h"

namespace vramcast {
namespace {

namespace fs = std::filesystem;

constexpr const char* kListName = "files.txt";

// "SIZE:TIME NAME". Empty files are locks, which have nothing to lose.
std::string line_for(const fs::path& folder, const std::string& name) {
  struct stat status {};
  if (::stat((folder / name).c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_size == 0)
    return {};
  return fmt::format("{}:{} {}", status.st_size, status.st_mtime, name);
}

}  // namespace

CompiledCache::CompiledCache(fs::path folder)
    : folder_(std::move(folder)), lock_(::open(folder_.c_str(), O_RDONLY | O_CLOEXEC), folder_) {
  if (is_alone()) {
    const auto lines = split(read_file(folder_ / kListName).value_or(""), '\n');
    was_damaged_ = std::ranges::any_of(lines, [&](const std::string& line) {
      return !line.empty() && line != line_for(folder_, line.substr(line.find(' ') + 1));
    });
  }
  std::error_code ignored;
  if (was_damaged_) {
    for (const auto& entry : fs::directory_iterator(folder_, ignored))
      fs::remove_all(entry, ignored);
  }
  ::flock(lock_.descriptor(), LOCK_SH);
}

CompiledCache::~CompiledCache() {
  if (!is_alone()) return;
  try {
    std::string list;
    for (const auto& entry : fs::recursive_directory_iterator(folder_)) {
      const std::string name = entry.path().lexically_relative(folder_);
      const std::string line = name == kListName ? "" : line_for(folder_, name);
      if (!line.empty()) list += line + "\n";
    }
    if (list != read_file(folder_ / kListName).value_or(""))
      write_atomically(folder_ / kListName, list);
  } catch (const std::runtime_error&) {
    // A cache that cannot be written only costs time.
  }
}

bool CompiledCache::is_alone() const { return ::flock(lock_.descriptor(), LOCK_EX | LOCK_NB) == 0; }

}  // namespace vramcast
