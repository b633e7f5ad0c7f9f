#pragma once

#include <optional>

#include "tracer/guard/overlay.h"

namespace vramcast::guard {

// One intercepted call of the C library. While it lives, the calls that we make ourselves go
// straight through. It leaves errno alone, and allocates nothing unless it is active: a memory
// allocator may be reading its own settings.
class GuardedCall {
 public:
  using Path = std::filesystem::path;
  enum class Kind { kLooks, kChanges };

  explicit GuardedCall(Kind kind);
  GuardedCall(const GuardedCall&) = delete;
  GuardedCall& operator=(const GuardedCall&) = delete;
  ~GuardedCall();

  // The overlay's name for a path relative to an open folder. Nothing if the call is none of our
  // business.
  [[nodiscard]] std::optional<Path> locate(int folder, const char* path, bool follows_links) const;

  // Also for a path that is exempt.
  [[nodiscard]] std::optional<Path> locate_any(int folder, const char* path) const;

  // What to hand the real function in place of `path`, which lives as long as this.
  const char* for_looking(int folder, const char* path, bool follows_links);
  const char* for_writing(int folder, const char* path, bool follows_links, bool needs_content);
  // Call when that write has succeeded.
  void wrote() const;

  static Overlay& overlay();
  static Flags* flags();

 private:
  bool active_;
  Path substitute_;
  Path written_;
  bool is_new_ = false;
};

}  // namespace vramcast::guard
