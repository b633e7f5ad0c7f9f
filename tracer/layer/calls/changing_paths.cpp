// Calls that name a file and may change it. One goes ahead as it is only if its file is kept.

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "tracer/layer/calls/call.h"

namespace vramcast::layer {
namespace {

void require(int error) {
  if (error != 0) throw CallFailure{error};
}

bool is_real(const Place& place) { return !place.is_own && !place.is_kept; }

void require_writable(const Place& place) {
  if (::access(place.at.c_str(), W_OK) != 0) throw CallFailure{errno};
}

// The tracee makes it itself, so that its own umask and arguments apply.
void create_by(const Call& call, const Place& place,
               const std::function<void(const std::string&)>& point_at) {
  if (place.is_kept && !place.is_diverted) return;
  long result = 0;
  require(call.layer().create(place, call.tracee.id(), [&](const std::string& at) {
    point_at(at);
    result = call.tracee.call();
    return result < 0 ? static_cast<int>(-result) : 0;
  }));
  call.tracee.answer(result);
}

void create(const Call& call, const Place& place) {
  create_by(call, place,
            [&](const std::string& at) { call.tracee.set_path(call.shape.name.path, at); });
}

void open_real_for_writing(const Call& call, Place& place, int flags) {
  require_writable(place);
  const Loan* loan = call.layer().loan_of(place.at);
  const bool truncates = (flags & O_TRUNC) != 0;
  if (!truncates && place.bytes > kLargestCopiedAtOnce && (loan == nullptr || !loan->is_copied)) {
    require(call.layer().lend(place));
    call.tracee.set_path(call.shape.name.path, place.at);
    call.tracee.set_argument(call.shape.flags, as_lent(flags));
    return call.tracee.answer(open_watched(call, flags));
  }
  require(call.layer().take_over(place, truncates ? 0 : kWholeFile));
  call.divert(place);
}

void open_existing(const Call& call, Place& place, int flags) {
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0;
  if ((flags & O_TMPFILE) == O_TMPFILE && !place.is_kept) {
    require(place.is_folder() ? 0 : ENOTDIR);
    return call.tracee.set_path(call.shape.name.path, call.layer().store().folder_for(place.path));
  }
  if (writes && place.type == S_IFREG && is_real(place))
    return open_real_for_writing(call, place, flags);
  call.divert(place);
  // Were another job to remove the file just now, it must not be made again.
  if (is_real(place) && call.shape.flags != kNone)
    call.tracee.set_argument(call.shape.flags,
                             call.tracee.argument(call.shape.flags) & ~Word{O_CREAT});
  // A folder may be changed through its descriptor, and then be listed.
  const bool is_watched = place.is_folder() ? !is_within(place.path, "/proc")
                                            : call.layer().loan_of(place.at) != nullptr;
  if (is_watched) call.tracee.answer(open_watched(call, flags));
}

bool is_by_descriptor(const Call& call) {
  const int path = call.shape.name.path;
  return path == kNone || call.tracee.argument(path) == 0 ||
         call.tracee.value_at<char>(call.tracee.argument(path)) == 0;
}

Place locate_entry(const Call& call, const Name& name) {
  // "link/" is the link to these calls, and "." is not theirs to change.
  std::string path = call.tracee.text_at(call.tracee.argument(name.path));
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  const std::string last = path.substr(path.rfind('/') + 1);
  require(path.empty() ? ENOENT : 0);
  require(last == "." || last == ".." ? EINVAL : 0);
  return call.locate(name.folder == kNone ? AT_FDCWD : call.tracee.integer(name.folder), path,
                     false);
}

}  // namespace

void on_open(const Call& call) {
  int flags = call.shape.flags == kNone ? O_CREAT | O_WRONLY | O_TRUNC : call.flags();
  if ((flags & O_PATH) != 0) flags &= O_NOFOLLOW | O_CLOEXEC;
  const bool must_be_new = (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL);
  const bool follows = (flags & O_NOFOLLOW) == 0 && !must_be_new;
  Place place = call.locate(call.shape.name, follows ? 0 : AT_SYMLINK_NOFOLLOW);
  if ((flags & O_CREAT) != 0 && (must_be_new || place.absence() != 0)) return create(call, place);
  // For reading, the kernel may get further than we did, as past a folder that we cannot search.
  if ((flags & (O_ACCMODE | O_TRUNC)) == 0 && place.absence() != 0) return call.divert(place);
  require(place.absence());
  open_existing(call, place, flags);
}

void on_make(const Call& call) { create(call, call.locate()); }

void on_bind(const Call& call) {
  Place place;
  if (!locate_socket(call, false, place)) return;
  require(place.exists() ? EADDRINUSE : 0);
  create_by(call, place, [&](const std::string& at) { divert_socket(call, at); });
}

void on_unlink(const Call& call) {
  const bool as_folder = (call.flags() & AT_REMOVEDIR) != 0;
  call.finish(call.layer().remove(locate_entry(call, call.shape.name), as_folder));
}

void on_remove_folder(const Call& call) {
  call.finish(call.layer().remove(locate_entry(call, call.shape.name), true));
}

void on_rename(const Call& call) {
  // As a file system that cannot exchange two names, so that the caller does it in steps.
  require((call.flags() & ~RENAME_NOREPLACE) != 0 ? EINVAL : 0);
  const Place from = locate_entry(call, call.shape.name);
  const Place to = locate_entry(call, call.shape.other);
  require(call.flags() != 0 && from.absence() == 0 && to.absence() == 0 ? EEXIST : 0);
  call.finish(call.layer().rename(from, to, call.tracee.id()));
}

void on_link(const Call& call) {
  call.finish(call.layer().link(call.locate(), call.locate(call.shape.other, 0), call.tracee.id()));
}

void on_truncate(const Call& call) {
  Place place = call.locate();
  const auto bytes = static_cast<off_t>(call.tracee.argument(1));
  require(bytes < 0 ? EINVAL : place.absence());
  if (is_real(place) && place.type == S_IFREG) {
    require_writable(place);
    require(call.layer().take_over(place, bytes));
  }
  call.divert(place);
}

// Modes, owners, times and extended attributes. They are not worth the copy of a large file, and a
// real folder has no copy, so those only seem to be changed.
void on_change_attributes(const Call& call) {
  Place place = call.locate();
  require(place.absence());
  if (is_by_descriptor(call)) {
    const std::string at =
        link_text(call.tracee.link_to(call.tracee.integer(call.shape.name.folder)));
    if (is_real(place) || (at != place.at && !is_within(place.path, "/proc"))) call.finish(0);
    return;
  }
  if (is_real(place)) {
    if (place.type != S_IFREG || place.bytes > kLargestCopiedAtOnce) return call.finish(0);
    require(call.layer().take_over(place));
  }
  call.divert(place);
}

// Our own call, from tracer/python/vramcast/downloads.py.
void on_download(const Call& call) {
  const Word cache = call.tracee.argument(0);
  if (cache == 0) {
    call.layer().begin_download(call.tracee.id());
  } else {
    call.layer().end_download(call.tracee.id(), call.tracee.text_at(cache));
  }
  call.finish(0);
}

}  // namespace vramcast::layer
