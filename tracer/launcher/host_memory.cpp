#include "tracer/launcher/host_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <vector>

namespace vramcast {
namespace {

namespace fs = std::filesystem;
using Figures = std::map<std::string, std::int64_t>;

// Lines of a name and a number, as in /proc/meminfo. The kernel's files have no size to ask for.
Figures figures_in(const fs::path& path) {
  Figures figures;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::string name;
    std::int64_t number = 0;
    if (std::istringstream(line) >> name >> number) figures[name] = number;
  }
  return figures;
}

// 0 for a file that is missing, or says "max".
std::int64_t number_in(const fs::path& path) {
  std::int64_t number = 0;
  std::ifstream(path) >> number;
  return number;
}

// A program can fill some gigabytes a second, and is looked at twenty times in one.
bool is_low(std::int64_t left, std::int64_t total) {
  return total > 0 && left < std::min(mebibytes(1024).count(), total / 16);
}

// Ours and those around it, under either version of control groups.
std::vector<fs::path> control_groups() {
  std::vector<fs::path> groups;
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const bool is_first_version = line.find(":memory:") != std::string::npos;
    if (!is_first_version && !line.starts_with("0::")) continue;
    groups.emplace_back(is_first_version ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup");
    for (const fs::path& part : fs::path(line.substr(line.rfind(':') + 1)).relative_path()) {
      groups.push_back(groups.back() / part);
    }
  }
  return groups;
}

struct HostRoom {
  std::int64_t left, total;
};

// Of the machine, and of each control group that has a limit.
std::vector<HostRoom> rooms() {
  static const std::vector<fs::path> groups = control_groups();
  std::vector<HostRoom> all;
  Figures machine = figures_in("/proc/meminfo");
  if (machine.contains("MemAvailable:")) {
    all.push_back({machine["MemAvailable:"] * 1024, machine["MemTotal:"] * 1024});
  }
  for (const fs::path& group : groups) {
    const std::int64_t limit =
        std::max(number_in(group / "memory.max"), number_in(group / "memory.limit_in_bytes"));
    if (limit == 0) continue;
    // Cached files count against the limit too, but give way.
    Figures used = figures_in(group / "memory.stat");
    const std::int64_t held = used.contains("total_rss") ? used["total_rss"] + used["total_shmem"]
                                                         : used["anon"] + used["shmem"];
    all.push_back({limit - held, limit});
  }
  return all;
}

}  // namespace

bool host_memory_is_running_out() {
  return std::ranges::any_of(rooms(), [](HostRoom room) { return is_low(room.left, room.total); });
}

Bytes host_memory_left() {
  Bytes least = kLargestSize;
  for (const HostRoom room : rooms()) least = std::min(least, Bytes(room.left));
  return least;
}

Bytes host_memory_of(std::span<const pid_t> processes, bool exactly) {
  std::int64_t kibibytes = 0;
  for (const pid_t process : processes) {
    Figures own = exactly ? figures_in(fmt::format("/proc/{}/smaps_rollup", process)) : Figures();
    if (own.contains("Pss_Anon:")) {
      kibibytes += own["Pss_Anon:"] + own["Pss_Shmem:"];
      continue;
    }
    own = figures_in(fmt::format("/proc/{}/status", process));
    kibibytes += own.contains("RssAnon:") ? own["RssAnon:"] + own["RssShmem:"] : own["VmRSS:"];
  }
  return Bytes(kibibytes * 1024);
}

}  // namespace vramcast
