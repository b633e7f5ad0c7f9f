#pragma once

// Where a command's result goes. Nothing of the user's is overwritten: an earlier result is moved
// aside, and any other file is refused.

#include <filesystem>
#include <optional>
#include <string_view>

namespace vramcast {

struct OutputKind {
  const char* name;  // "trace"
  bool (*is_one)(const std::filesystem::path& path);
  const char* flag = "-o";
};

// The absolute path. Throws InputError if something is there that is not of this kind.
std::filesystem::path checked_output(const std::filesystem::path& output, const OutputKind& kind);

// Renames what is at `output` to NAME.1, or the next number that is free, and returns that. An
// empty file is one that was made to receive the result, as by mktemp, and stays.
std::optional<std::filesystem::path> move_aside(const std::filesystem::path& output);

// A file that gets its name only once it is whole.
class OutputFile {
 public:
  OutputFile(const std::filesystem::path& output, const OutputKind& kind);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  [[nodiscard]] const std::filesystem::path& partial() const { return partial_; }

  // Returns where an earlier result went.
  std::optional<std::filesystem::path> finish();

 private:
  std::filesystem::path output_, partial_;
};

}  // namespace vramcast
