#pragma once

#include <filesystem>

#include "base/file.h"

namespace vramcast {

// The kernels that Triton and Inductor compile on the virtual device. Neither checks what it
// reads back, and a damaged file would fail the user's program. So the last run to end lists each
// file's size and time, and the first to start empties the cache if one has changed since.
class CompiledCache {
 public:
  explicit CompiledCache(std::filesystem::path folder);
  CompiledCache(const CompiledCache&) = delete;
  CompiledCache& operator=(const CompiledCache&) = delete;
  ~CompiledCache();

  [[nodiscard]] bool was_damaged() const { return was_damaged_; }

 private:
  [[nodiscard]] bool is_alone() const;

  std::filesystem::path folder_;
  File lock_;
  bool was_damaged_ = false;
};

}  // namespace vramcast
