// What leaves the layer for the real tree, and the account of what does not.

#include <unistd.h>

#include <cerrno>
#include <random>

#include "tracer/layer/files/layer.h"

namespace vramcast::layer {

int Layer::land_file(const Place& place) {
  if (place.at == place.path) return 0;
  struct stat status {};
  const bool can_move =
      place.is_own && ::lstat(place.at.c_str(), &status) == 0 && status.st_nlink == 1;
  if (can_move && ::rename(place.at.c_str(), place.path.c_str()) == 0) return 0;
  // Another job must never find a part of it.
  const std::string partial =
      folder_of(place.path) + "/.partial-" + std::to_string(std::random_device()());
  int error = copy(place.at, partial);
  if (error == 0 && ::rename(partial.c_str(), place.path.c_str()) != 0) error = errno;
  if (error != 0) ::unlink(partial.c_str());
  if (error == 0 && place.is_own) ::unlink(place.at.c_str());
  return error;
}

int Layer::land(const Place& place) {
  std::error_code error;
  std::filesystem::create_directories(place.is_folder() ? place.path : folder_of(place.path) + "/",
                                      error);
  if (error) return error.value();
  if (!place.is_folder()) return land_file(place);
  for (const Listed& inner : tree_.list(place)) {
    if (const int failure = land(tree_.resolve(place.path + "/" + inner.name, false)))
      return failure;
  }
  return 0;
}

void Layer::end_download(pid_t thread, const std::string& cache) {
  downloading_.erase(thread);
  const Place root = tree_.resolve(cache, true, thread);
  std::vector<std::string> made;
  for (const auto& [path, entry] : tree_.entries()) {
    if (entry.downloaded_by == thread) made.push_back(path);
  }
  // To land in a folder that the command has replaced would mix the new with the old.
  const auto is_in_replaced_folder = [&](std::string path) {
    while (!(path = folder_of(path)).empty()) {
      const Entry* folder = tree_.find(path);
      if (folder != nullptr && (folder->covers_real || folder->kind == Entry::kReal)) return true;
    }
    return false;
  };
  for (const std::string& path : made) {
    const Place place = tree_.resolve(path, false);
    Entry entry = *tree_.find(path);
    entry.downloaded_by = 0;
    if (!cache.empty() && root.is_folder() && is_within(path, root.path) &&
        !is_in_replaced_folder(path)) {
      std::error_code ignored;
      if (place.is_folder()) {
        std::filesystem::create_directories(path, ignored);
      } else if (land(place) == 0) {
        entry = {.kind = Entry::kReal, .at = path, .covers_real = true};
      }
    }
    tree_.set(place, std::move(entry));
  }
}

HeldBack Layer::held_back() const {
  HeldBack held;
  for (const auto& [path, entry] : tree_.entries()) {
    struct stat status {};
    if (entry.kind == Entry::kGone) {
      if (::lstat(path.c_str(), &status) == 0) held.removed.emplace_back(path);
      continue;
    }
    // Semaphores and batches in shared memory are left by any command that is stopped.
    if (entry.at == path || is_within(path, "/dev/shm") || ::lstat(entry.at.c_str(), &status) != 0)
      continue;
    const bool is_unchanged = entry.copied_time &&
                              entry.copied_time->tv_sec == status.st_mtim.tv_sec &&
                              entry.copied_time->tv_nsec == status.st_mtim.tv_nsec;
    const bool is_content =
        entry.kind == Entry::kReal || S_ISREG(status.st_mode) || S_ISLNK(status.st_mode);
    if (is_content && !is_unchanged) held.written.emplace_back(path);
    if (entry.kind == Entry::kOwn && S_ISDIR(status.st_mode) && entry.covers_real) {
      held.removed.emplace_back(path);
    }
  }
  return held;
}

}  // namespace vramcast::layer
