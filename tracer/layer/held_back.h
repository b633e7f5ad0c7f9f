#pragma once

#include <filesystem>
#include <vector>

namespace vramcast::layer {

// How the command's view of the files differed from the real ones when it ended.
struct HeldBack {
  std::vector<std::filesystem::path> written;  // files, links and empty folders
  std::vector<std::filesystem::path> removed;
};

}  // namespace vramcast::layer
