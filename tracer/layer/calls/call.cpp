#include "tracer/layer/calls/call.h"

#include <fcntl.h>

#include <cerrno>

namespace vramcast::layer {

Place Call::locate(int folder, const std::string& path, bool follows) const {
  const Tree& tree = layer().tree();
  if (path.starts_with('/')) return tree.resolve(path, follows, tracee.id());
  const std::string link = folder == AT_FDCWD ? tracee.proc("cwd") : tracee.link_to(folder);
  if (path.empty()) return tree.resolve(link, true, tracee.id());
  const std::string at = link_text(link);
  if (!at.starts_with('/')) throw CallFailure{at.empty() ? EBADF : ENOTDIR};
  const std::string start = tree.path_of(at);
  Place place = tree.resolve(start + "/" + path, follows, tracee.id());
  place.is_diverted |= start != at;
  return place;
}

Place Call::locate(const Name& name, int at_flags) const {
  const int folder = name.folder == kNone ? AT_FDCWD : tracee.integer(name.folder);
  const Word address = name.path == kNone ? 0 : tracee.argument(name.path);
  if (address == 0 && folder == AT_FDCWD) throw CallFailure{EFAULT};
  const std::string path = address == 0 ? "" : tracee.text_at(address);
  if (path.empty() && address != 0 && (at_flags & AT_EMPTY_PATH) == 0) throw CallFailure{ENOENT};
  const bool follows =
      name.follows ? (at_flags & AT_SYMLINK_NOFOLLOW) == 0 : (at_flags & AT_SYMLINK_FOLLOW) != 0;
  return locate(folder, path, follows);
}

void Call::divert(const Place& place) const {
  if (!place.is_diverted) return;
  if (const int error = place.absence()) throw CallFailure{error};
  tracee.set_path(shape.name.path, place.at);
}

}  // namespace vramcast::layer
