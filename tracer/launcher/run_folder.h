#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>

#include "base/file.h"

namespace vramcast {

// The scratch folder of one run, which holds the layer's files. If we are killed, a process of our
// own is left to remove it.
class RunFolder {
 public:
  RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  // It has no link in it.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::optional<ScratchFolder> folder_;
  std::filesystem::path path_;
  pid_t survivor_ = -1;
  int lifeline_ = -1;
};

}  // namespace vramcast
