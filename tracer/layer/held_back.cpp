#include "tracer/layer/held_back.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "base/text.h"

namespace vramcast::layer {
namespace {

// "3 files written (out/a, out/b, ...)". Those in the current folder are the likeliest to matter.
std::string changes_text(std::span<const std::filesystem::path> paths, std::string_view verb) {
  constexpr size_t kMostNamed = 2;
  std::error_code ignored;
  const std::filesystem::path here = std::filesystem::current_path(ignored);
  std::vector<std::string> names;
  for (const auto& path : paths) {
    const std::filesystem::path relative = path.lexically_relative(here);
    names.push_back(relative.empty() || *relative.begin() == ".." ? path : relative);
  }
  std::stable_partition(names.begin(), names.end(),
                        [](const std::string& name) { return name[0] != '/'; });
  if (names.size() > kMostNamed) {
    names.resize(kMostNamed);
    names.emplace_back("...");
  }
  return fmt::format("{} {} ({})", counted(std::ssize(paths), "file"), verb, joined(names, ", "));
}

}  // namespace

std::string describe(const HeldBack& held_back) {
  std::vector<std::string> parts;
  if (!held_back.written.empty()) parts.push_back(changes_text(held_back.written, "written"));
  if (!held_back.removed.empty()) parts.push_back(changes_text(held_back.removed, "removed"));
  if (parts.empty()) return {};
  return fmt::format("held back {}; --keep PATH makes what is written there real",
                     joined(parts, " and "));
}

}  // namespace vramcast::layer
