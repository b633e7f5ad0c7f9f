#pragma once

#include <cstdio>
#include <optional>
#include <string>
#include <utility>

namespace vramcast {

using Version = std::pair<int, int>;

// The first two numbers of "2.11.0+cu128".
inline std::optional<Version> parse_version(const std::string& text) {
  Version version;
  if (std::sscanf(text.c_str(), "%4d.%4d", &version.first, &version.second) != 2) return {};
  return version;
}

}  // namespace vramcast
