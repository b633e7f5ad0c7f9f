#include "tracer/guard/overlay.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "tracer/guard/checkpoint_files.h"

namespace vramcast::guard {
namespace {

namespace fs = std::filesystem;

fs::file_type type_of(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type();
}

bool is_file(const fs::path& path) {
  return type_of(path) == fs::file_type::regular || type_of(path) == fs::file_type::symlink;
}

bool is_folder(const fs::path& path) { return type_of(path) == fs::file_type::directory; }

int result_of(int status) { return status == 0 ? 0 : errno; }

int copy_over(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::remove(to, error);
  fs::copy(from, to, fs::copy_options::copy_symlinks, error);
  return error.value();
}

}  // namespace

bool Overlay::covers(const Path& path) const {
  return !path.native().starts_with(ledger_.folder().parent_path().native() + "/") &&
         !is_exempt(path);
}

bool Overlay::is_hidden(const Path& path) const { return ledger_.has(Mark::kGone, path); }

fs::path Overlay::moved_to(const Path& path) const {
  return ledger_.has(Mark::kKept, path) ? ledger_.stand_in(path) : Path();
}

bool Overlay::must_keep(const Path& path, Threat threat) const {
  if (ledger_.has(Mark::kKept, path)) return true;
  if (!is_file(path) || ledger_.has(Mark::kMade, path)) return false;
  return ledger_.has(Mark::kDeclared, path) || is_checkpoint(path) ||
         (threat == Threat::kRemoval && is_beside_checkpoint(path));
}

bool Overlay::holds_what_must_be_kept(const Path& folder) const {
  std::error_code error;
  for (fs::recursive_directory_iterator one(folder, error), end; one != end; one.increment(error)) {
    if (must_keep(one->path(), Threat::kOverwrite)) return true;
  }
  return false;
}

std::vector<fs::path> Overlay::visible_in(const Path& folder) const {
  std::vector<Path> paths;
  std::error_code error;
  for (fs::directory_iterator one(folder, error), end; one != end; one.increment(error)) {
    if (!is_hidden(one->path())) paths.push_back(one->path());
  }
  return paths;
}

void Overlay::keep(const Path& path, bool hidden) {
  flags_.anything_diverted = true;
  ledger_.set(Mark::kKept, path);
  if (hidden) {
    ledger_.set(Mark::kGone, path);
    ::unlink(ledger_.stand_in(path).c_str());
  } else {
    ledger_.clear(Mark::kGone, path);
  }
}

fs::path Overlay::prepare_to_write(const Path& path, bool needs_content) {
  if (is_hidden(path.parent_path())) return ledger_.stand_in(path.parent_path()) / "nowhere";
  if (!must_keep(path, Threat::kOverwrite)) return {};
  Path stand_in = ledger_.stand_in(path);
  if (needs_content && !ledger_.has(Mark::kKept, path)) copy_over(path, stand_in);
  keep(path, /*hidden=*/false);
  return stand_in;
}

void Overlay::note_written(const Path& path, bool is_new) {
  if (is_new) ledger_.set(Mark::kMade, path);
  if (flags_.device_in_use && ledger_.has(Mark::kMade, path)) ledger_.set(Mark::kSuspect, path);
}

int Overlay::make_folder(const Path& path, mode_t mode) {
  if (is_hidden(path.parent_path())) return ENOENT;
  if (is_hidden(path) && is_folder(path)) {
    ledger_.clear(Mark::kGone, path);
    ledger_.clear(Mark::kKept, path);
    return 0;
  }
  if (::mkdir(path.c_str(), mode) != 0) return errno;
  note_written(path, /*is_new=*/true);
  return 0;
}

int Overlay::remove_file(const Path& path) {
  if (is_hidden(path)) return ENOENT;
  if (must_keep(path, Threat::kRemoval)) {
    keep(path, /*hidden=*/true);
    return 0;
  }
  if (is_folder(path)) return EISDIR;
  ledger_.clear(Mark::kMade, path);
  ledger_.clear(Mark::kSuspect, path);
  return result_of(::unlink(path.c_str()));
}

int Overlay::remove_folder(const Path& path) {
  if (is_hidden(path)) return ENOENT;
  std::error_code ignored;
  if (is_folder(path) && fs::is_empty(path, ignored)) {
    ledger_.clear(Mark::kMade, path);
    ledger_.clear(Mark::kSuspect, path);
  }
  const int error = result_of(::rmdir(path.c_str()));
  if (error != ENOTEMPTY || !visible_in(path).empty()) return error;
  keep(path, /*hidden=*/true);
  return 0;
}

int Overlay::rename_really(const Path& from, const Path& to) {
  const bool is_suspect = ledger_.has(Mark::kSuspect, from);
  // A file that the command has replaced is no more ours to remove than one that it has rewritten.
  const bool replaces_theirs = is_file(to) && !ledger_.has(Mark::kMade, to);
  const bool replaces_ours = ledger_.has(Mark::kMade, to);
  ledger_.clear(Mark::kMade, to);
  ledger_.clear(Mark::kSuspect, to);
  if (const int error = result_of(std::rename(from.c_str(), to.c_str()))) {
    if (replaces_ours) note_written(to, /*is_new=*/true);
    return error;
  }
  if (replaces_theirs) {
    ledger_.clear(Mark::kMade, to);
    ledger_.clear(Mark::kSuspect, to);
  } else if (is_suspect ||
             (is_folder(to) && flags_.device_in_use && ledger_.has(Mark::kMade, to))) {
    ledger_.set(Mark::kSuspect, to);
  }
  return 0;
}

int Overlay::rename_by_entries(const Path& from, const Path& to) {
  if (to.native().starts_with(from.native() + "/")) return EINVAL;
  if (const int error = make_folder(to, ACCESSPERMS); error != 0 && error != EEXIST) return error;
  if (!visible_in(to).empty()) return ENOTEMPTY;
  for (const Path& entry : visible_in(from)) {
    if (const int error = rename(entry, to / entry.filename())) return error;
  }
  return remove_folder(from);
}

int Overlay::rename(const Path& from, const Path& to) {
  if (is_hidden(from) || is_hidden(to.parent_path())) return ENOENT;
  if (from == to) return result_of(std::rename(from.c_str(), to.c_str()));
  if (is_folder(from)) {
    // What the command has written in a folder of the user's must also be found again.
    const bool is_plain = !is_hidden(to) && !holds_what_must_be_kept(from) &&
                          (ledger_.has(Mark::kMade, from) || !flags_.device_in_use);
    return is_plain ? rename_really(from, to) : rename_by_entries(from, to);
  }
  if (!is_file(from) || is_folder(to)) return rename_really(from, to);

  const bool is_weights = ledger_.has(Mark::kDeclared, from) || is_checkpoint(from);
  if (is_weights) declare_checkpoint(to);
  const bool keeps_source = must_keep(from, Threat::kRemoval);
  const bool keeps_target = must_keep(to, Threat::kOverwrite);
  if (!keeps_source && !keeps_target) return rename_really(from, to);

  const Path source = ledger_.has(Mark::kKept, from) ? ledger_.stand_in(from) : from;
  if (const int error = copy_over(source, keeps_target ? ledger_.stand_in(to) : to)) return error;
  if (keeps_target) {
    keep(to, /*hidden=*/false);
  } else {
    ledger_.set(Mark::kMade, to);
    ledger_.set(Mark::kSuspect, to);
  }
  // The copy will not outlast the run, so a file of the user's must.
  if (keeps_source || !ledger_.has(Mark::kMade, from)) {
    keep(from, /*hidden=*/true);
    return 0;
  }
  return remove_file(from);
}

}  // namespace vramcast::guard
