#include "tracer/guard/ledger.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "tracer/guard/checkpoint_files.h"

namespace vramcast::guard {
namespace {

namespace fs = std::filesystem;

constexpr std::array kFolders = {"made", "suspect", "declared", "kept", "gone", "stand-ins"};

std::string hashed(const fs::path& path) { return std::to_string(std::hash<std::string>()(path)); }

// A folder may have been renamed with all that is in it.
std::set<fs::path> suspects(const Ledger& ledger) {
  std::set<fs::path> found;
  std::error_code error;
  for (const fs::path& path : ledger.all(Mark::kSuspect)) {
    if (!ledger.has(Mark::kSuspect, path) || !found.insert(path).second ||
        !fs::is_directory(fs::symlink_status(path, error))) {
      continue;
    }
    for (fs::recursive_directory_iterator one(path, error), end; one != end; one.increment(error)) {
      if (ledger.has(Mark::kSuspect, one->path())) found.insert(one->path());
    }
  }
  return found;
}

}  // namespace

void Ledger::create() const {
  for (const char* name : kFolders) fs::create_directories(folder_ / name);
  ::close(
      ::open((folder_ / kFlagsFile).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  fs::resize_file(folder_ / kFlagsFile, sizeof(Flags));
}

fs::path Ledger::folder_of(Mark mark) const {
  return folder_ / kFolders.at(static_cast<size_t>(mark));
}

fs::path Ledger::link_of(Mark mark, const fs::path& path) const {
  if (mark > Mark::kSuspect) return folder_of(mark) / hashed(path);
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0) return {};
  return folder_of(mark) / (std::to_string(status.st_dev) + "-" + std::to_string(status.st_ino));
}

bool Ledger::has(Mark mark, const fs::path& path) const {
  std::error_code error;
  return fs::is_symlink(link_of(mark, path), error);
}

void Ledger::set(Mark mark, const fs::path& path) const {
  std::error_code ignored;
  const fs::path link = link_of(mark, path);
  if (fs::read_symlink(link, ignored) == path) return;
  fs::remove(link, ignored);
  fs::create_symlink(path, link, ignored);
}

void Ledger::clear(Mark mark, const fs::path& path) const {
  std::error_code ignored;
  fs::remove(link_of(mark, path), ignored);
}

std::vector<fs::path> Ledger::all(Mark mark) const {
  std::vector<fs::path> paths;
  std::error_code ignored;
  for (const auto& link : fs::directory_iterator(folder_of(mark), ignored)) {
    paths.push_back(fs::read_symlink(link, ignored));
  }
  std::ranges::sort(paths);
  return paths;
}

fs::path Ledger::stand_in(const fs::path& path) const {
  return folder_ / kFolders.back() / hashed(path);
}

std::vector<fs::path> discard_new_checkpoints(const Ledger& ledger) {
  const std::set<fs::path> made = suspects(ledger);
  std::error_code ignored;
  // All are judged first, since one may be known only by another beside it.
  std::vector<fs::path> checkpoints;
  for (const fs::path& path : made) {
    if (fs::is_directory(fs::symlink_status(path, ignored))) continue;
    if (ledger.has(Mark::kDeclared, path) || is_checkpoint(path)) checkpoints.push_back(path);
  }
  for (const fs::path& path : checkpoints) {
    fs::remove(path, ignored);
    // An empty checkpoint-500 would still be taken for the place to resume from.
    for (fs::path folder = path.parent_path();
         made.contains(folder) && fs::remove(folder, ignored);) {
      folder = folder.parent_path();
    }
  }
  for (const fs::path& path : made) {
    const bool dangles = fs::is_symlink(path, ignored) && !fs::exists(path, ignored);
    if (dangles || (fs::is_directory(path, ignored) && is_checkpoint(path / "any")))
      fs::remove(path, ignored);
  }
  return checkpoints;
}

}  // namespace vramcast::guard
