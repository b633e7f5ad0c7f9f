#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace vramcast::uploads {

// The short options of curl that take a value. Others can be run together before one, as in -sST.
inline constexpr std::string_view kCurlTakesValue = "AbcCdDeEFHKmoPQrtTuUwxXyYz";

// The options in a file for `curl -K`, as they would stand on a command line.
std::vector<std::string> words_in_curl_config(std::string_view text);

// The arguments of curl, and after them those of the files that they name with -K. One that is read
// from an open pipe is put back, for curl to read.
std::vector<std::string> with_curl_configs(std::span<const std::string_view> arguments);

// Up to `most` bytes. Nothing of what is not a regular file, since reading would use it up.
std::string start_of_file(const std::string& path, size_t most);

}  // namespace vramcast::uploads
