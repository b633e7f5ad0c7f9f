#pragma once

// A system call that the filter caught, and what is done about each kind. call_table.cpp says which
// call is of which kind.

#include <map>
#include <utility>

#include "tracer/layer/calls/tracee.h"
#include "tracer/layer/files/layer.h"

namespace vramcast::layer {

inline constexpr int kNone = -1;

// Which of a call's arguments name a file. With no `path`, `folder` is the open file itself.
struct Name {
  int folder = kNone;
  int path = kNone;
  bool follows = true;  // a link at its end; the AT_ flags may say otherwise
};

// Which arguments are what.
struct Shape {
  Name name, other;
  int flags = kNone;
};

// What lasts from one call to the next.
struct CallState {
  Layer& layer;
  // The filter cannot see what a descriptor is, only its number. So those that need attention, of
  // changed folders and lent files, are moved up to this number or above.
  int first_watched;
  // What is still to be read of a folder, by process and descriptor.
  std::map<std::pair<pid_t, int>, std::deque<Listed>> listings;
  std::uint64_t made_up_bytes = 0;  // written so far
};

struct Call {
  Tracee& tracee;
  const Shape& shape;
  CallState& state;

  [[nodiscard]] Layer& layer() const { return state.layer; }
  [[nodiscard]] int flags() const { return shape.flags == kNone ? 0 : tracee.integer(shape.flags); }

  // `folder` is a descriptor or AT_FDCWD.
  [[nodiscard]] Place locate(int folder, const std::string& path, bool follows) const;
  [[nodiscard]] Place locate(const Name& name, int at_flags) const;
  // The call's first name, with its flags taken as AT_ flags.
  [[nodiscard]] Place locate() const { return locate(shape.name, flags()); }

  // Points the first name at where the file really is. Throws CallFailure if it is nowhere.
  void divert(const Place& place) const;
  // The call succeeds or fails as a change to the layer did.
  void finish(int error) const { tracee.answer(-error); }
};

// reading_paths.cpp
void on_look(const Call& call);
void on_status(const Call& call);
void on_read_link(const Call& call);
void on_change_folder(const Call& call);
void on_get_folder(const Call& call);
void on_execute(const Call& call);
void on_connect(const Call& call);
// Returns false for an address that is not a path.
bool locate_socket(const Call& call, bool follows, Place& place);
void divert_socket(const Call& call, const std::string& at);

// changing_paths.cpp
void on_open(const Call& call);
void on_make(const Call& call);
void on_bind(const Call& call);
void on_unlink(const Call& call);
void on_remove_folder(const Call& call);
void on_rename(const Call& call);
void on_link(const Call& call);
void on_truncate(const Call& call);
void on_change_attributes(const Call& call);
void on_download(const Call& call);

// watched_descriptors.cpp
// Makes the call, an open, and moves what it returns to a watched number.
long open_watched(const Call& call, int flags);
void on_duplicate(const Call& call);
void on_control(const Call& call);
void on_list(const Call& call);
void on_seek_or_close(const Call& call);
void on_set_limit(const Call& call);

// lent_files.cpp
// A lent file is open only for reading, with a flag that means nothing then.
int as_lent(int flags);
bool is_lent(const Call& call, int descriptor);
// Gives the tracee the copy of a lent file, and has it start its call anew.
void redeem(const Call& call, int descriptor, off_t most_bytes = kWholeFile);
void on_write(const Call& call);
void on_resize(const Call& call);
void on_map(const Call& call);
void on_lock(const Call& call);
// Puts copies in the place of the lent files that a process has open or mapped.
void swap_in_copies(Tracee& tracee, const Layer& layer);
// Whether the fault was a first write to the mapping of a lent file, and is mended.
bool mend_fault(Tracee& tracee, Layer& layer, Word address);

// junk_writes.cpp
inline constexpr std::uint32_t kLargeWrite = 1 << 16;
void on_large_write(const Call& call);
void on_copy_in_kernel(const Call& call);

}  // namespace vramcast::layer
