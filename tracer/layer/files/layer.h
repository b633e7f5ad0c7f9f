#pragma once

// What the command does to files, done to the Tree instead. Each change checks what the kernel
// would, and returns 0 or the errno. None touches a real file that is not kept.

#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <utility>

#include "tracer/layer/command_guard.h"
#include "tracer/layer/files/store.h"
#include "tracer/layer/files/tree.h"
#include "tracer/layer/held_back.h"

namespace vramcast::layer {

// A real file of up to this size is copied when it is opened for writing. A larger one is lent.
inline constexpr off_t kLargestCopiedAtOnce = 1 << 20;
inline constexpr off_t kWholeFile = std::numeric_limits<off_t>::max();

// A real file that the command believes it has open for writing. It is copied at the first write.
// The copy exists from the start, empty, since the file must seem to keep its inode.
struct Loan {
  std::string copy;
  dev_t device;
  ino_t inode;
  bool is_copied = false;
};

class Layer {
 public:
  // `run_folder` has no link in its path.
  Layer(const std::filesystem::path& run_folder, Exceptions exceptions);

  // What kLayerVariable is to be.
  static std::filesystem::path shared_file(const std::filesystem::path& run_folder);

  [[nodiscard]] Tree& tree() { return tree_; }
  [[nodiscard]] CommandGuard& commands() { return commands_; }
  [[nodiscard]] const Store& store() const { return store_; }

  // `make` is given the real location for something new, and returns 0 or an errno.
  int create(Place place, pid_t thread, const std::function<int(const std::string&)>& make);
  int remove(const Place& place, bool as_folder);
  int rename(const Place& from, Place to, pid_t thread);
  int link(const Place& from, const Place& to, pid_t thread);

  // Makes a real file the command's own, and updates `place`.
  int take_over(Place& place, off_t most_bytes = kWholeFile);

  int lend(const Place& place);
  // By its real location.
  [[nodiscard]] const Loan* loan_of(const std::string& at) const;
  [[nodiscard]] bool has_loans() const { return !loans_.empty(); }
  int copy_lent(const std::string& at, off_t most_bytes = kWholeFile);
  void note_write_lock() { touched_->has_write_locks = true; }
  // Is called when one has been copied, since processes may still hold the real file.
  void on_copy(std::function<void()> listener) { on_copy_ = std::move(listener); }

  // What the thread makes between the two, within `cache`, becomes real. An empty one gives up.
  void begin_download(pid_t thread) { downloading_.insert(thread); }
  void end_download(pid_t thread, const std::string& cache);

  [[nodiscard]] HeldBack held_back() const;
  // Moves what the command made into a folder, which another layer can show as if it were real.
  void hand_on(const std::filesystem::path& folder) &&;
  void inherit(const std::filesystem::path& folder);
  // Whether a file could not be copied for want of room.
  [[nodiscard]] bool ran_out_of_room() const { return ran_out_of_room_; }

 private:
  struct Unmap {
    void operator()(TouchedPaths* touched) const;
  };

  [[nodiscard]] int may_change_folder_of(const Place& place) const;
  [[nodiscard]] int may_replace(const Place& from, const Place& to) const;
  // Frees a place that was kept, and updates it. What the command had moved away from there would
  // be lost with its new name, so it becomes NAME.1.
  void keep_again(Place& place);
  [[nodiscard]] pid_t downloader(pid_t thread) const;
  int copy(const std::string& from, const std::string& to, off_t most_bytes = kWholeFile);
  // Puts what the command sees at a place into the real tree.
  int land(const Place& place);
  int land_file(const Place& place);

  Store store_;
  std::unique_ptr<TouchedPaths, Unmap> touched_;
  Tree tree_;
  CommandGuard commands_;
  std::map<std::string, Loan> loans_;
  std::function<void()> on_copy_;
  std::set<pid_t> downloading_;
  bool ran_out_of_room_ = false;
};

}  // namespace vramcast::layer
