#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace vramcast::layer {

// How the command's view of the files differed from the real ones when it ended.
struct HeldBack {
  std::vector<std::filesystem::path> written;  // files and links, and folders that were moved
  std::vector<std::filesystem::path> removed;  // a folder stands for all that it held
};

// As one line, with how to keep it. Empty if the command changed no file.
std::string describe(const HeldBack& held_back);

}  // namespace vramcast::layer
