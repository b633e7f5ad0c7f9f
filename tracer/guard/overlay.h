#pragma once

// The file system as the traced command sees it. A checkpoint that was there before never changes:
// writing it makes a stand-in, and removing it only hides it. Everything else really happens, and
// new files are marked so that the launcher can remove the checkpoints among them.
//
// Paths are absolute, with no links in their folders. Results are 0 or an errno.

#include "tracer/guard/ledger.h"

namespace vramcast::guard {

class Overlay {
 public:
  using Path = std::filesystem::path;

  Overlay(Ledger ledger, Flags& flags) : ledger_(std::move(ledger)), flags_(flags) {}

  [[nodiscard]] bool covers(const Path& path) const;
  [[nodiscard]] bool is_hidden(const Path& path) const;

  // Where the file really is, if that is elsewhere. A hidden one is at a path that does not exist.
  [[nodiscard]] Path moved_to(const Path& path) const;

  // Likewise, before it is written or its attributes are changed.
  Path prepare_to_write(const Path& path, bool needs_content);

  // After a write that really happened.
  void note_written(const Path& path, bool is_new);

  void declare_checkpoint(const Path& path) { ledger_.set(Mark::kDeclared, path); }

  int make_folder(const Path& path, mode_t mode);
  int remove_file(const Path& path);
  int remove_folder(const Path& path);
  int rename(const Path& from, const Path& to);

 private:
  enum class Threat { kOverwrite, kRemoval };
  [[nodiscard]] bool must_keep(const Path& path, Threat threat) const;
  [[nodiscard]] bool holds_what_must_be_kept(const Path& folder) const;
  [[nodiscard]] std::vector<Path> visible_in(const Path& folder) const;
  void keep(const Path& path, bool hidden);
  int rename_really(const Path& from, const Path& to);
  int rename_by_entries(const Path& from, const Path& to);

  Ledger ledger_;
  Flags& flags_;
};

}  // namespace vramcast::guard
