#pragma once

// What the command has done to files, in a folder that all of its processes and the launcher
// share. Each mark is a link that names the file.

#include <filesystem>
#include <vector>

namespace vramcast::guard {

inline constexpr const char* kLedgerVariable = "VRAMCAST_FILES";
inline constexpr const char* kFlagsFile = "flags";

// The content of that file, which each process maps, so that most calls need look no further.
struct Flags {
  bool device_in_use;
  bool anything_diverted;
};

enum class Mark {
  // By inode, so that they follow a file that is moved and never pass to another of its name.
  kMade,     // by the command
  kSuspect,  // made, and written since the device came into use
  // By path.
  kDeclared,  // torch.save was given this name
  kKept,      // the command believes that it has changed this, and has not
  kGone,      // it believes that it has removed this
};

class Ledger {
 public:
  explicit Ledger(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // For the launcher, before the command starts.
  void create() const;

  [[nodiscard]] bool has(Mark mark, const std::filesystem::path& path) const;
  void set(Mark mark, const std::filesystem::path& path) const;
  void clear(Mark mark, const std::filesystem::path& path) const;
  [[nodiscard]] std::vector<std::filesystem::path> all(Mark mark) const;

  // Where the command's own version of a kept file is.
  [[nodiscard]] std::filesystem::path stand_in(const std::filesystem::path& path) const;

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

 private:
  [[nodiscard]] std::filesystem::path folder_of(Mark mark) const;
  // Empty for a mark by inode on a file that is not there.
  [[nodiscard]] std::filesystem::path link_of(Mark mark, const std::filesystem::path& path) const;

  std::filesystem::path folder_;
};

// Removes the checkpoints that the command made once the device was in use, and returns them.
std::vector<std::filesystem::path> discard_new_checkpoints(const Ledger& ledger);

}  // namespace vramcast::guard
