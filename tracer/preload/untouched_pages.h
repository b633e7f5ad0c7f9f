#pragma once

// Which of a process's pages hold zeros because nothing has touched them. Asking the kernel takes
// 8 bytes for each, where reading would fault them all in.

#include <sys/types.h>

#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace vramcast {

class UntouchedPages {
 public:
  static constexpr std::uint64_t kPageBytes = 4096;

  // None is, unless all that stretch is private memory with no file behind it.
  UntouchedPages(pid_t process, std::uint64_t address, std::uint64_t bytes)
      : first_(address / kPageBytes) {
    const std::string folder = "/proc/" + std::to_string(process);
    if (!is_anonymous(folder, address, address + bytes)) return;
    entries_.resize((address + bytes + kPageBytes - 1) / kPageBytes - first_);
    std::ifstream map;
    map.rdbuf()->pubsetbuf(nullptr, 0);
    map.open(folder + "/pagemap", std::ios::binary);
    map.seekg(static_cast<std::streamoff>(first_ * sizeof(std::uint64_t)));
    map.read(reinterpret_cast<char*>(entries_.data()),
             static_cast<std::streamsize>(entries_.size() * sizeof(std::uint64_t)));
    if (!map) entries_.clear();
  }

  // Of the pages that some part of the stretch lies on.
  [[nodiscard]] double share_of(std::uint64_t address, std::uint64_t bytes) const {
    constexpr unsigned kPresentOrSwapped = 62;
    if (entries_.empty() || bytes == 0) return 0;
    const std::uint64_t begin = address / kPageBytes - first_;
    const std::uint64_t end = (address + bytes + kPageBytes - 1) / kPageBytes - first_;
    std::uint64_t count = 0;
    for (std::uint64_t i = begin; i < end; ++i)
      count += entries_[i] >> kPresentOrSwapped == 0 ? 1 : 0;
    return static_cast<double>(count) / static_cast<double>(end - begin);
  }

 private:
  static bool is_anonymous(const std::string& folder, std::uint64_t begin, std::uint64_t end) {
    std::ifstream maps(folder + "/maps");
    for (std::string line; begin < end && std::getline(maps, line);) {
      char* rest = nullptr;
      const std::uint64_t from = std::strtoull(line.c_str(), &rest, 16);
      const std::uint64_t to = std::strtoull(rest + 1, &rest, 16);
      if (to <= begin) continue;
      std::string rights;
      std::string unused;
      std::uint64_t inode = 1;
      std::istringstream(rest) >> rights >> unused >> unused >> inode;
      if (from > begin || rights != "rw-p" || inode != 0) return false;
      begin = to;
    }
    return begin >= end;
  }

  std::uint64_t first_;
  std::vector<std::uint64_t> entries_;
};

}  // namespace vramcast
