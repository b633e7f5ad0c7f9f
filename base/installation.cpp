#include "base/installation.h"

#include <cstdlib>

namespace vramcast {

namespace fs = std::filesystem;

fs::path program_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

fs::path library_folder() { return program_folder().parent_path() / "lib" / "vramcast"; }

std::string python_for_workloads() {
  if (const auto chosen = environment_variable("VRAMCAST_PYTHON")) return *chosen;
  const fs::path beside = program_folder() / "python";
  return fs::exists(beside) ? beside.string() : "python3";
}

fs::path cache_folder() {
  if (const auto chosen = environment_variable("VRAMCAST_CACHE")) return fs::absolute(*chosen);
  if (const auto xdg = environment_variable("XDG_CACHE_HOME")) return fs::path(*xdg) / "vramcast";
  if (const auto home = environment_variable("HOME")) return fs::path(*home) / ".cache/vramcast";
  return program_folder().parent_path() / "var" / "cache" / "vramcast";
}

std::optional<fs::path> settings_folder() {
  if (const auto xdg = environment_variable("XDG_CONFIG_HOME")) return fs::path(*xdg) / "vramcast";
  if (const auto home = environment_variable("HOME")) return fs::path(*home) / ".config/vramcast";
  return std::nullopt;
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace vramcast
