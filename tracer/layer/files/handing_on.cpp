// One rank's files, for ranks that read what it prepared. The folder mirrors the root.

#include "tracer/layer/files/layer.h"

namespace vramcast::layer {

namespace fs = std::filesystem;

void Layer::hand_on(const fs::path& folder) && {
  std::error_code ignored;  // a rank that misses the file says so
  for (const auto& [path, entry] : tree_.entries()) {
    if (entry.kind != Entry::kOwn || !store_.is_on_disk(entry.at)) continue;
    const fs::path to = folder.string() + path;
    fs::create_directories(to.parent_path(), ignored);
    fs::rename(entry.at, to, ignored);
  }
}

void Layer::inherit(const fs::path& folder) {
  for (auto one = fs::recursive_directory_iterator(folder); one != end(one); ++one) {
    const Place place = tree_.resolve(one->path().string().substr(folder.string().size()), false);
    if (place.is_folder()) continue;
    if (place.error == 0 && !place.is_kept) {
      tree_.set(place, {.kind = Entry::kReal, .at = one->path()});
    }
    one.disable_recursion_pending();
  }
}

}  // namespace vramcast::layer
