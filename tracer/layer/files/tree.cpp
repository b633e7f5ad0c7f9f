#include "tracer/layer/files/tree.h"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <ctime>
#include <memory>

#include "base/text.h"
#include "tracer/layer/files/store.h"

namespace vramcast::layer {
namespace {

constexpr int kMostLinks = 40;  // as the kernel

// In reverse, so that a link's text can take the place of its name.
void push_names(const std::string& path, std::vector<std::string>& names) {
  const std::vector<std::string> parts = split(path, '/');
  names.insert(names.end(), parts.rbegin(), parts.rend());
}

void look_at(Place& place) {
  struct stat status {};
  if (::lstat(place.at.c_str(), &status) != 0 && errno != ENOENT) place.error = errno;
  place.type = status.st_mode & S_IFMT;
  place.inode = status.st_ino;
  place.bytes = status.st_size;
}

// A link of /proc that stands for an open file, which no path need lead to. Whatever the command
// holds open for writing is its own, or was handed to it by the user.
bool is_open_file(const Place& link, const std::string& text) {
  struct stat status {};
  const bool is_writable = link.path.find("/fd/") != std::string::npos &&
                           ::lstat(link.at.c_str(), &status) == 0 &&
                           (status.st_mode & S_IWUSR) != 0;
  return is_writable || !text.starts_with('/') || text.ends_with(" (deleted)");
}

std::vector<Listed> real_names(const std::string& folder) {
  std::vector<Listed> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir((folder + "/").c_str()), ::closedir);
  while (const dirent* entry = stream ? ::readdir(stream.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.push_back({entry->d_name, entry->d_type, entry->d_ino});
  }
  return names;
}

}  // namespace

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

Tree::Tree(const Exceptions& exceptions, TouchedPaths& touched)
    : kept_from_{{"/dev", true}, {"/dev/shm", false}, {"/proc", true}, {"/sys", true}},
      ours_(exceptions.ours),
      touched_(touched) {
  for (const std::string& path : exceptions.kept) kept_from_[path == "/" ? "" : path] = true;
  for (const std::string& path : ours_) {
    touched_.count((PathHash() + folder_of(path.substr(0, path.size() - 1))).listing(), 1);
  }
  // Its links tell where things really are.
  touched_.count(PathHash() + "/proc", 1);
}

const Entry* Tree::find(const std::string& path) const {
  const auto found = entries_.find(path);
  return found == entries_.end() ? nullptr : &found->second;
}

bool Tree::is_ours(const std::string& path) const {
  return std::ranges::any_of(ours_, [&](const std::string& one) {
    return path.starts_with(one) ||
           (one.ends_with('/') && is_within(one, path) && one.size() == path.size() + 1);
  });
}

Place Tree::step(const Place& folder, const std::string& name) const {
  Place place = {.path = folder.path + "/" + name};
  const auto exception = kept_from_.find(place.path);
  const bool is_kept =
      exception != kept_from_.end() ? exception->second : folder.is_kept || is_ours(place.path);
  if (name.size() > NAME_MAX) {
    place.error = ENAMETOOLONG;
  } else if (const Entry* entry = find(place.path)) {
    place.at = entry->at;
    place.is_own = entry->kind == Entry::kOwn;
    place.was_kept = is_kept && entry->kind == Entry::kGone;
    place.is_diverted = true;
  } else if (is_kept || !folder.is_own) {
    place.at = is_kept ? place.path : folder.at + "/" + name;
    place.is_kept = is_kept;
  }
  if (!place.at.empty()) look_at(place);
  return place;
}

Place Tree::resolve(const std::string& path, bool follows, pid_t thread) const {
  // These are found even if the command has removed the folder that they are in.
  if (is_ours(path) && path_of(path) == path && path.find("/..") == std::string::npos) {
    Place place = {.path = path, .at = path, .is_kept = true};
    look_at(place);
    return place;
  }
  Walk walk = {.way = {{.type = S_IFDIR, .is_kept = kept_from_.contains("")}}};
  push_names(is_ours(path) ? path_of(path) : path, walk.names);
  while (!walk.names.empty() && walk.way.back().error == 0) advance(walk, follows, thread);
  Place place = std::move(walk.way.back());
  place.is_diverted = walk.is_diverted;
  if (place.path.empty()) place.at = "/";
  return place;
}

void Tree::advance(Walk& walk, bool follows, pid_t thread) const {
  std::string name = std::move(walk.names.back());
  walk.names.pop_back();
  Place& folder = walk.way.back();
  if (name.empty() && !folder.exists()) return;  // as in mkdir("new/")
  if (!folder.is_folder()) {
    folder.error = folder.exists() ? ENOTDIR : ENOENT;
    return;
  }
  if (name == ".." && walk.way.size() > 1) walk.way.pop_back();
  if (name.empty() || name == "." || name == "..") return;
  if (folder.path == "/proc" && (name == "self" || name == "thread-self") && !walk.names.empty()) {
    name = std::to_string(thread);
  }
  Place next = step(folder, name);
  walk.is_diverted |= next.is_diverted;
  if (next.type == S_IFLNK && (follows || !walk.names.empty()))
    return follow(walk, std::move(next));
  walk.way.push_back(std::move(next));
}

void Tree::follow(Walk& walk, Place link) const {
  std::string text = link_text(link.at);
  if (is_within(link.path, "/proc") && folder_of(link.path) != "/proc") {
    if (is_open_file(link, text)) {
      walk = {.way = {std::move(link)}};
      return;
    }
    walk.is_diverted |= path_of(text) != text;
    text = path_of(text);
  }
  if (text.starts_with('/')) walk.way.resize(1);
  if (++walk.links > kMostLinks) walk.way.back().error = ELOOP;
  push_names(text, walk.names);
}

std::string Tree::path_of(const std::string& at) const {
  for (std::string part = at; part.starts_with('/'); part = folder_of(part)) {
    const auto found = paths_.find(part);
    if (found != paths_.end()) return found->second + at.substr(part.size());
  }
  return at;
}

std::vector<std::string> Tree::kept_within(const std::string& folder) const {
  std::vector<std::string> found;
  for (const auto& [path, is_kept] : kept_from_) {
    if (is_kept && path != folder && is_within(path, folder)) found.push_back(path);
  }
  return found;
}

bool Tree::lists_differently(const Place& folder) const {
  return folder.is_own || touched_.may_hold((PathHash() + folder.path).listing());
}

std::vector<Listed> Tree::list(const Place& folder) const {
  const std::string start = folder.path + "/";
  std::set<std::string> changed;
  for (auto one = entries_.lower_bound(start);
       one != entries_.end() && one->first.starts_with(start);) {
    const size_t slash = one->first.find('/', start.size());
    if (slash == std::string::npos) {
      changed.insert(one++->first.substr(start.size()));
    } else {
      one = entries_.lower_bound(one->first.substr(0, slash) + char{'/' + 1});
    }
  }
  for (const std::string& path : kept_within(folder.path)) {
    if (folder_of(path) == folder.path) changed.insert(path.substr(start.size()));
  }
  std::vector<Listed> names = folder.is_own ? std::vector<Listed>() : real_names(folder.at);
  std::erase_if(names, [&](const Listed& one) {
    return changed.contains(one.name) ||
           (!is_ours(folder.at) && is_ours(folder.at + "/" + one.name));
  });
  for (const std::string& name : changed) {
    struct stat status {};
    if (::lstat(step(folder, name).at.c_str(), &status) != 0) continue;
    names.push_back({name, static_cast<unsigned char>(IFTODT(status.st_mode)), status.st_ino});
  }
  return names;
}

void Tree::count(const std::string& path, int change) {
  touched_.count(PathHash() + path, change);
  touched_.count((PathHash() + folder_of(path)).listing(), change);
}

void Tree::insert(const std::string& path, Entry entry) {
  count(path, 1);
  if (entries_.contains(path)) take(path);
  if (entry.kind != Entry::kGone) paths_.try_emplace(entry.at, path);
  entries_.emplace(path, std::move(entry));
}

Entry Tree::take(const std::string& path) {
  Entry entry = std::move(entries_.extract(path).mapped());
  const auto known = paths_.find(entry.at);
  if (known != paths_.end() && known->second == path) paths_.erase(known);
  count(path, -1);
  return entry;
}

std::vector<std::string> Tree::paths_within(const std::string& folder) const {
  std::vector<std::string> paths;
  const auto end = entries_.lower_bound(folder + char{'/' + 1});
  for (auto one = entries_.lower_bound(folder + "/"); one != end; ++one)
    paths.push_back(one->first);
  return paths;
}

void Tree::cover(Covered covered) { touched_.covered = std::max(touched_.covered.load(), covered); }

void Tree::set(const Place& place, Entry entry) {
  const Entry* before = find(place.path);
  entry.covers_real |= before != nullptr ? before->covers_real : place.exists();
  struct stat status {};
  if (entry.kind == Entry::kReal && ::lstat(entry.at.c_str(), &status) == 0) {
    touched_.count(inode_hash(status.st_ino), 1);
    cover(S_ISREG(status.st_mode) || entry.at == place.path ? Covered::kInodes : Covered::kWays);
  }
  if (place.exists() && !place.is_own) {
    touched_.count(inode_hash(place.inode), 1);
    cover(place.type == S_IFLNK ? Covered::kWays : Covered::kInodes);
  }
  insert(place.path, std::move(entry));
  if (place.exists() && place.type != S_IFREG) ++touched_.generation;
}

void Tree::note_change_of_name(const Place& place) {
  const auto [time, is_first] = folder_times_.try_emplace(folder_of(place.path));
  std::timespec_get(&time->second, TIME_UTC);
  if (is_first) touched_.count((PathHash() + time->first).time(), 1);
}

std::optional<timespec> Tree::time_of(const Place& folder) const {
  const auto found = folder_times_.find(folder.path);
  if (!folder.is_folder() || found == folder_times_.end()) return std::nullopt;
  return found->second;
}

void Tree::relocate(const std::string& from, const std::string& to) {
  // It may show under another name only because a folder around it was moved.
  const std::string shown = path_of(from);
  if (shown != from && find(shown) == nullptr)
    insert(shown, {.kind = Entry::kReal, .at = from, .covers_real = true});
  for (auto [path, entry] : std::map(entries_)) {
    if (entry.kind != Entry::kReal || !is_within(entry.at, from)) continue;
    entry.at.replace(0, from.size(), to);
    insert(path, std::move(entry));
  }
  ++touched_.generation;
}

bool Tree::holds_ours(const std::string& folder) const {
  return std::ranges::any_of(ours_, [&](const std::string& one) { return is_within(one, folder); });
}

void Tree::reveal(const std::string& path) {
  for (const std::string& inner : paths_within(path)) take(inner);
  if (entries_.contains(path)) take(path);
}

void Tree::clear(const Place& place) {
  const Entry* entry = find(place.path);
  if (entry != nullptr && !entry->covers_real) return reveal(place.path);
  set(place, {});
  for (const std::string& inner : paths_within(place.path)) take(inner);
}

void Tree::move(const Place& from, const Place& to) {
  const Entry* known = find(from.path);
  Entry entry = known != nullptr ? *known : Entry{.kind = Entry::kReal, .at = from.at};
  entry.copied_time.reset();
  entry.covers_real = false;
  // The old name goes first, since a location has one path.
  std::map<std::string, Entry> inner;
  for (const std::string& path : paths_within(from.path)) {
    inner.emplace(to.path + path.substr(from.path.size()), take(path));
  }
  clear(from);
  set(to, std::move(entry));
  for (auto& [path, one] : inner) insert(path, std::move(one));
}

}  // namespace vramcast::layer
