#include "tracer/layer/shortcut/plain_paths.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "tracer/layer/shortcut/read_log.h"

namespace vramcast::layer {
namespace {

const TouchedPaths* touched = nullptr;

// Folders that have been found plain.
struct Known {
  std::atomic<std::uint64_t> check, hash;  // a pair that two threads mixed fails the check
};
constexpr int kKnownBits = 14;
std::array<Known, 1 << kKnownBits> known;

[[gnu::constructor]] void map_touched_paths() {
  const char* path = std::getenv(kLayerVariable);
  const long file =
      path == nullptr ? -1 : waved_call(SYS_open, reinterpret_cast<std::intptr_t>(path), O_RDONLY);
  if (file < 0) return;
  const int before = errno;
  void* mapped =
      ::mmap(nullptr, sizeof(TouchedPaths), PROT_READ, MAP_SHARED, static_cast<int>(file), 0);
  ::close(static_cast<int>(file));
  if (mapped != MAP_FAILED) touched = static_cast<const TouchedPaths*>(mapped);
  errno = before;
}

// Small, for threads with small stacks. What is longer or deeper is left to the launcher.
using PathBuffer = std::array<char, 512>;
constexpr int kMostLinks = 4;

struct Split {
  std::string_view folder;  // empty for the current one
  std::string_view name;
};

Split split_name(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == path.npos) return {{}, path};
  return {{path.data(), slash == 0 ? 1 : slash},
          {path.data() + slash + 1, path.size() - slash - 1}};
}

const char* terminated(std::string_view path, PathBuffer& buffer) {
  if (path.size() >= buffer.size()) return nullptr;
  *std::copy(path.begin(), path.end(), buffer.begin()) = '\0';
  return buffer.data();
}

// Writes the path that a link stands for, ended with a zero. Returns its length, or the negative
// errno, which is -EINVAL for what is not a link.
long link_target(const char* path, PathBuffer& buffer) {
  const std::string_view whole = path;
  const size_t start = whole.size() - split_name(whole).name.size();
  if (start + 2 >= buffer.size()) return -ENAMETOOLONG;
  const auto room = static_cast<long>(buffer.size() - start);
  const long length = waved_call(SYS_readlink, reinterpret_cast<std::intptr_t>(path),
                                 reinterpret_cast<std::intptr_t>(&buffer[start]), room);
  if (length < 0 || length == room) return length < 0 ? length : -ENAMETOOLONG;
  buffer[start + length] = '\0';
  if (buffer[start] != '/') {
    std::memmove(buffer.data(), path, start);
    return static_cast<long>(start) + length;
  }
  std::memmove(buffer.data(), &buffer[start], length + 1);
  return length;
}

std::optional<PathHash> plain_folder(std::string_view folder, int links);

// Where ".." leads is known only to the kernel.
[[gnu::noinline]] std::optional<PathHash> folder_by_kernel(std::string_view folder, int links) {
  PathBuffer buffer;
  const char* path = folder.empty() ? "." : terminated(folder, buffer);
  const long opened =
      waved_call(SYS_open, reinterpret_cast<std::intptr_t>(path), O_PATH | O_CLOEXEC);
  if (opened < 0) return std::nullopt;
  std::array<char, 48> link{};
  std::snprintf(link.data(), link.size(), "/proc/thread-self/fd/%ld", opened);
  const long length = link_target(link.data(), buffer);
  waved_call(SYS_close, opened, 0);
  if (length <= 0) return std::nullopt;
  return plain_folder({buffer.data(), static_cast<size_t>(length)}, links + 1);
}

[[gnu::noinline]] std::optional<PathHash> past_link(std::string_view folder, PathHash hash,
                                                    int links) {
  PathBuffer buffer;
  if (terminated(folder, buffer) == nullptr) return std::nullopt;
  const long length = link_target(buffer.data(), buffer);
  if (length == -EINVAL) return hash;
  if (length < 0) return std::nullopt;
  return plain_folder({buffer.data(), static_cast<size_t>(length)}, links + 1);
}

std::optional<PathHash> examine_folder(std::string_view folder, int links) {
  if (folder == "/") return PathHash();
  if (folder.empty()) return folder_by_kernel(folder, links);
  const auto [outer, name] = split_name(folder);
  const std::optional<PathHash> parent = plain_folder(outer, links);
  if (!parent || name.empty() || name == ".") return parent;
  if (name == "..") return folder_by_kernel(folder, links);
  const PathHash hash = *parent + "/" + name;
  return touched->may_hold(hash) ? std::nullopt : past_link(folder, hash, links);
}

// The hash of its path without links. A data set's folders are each examined once.
std::optional<PathHash> plain_folder(std::string_view folder, int links) {
  const std::uint64_t key = (PathHash(PathHash(touched->generation + 1).mixed()) + folder).mixed();
  Known& slot = known[key >> (64 - kKnownBits)];
  const std::uint64_t hash = slot.hash.load(std::memory_order_relaxed);
  if ((slot.check.load(std::memory_order_relaxed) ^ hash) == key) return PathHash(hash);
  const auto found = links > kMostLinks ? std::nullopt : examine_folder(folder, links);
  if (found) {
    slot.hash.store(found->value(), std::memory_order_relaxed);
    slot.check.store(found->value() ^ key, std::memory_order_relaxed);
  }
  return found;
}

}  // namespace

long waved_call(long number, std::intptr_t first, std::intptr_t second, std::intptr_t third,
                std::intptr_t fourth, std::intptr_t fifth) {
  // The mark is cleared, or it would wave through the next call that has no sixth argument.
  asm volatile("mov %4, %%r10; mov %5, %%r8; mov %6, %%r9d; syscall; xor %%r9d, %%r9d"
               : "+a"(number)
               : "D"(first), "S"(second), "d"(third), "r"(fourth), "r"(fifth), "i"(kWavedThrough)
               : "rcx", "r8", "r9", "r10", "r11", "memory", "cc");
  return number;
}

bool is_plain(std::string_view path, Use use) {
  if (touched == nullptr || path.empty()) return false;
  log_read(Read::kPath, path);
  const auto [folder, name] = split_name(path);
  const bool is_folder = name.empty() || name == "." || name == "..";
  std::optional<PathHash> hash = plain_folder(is_folder ? path : folder, 0);
  if (!hash) return false;
  if (!is_folder) hash = *hash + "/" + name;
  return !touched->may_hold(*hash) &&
         !touched->may_hold(use == Use::kLook ? hash->time() : hash->listing());
}

bool is_in_plain_folder() {
  log_read(Read::kFolder, {});
  return touched != nullptr && plain_folder({}, 0);
}

bool leads_somewhere_plain(const char* path, Use use) {
  PathBuffer buffer;
  for (int links = 0; links <= kMostLinks; ++links, path = buffer.data()) {
    const long length = link_target(path, buffer);
    if (length < 0) return length == -EINVAL || length == -ENOENT;
    if (!is_plain(buffer.data(), use)) break;
  }
  return false;
}

const TouchedPaths* touched_paths() { return touched; }

Covered covered() { return touched->covered; }

bool is_plain_inode(std::uint64_t inode) { return !touched->may_hold(inode_hash(inode)); }

// For a fork that has passed to another command, and has that one's environment by now.
extern "C" void vramcast_layer_join() {
  if (touched != nullptr) ::munmap(const_cast<TouchedPaths*>(touched), sizeof(TouchedPaths));
  touched = nullptr;
  for (Known& one : known) one.check = one.hash = 0;
  map_touched_paths();
}

}  // namespace vramcast::layer
