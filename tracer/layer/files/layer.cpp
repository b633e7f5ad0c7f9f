#include "tracer/layer/files/layer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/file.h"
#include "base/input_error.h"

namespace vramcast::layer {
namespace {

namespace fs = std::filesystem;

int errno_of(int status) { return status < 0 ? errno : 0; }

TouchedPaths* map_new_table(const fs::path& path) {
  // Written out, since a full disk would otherwise show as a crash at the first change.
  File file(path, O_RDWR | O_CREAT | O_EXCL);
  file.write(std::string(sizeof(TouchedPaths), '\0'));
  void* mapped = ::mmap(nullptr, sizeof(TouchedPaths), PROT_READ | PROT_WRITE, MAP_SHARED,
                        file.descriptor(), 0);
  if (mapped == MAP_FAILED)
    throw InputError("cannot map {}: {}", path.string(), std::strerror(errno));
  return static_cast<TouchedPaths*>(mapped);
}

Exceptions with_own_folders(Exceptions exceptions, const fs::path& run_folder) {
  exceptions.ours.insert(exceptions.ours.end(), {run_folder, Store::in_memory(run_folder)});
  return exceptions;
}

// The command may have made the folders above a kept path in the layer alone.
void make_real_folder_for(const Place& place) {
  std::error_code ignored;
  fs::create_directories(folder_of(place.path), ignored);
}

}  // namespace

void Layer::Unmap::operator()(TouchedPaths* touched) const { ::munmap(touched, sizeof(*touched)); }

Layer::Layer(const fs::path& run_folder, Exceptions exceptions)
    : store_(run_folder),
      touched_(map_new_table(shared_file(run_folder))),
      tree_(with_own_folders(std::move(exceptions), run_folder), *touched_) {
  for (const char* path : {"", "/dev/shm"})
    touched_->count(PathHash() + store_.folder_for(path), 1);
}

fs::path Layer::shared_file(const fs::path& run_folder) { return run_folder / "touched"; }

pid_t Layer::downloader(pid_t thread) const { return downloading_.contains(thread) ? thread : 0; }

int Layer::may_change_folder_of(const Place& place) const {
  if (place.path.empty()) return EBUSY;
  const Place folder = tree_.resolve(folder_of(place.path) + "/", true);
  return folder.is_folder() ? errno_of(::access(folder.at.c_str(), W_OK | X_OK)) : 0;
}

int Layer::copy(const std::string& from, const std::string& to, off_t most_bytes) {
  const int error = copy_entry(from, to, most_bytes);
  ran_out_of_room_ |= error == ENOSPC || error == EDQUOT;
  return error;
}

void Layer::keep_again(Place& place) {
  if (!place.was_kept) return;
  if (tree_.holds_ours(place.path)) {
    // The trace is being written in it, so it stays. If it was only emptied, it will do again.
    if (tree_.path_of(place.path) == place.path) place.type = S_IFDIR;
    return;
  }
  std::error_code error;
  if (fs::exists(fs::symlink_status(place.path, error))) {
    const auto aside = [&](int number) { return place.path + "." + std::to_string(number); };
    int number = 1;
    while (fs::exists(fs::symlink_status(aside(number), error))) ++number;
    if (::rename(place.path.c_str(), aside(number).c_str()) != 0) return;
    tree_.relocate(place.path, aside(number));
  }
  tree_.reveal(place.path);
  place.at = place.path;
  place.is_kept = true;
}

int Layer::create(Place place, pid_t thread, const std::function<int(const std::string&)>& make) {
  if (place.error != 0) return place.error;
  if (place.exists()) return EEXIST;
  keep_again(place);
  if (place.is_folder()) {
    tree_.reveal(place.path);
    return 0;
  }
  if (place.is_kept) {
    if (place.is_diverted) make_real_folder_for(place);
    return make(place.at);
  }
  if (const int error = may_change_folder_of(place)) return error;
  const std::string at = store_.new_place(place.path);
  if (const int error = make(at)) return error;
  tree_.set(place, {.kind = Entry::kOwn, .at = at, .downloaded_by = downloader(thread)});
  tree_.note_change_of_name(place);
  return 0;
}

int Layer::remove(const Place& place, bool as_folder) {
  if (const int error = place.absence()) return error;
  if (place.is_folder() != as_folder) return as_folder ? ENOTDIR : EISDIR;
  if (as_folder && !tree_.list(place).empty()) return ENOTEMPTY;
  if (place.is_kept) {
    const int error = errno_of(::remove(place.at.c_str()));
    // A folder may still hold what the command has moved out of it, or our own files.
    if (error != ENOTEMPTY) return error;
  }
  if (const int error = may_change_folder_of(place)) return error;
  tree_.clear(place);
  tree_.note_change_of_name(place);
  if (place.is_own) ::remove(place.at.c_str());
  return 0;
}

int Layer::may_replace(const Place& from, const Place& to) const {
  if (store_.folder_for(from.path) != store_.folder_for(to.path)) return EXDEV;
  if (is_within(to.path, from.path)) return EINVAL;
  if (is_within(from.path, to.path)) return ENOTEMPTY;
  if (to.exists() && to.is_folder() != from.is_folder()) return to.is_folder() ? EISDIR : ENOTDIR;
  if (to.is_folder() && !tree_.list(to).empty()) return ENOTEMPTY;
  const int error = may_change_folder_of(from);
  return error != 0 ? error : may_change_folder_of(to);
}

int Layer::rename(const Place& from, Place to, pid_t thread) {
  if (const int error = from.absence() != 0 ? from.absence() : to.error) return error;
  if (from.path == to.path || (from.is_own && to.is_own && from.inode == to.inode)) return 0;
  if (const int error = may_replace(from, to)) return error;
  // To move it back is only to show it again.
  if (to.was_kept && from.at != to.path) {
    keep_again(to);
    to.was_kept = false;
    to.type = 0;
    return rename(tree_.resolve(from.path, false), to, thread);
  }
  if (from.is_kept && to.is_kept) {
    make_real_folder_for(to);
    return errno_of(::rename(from.at.c_str(), to.at.c_str()));
  }
  // What leaves a kept place really stays there, since its new name will be thrown away.
  if (to.is_folder()) tree_.clear(to);
  std::vector<Place> left;
  for (const std::string& path : tree_.kept_within(from.path))
    left.push_back(tree_.resolve(path, false));
  tree_.move(from, to);
  for (const Place& kept : left) {
    if (kept.is_kept && kept.absence() == 0) tree_.set(kept, {});
  }
  tree_.note_change_of_name(from);
  tree_.note_change_of_name(to);
  if (to.is_own) ::remove(to.at.c_str());
  if (downloader(thread) != 0 && from.is_own) {
    Entry entry = *tree_.find(to.path);
    entry.downloaded_by = thread;
    tree_.set(to, std::move(entry));
  }
  for (const std::string& path :
       to.is_kept || to.was_kept ? std::vector{to.path} : tree_.kept_within(to.path)) {
    const Place arrived = tree_.resolve(path, false);
    if (arrived.absence() != 0 || arrived.is_kept) continue;
    if (const int error = land(arrived)) return error;
    tree_.reveal(path);
  }
  return 0;
}

int Layer::link(const Place& from, const Place& to, pid_t thread) {
  if (const int error = from.absence()) return error;
  if (from.is_folder()) return EPERM;
  const bool is_open_file = is_within(from.path, "/proc");
  const auto linked = [&](const std::string& source, const std::string& at) {
    const int follows = is_open_file ? AT_SYMLINK_FOLLOW : 0;
    return errno_of(::linkat(AT_FDCWD, source.c_str(), AT_FDCWD, at.c_str(), follows));
  };
  // A name in one world for a file of the other would let writes cross over.
  if (!is_open_file && from.is_kept != to.is_kept) {
    return create(to, thread, [&](const std::string& at) { return copy(from.at, at); });
  }
  if (from.is_own || from.is_kept || from.bytes <= kLargestCopiedAtOnce) {
    return create(to, thread, [&](const std::string& at) {
      Place source = from;
      const int error = from.is_own || from.is_kept ? 0 : take_over(source);
      return error != 0 ? error : linked(source.at, at);
    });
  }
  const int error = create(to, thread, [](const std::string& /*at*/) { return 0; });
  if (error == 0) tree_.set(to, {.kind = Entry::kReal, .at = from.at});
  return error;
}

int Layer::take_over(Place& place, off_t most_bytes) {
  const Loan* loan = loan_of(place.at);
  if (loan != nullptr && !loan->is_copied && tree_.path_of(place.at) == place.path) {
    if (const int error = copy_lent(place.at, most_bytes)) return error;
  } else {
    Entry entry = {.kind = Entry::kOwn, .at = store_.new_place(place.path)};
    if (const int error = copy(place.at, entry.at, most_bytes)) {
      ::unlink(entry.at.c_str());
      return error;
    }
    struct stat status {};
    if (place.at == place.path && most_bytes >= place.bytes &&
        ::lstat(entry.at.c_str(), &status) == 0) {
      entry.copied_time = status.st_mtim;
    }
    tree_.set(place, std::move(entry));
  }
  place.at = tree_.find(place.path)->at;
  place.is_own = place.is_diverted = true;
  return 0;
}

int Layer::lend(const Place& place) {
  if (loans_.contains(place.at)) return 0;
  const std::string copy = store_.new_place(place.path);
  struct stat status {};
  if (::mknod(copy.c_str(), S_IFREG | S_IRUSR | S_IWUSR, 0) != 0 ||
      ::stat(copy.c_str(), &status) != 0) {
    return errno;
  }
  loans_.emplace(place.at, Loan{copy, status.st_dev, status.st_ino});
  tree_.set(place, {.kind = Entry::kReal, .at = place.at});
  if (auto& lent = touched_->lent.at(place.inode % touched_->lent.size()); lent.real_inode == 0) {
    lent.device = status.st_dev;
    lent.inode = status.st_ino;
    lent.real_inode = place.inode;
  }
  return 0;
}

const Loan* Layer::loan_of(const std::string& at) const {
  const auto found = loans_.find(at);
  return found == loans_.end() ? nullptr : &found->second;
}

int Layer::copy_lent(const std::string& at, off_t most_bytes) {
  Loan& loan = loans_.at(at);
  if (loan.is_copied) return 0;
  if (const int error = copy(at, loan.copy, most_bytes)) return error;
  loan.is_copied = true;
  on_copy_();
  // It may have been removed while it was open.
  const Place place = tree_.resolve(tree_.path_of(at), false);
  if (place.at == at) tree_.set(place, {.kind = Entry::kOwn, .at = loan.copy});
  return 0;
}

}  // namespace vramcast::layer
