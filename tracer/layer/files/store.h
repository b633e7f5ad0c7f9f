#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>

namespace vramcast::layer {

// Where the command's own files really are, each under a number. What it makes in /dev/shm stays in
// memory, since a DataLoader's workers pass every batch through there.
class Store {
 public:
  explicit Store(const std::filesystem::path& run_folder);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  // The part that is not within the run's folder.
  static std::filesystem::path in_memory(const std::filesystem::path& run_folder);

  // An unused place for what the command knows as `path`.
  [[nodiscard]] std::string new_place(const std::string& path);
  [[nodiscard]] const std::string& folder_for(const std::string& path) const;
  [[nodiscard]] bool is_on_disk(const std::string& place) const;

 private:
  std::string disk_, memory_;
  std::uint64_t made_ = 0;
};

// Whether `path` is `folder`, or within it. The root is the empty text.
bool is_within(std::string_view path, std::string_view folder);

// Empty if it is not a link.
std::string link_text(const std::string& link);

// Copies a file or a link, with its mode and time, and with holes where it has them. `to` may be an
// empty file already. Returns 0 or an errno.
int copy_entry(const std::string& from, const std::string& to,
               off_t most_bytes = std::numeric_limits<off_t>::max());

}  // namespace vramcast::layer
