#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace vramcast::uploads {

struct Upload {
  std::string host;
  std::string what;  // "git push"
};

// What a program of this name would send, by its arguments. Nothing for a download, or for a
// program that is not known.
std::optional<Upload> upload_by(std::string_view program, std::span<const std::string_view> words);

}  // namespace vramcast::uploads
