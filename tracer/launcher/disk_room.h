#pragma once

// A want of room is the machine's trouble, and must not be taken for the program's failure.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

namespace vramcast {

// The room on the disk that holds the layer's files.
class DiskRoom {
 public:
  explicit DiskRoom(std::filesystem::path run_folder);

  // The last of it is left to the user's other jobs.
  [[nodiscard]] bool is_running_out() const;
  // Throws InputError.
  [[noreturn]] void refuse_as_full() const;

 private:
  [[nodiscard]] std::uintmax_t left() const;

  std::filesystem::path folder_;
  std::uintmax_t at_start_;
};

// For a program that failed with `error`, and printed to `output` or else to ours. Throws
// InputError if a disk or that output is full.
void refuse_if_room_ran_out(std::string_view error, const DiskRoom& disk,
                            std::optional<int> output);

}  // namespace vramcast
