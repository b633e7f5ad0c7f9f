#pragma once

// The files as the command sees them: the real tree, with a table of differences laid over it.
//
// A path here is absolute and has no link in it, and the root is the empty text. An entry of the
// table says that a path is gone, that it is the command's own and lies in the store, or that it is
// a real file or folder, perhaps from elsewhere. So renaming a real folder is two entries, however
// much it holds. An own folder holds only what the table says.
//
// The kernel knows none of this, so paths are resolved here, a name at a time. Other processes may
// change the real tree meanwhile, and the command sees that wherever it has changed nothing itself.

#include <sys/stat.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tracer/layer/touched_paths.h"

namespace vramcast::layer {

struct Entry {
  enum Kind { kGone, kOwn, kReal };
  Kind kind = kGone;
  std::string at;                       // where it really is
  bool covers_real = false;             // the real tree has something at this path
  pid_t downloaded_by = 0;              // the thread that made it while it was downloading
  std::optional<timespec> copied_time;  // the real file's, which a copy has until it is written
};

// What a path leads to.
struct Place {
  std::string path;
  std::string at;   // where it really is, or would be if it is kept
  mode_t type = 0;  // S_IFREG and so on; 0 if nothing is there
  ino_t inode = 0;
  off_t bytes = 0;  // if it is real
  bool is_own = false;
  bool is_kept = false;   // changes to it are real
  bool was_kept = false;  // it would be, but what is really there has been moved within the layer

  int error = 0;             // of the way there; a last name that is missing is none
  bool is_diverted = false;  // the kernel would not get there by the same words

  [[nodiscard]] bool exists() const { return type != 0; }
  [[nodiscard]] bool is_folder() const { return type == S_IFDIR; }
  // Why it cannot be used as something that exists, or 0.
  [[nodiscard]] int absence() const { return error != 0 || exists() ? error : ENOENT; }
};

struct Listed {
  std::string name;
  unsigned char type;  // DT_REG and so on
  ino_t inode;
};

// Where changes are real.
struct Exceptions {
  std::vector<std::string> kept;  // files and folders that the user named
  // Beginnings of the paths of vramcast's own files, or folders with a slash at the end. They are
  // left out of listings, so that a command that clears a folder does not take them along.
  std::vector<std::string> ours;
};

class Tree {
 public:
  Tree(const Exceptions& exceptions, TouchedPaths& touched);

  // `path` is absolute. `thread` is whom /proc/self stands for.
  [[nodiscard]] Place resolve(const std::string& path, bool follows, pid_t thread = 0) const;

  // What the command calls a real location, such as the kernel gives for an open file.
  [[nodiscard]] std::string path_of(const std::string& at) const;

  [[nodiscard]] std::vector<Listed> list(const Place& folder) const;
  [[nodiscard]] bool lists_differently(const Place& folder) const;
  // The kept paths that are within a folder.
  [[nodiscard]] std::vector<std::string> kept_within(const std::string& folder) const;

  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }
  [[nodiscard]] const Entry* find(const std::string& path) const;

  // Puts an entry at a place, where `covers_real` is worked out. Those within it stay.
  void set(const Place& place, Entry entry);
  // Leaves nothing at the place, and forgets the entries within it.
  void clear(const Place& place);
  // Forgets its entry and those within, so that the real tree shows.
  void reveal(const std::string& path);
  // With the entries within it. Nothing is at `to`.
  void move(const Place& from, const Place& to);

  // Python finds a new module, and a script its latest run, by the time of a folder.
  void note_change_of_name(const Place& place);
  [[nodiscard]] std::optional<timespec> time_of(const Place& folder) const;

  // After a real file or folder has been renamed for real.
  void relocate(const std::string& from, const std::string& to);
  [[nodiscard]] bool holds_ours(const std::string& folder) const;

  void note_new_current_folder() { ++touched_.generation; }

 private:
  // A path that is being resolved.
  struct Walk {
    std::vector<Place> way;          // from the root to where it has got
    std::vector<std::string> names;  // those that are left, in reverse
    bool is_diverted = false;
    int links = 0;
  };

  void advance(Walk& walk, bool follows, pid_t thread) const;
  void follow(Walk& walk, Place link) const;
  [[nodiscard]] Place step(const Place& folder, const std::string& name) const;
  [[nodiscard]] bool is_ours(const std::string& path) const;
  void insert(const std::string& path, Entry entry);
  Entry take(const std::string& path);
  [[nodiscard]] std::vector<std::string> paths_within(const std::string& folder) const;
  void cover(Covered covered);
  void count(const std::string& path, int change);

  std::map<std::string, Entry> entries_;
  std::map<std::string, std::string> paths_;  // by Entry::at
  std::map<std::string, bool> kept_from_;     // whether changes are real, from this path down
  std::map<std::string, timespec> folder_times_;
  std::vector<std::string> ours_;
  TouchedPaths& touched_;
};

std::string folder_of(const std::string& path);

}  // namespace vramcast::layer
