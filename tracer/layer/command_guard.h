#pragma once

// Once training has begun, a traced program starts only the commands that are known to be harmless.
//
// Scripts end by powering the machine off, submitting a job or sending mail, and none of that is a
// change to a file, which the layer would hold back. A command is harmless if all that it can do is
// to read, to write files, or to start other commands, which are then judged in their turn.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace vramcast::layer {

class CommandGuard {
 public:
  // The traced process makes that file at its first step.
  void guard_from(std::filesystem::path sign) { sign_ = std::move(sign); }

  // Whether that program may start now. One that may not is noted.
  bool allows(const std::filesystem::path& program);

  // Each name once.
  [[nodiscard]] const std::vector<std::string>& skipped() const { return skipped_; }

 private:
  std::optional<std::filesystem::path> sign_;
  std::vector<std::string> skipped_;
};

}  // namespace vramcast::layer
