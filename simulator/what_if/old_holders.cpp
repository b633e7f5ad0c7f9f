#include "simulator/what_if/old_holders.h"

#include <algorithm>

#include "program/saves.h"

namespace vramcast {

void OldHolders::adopt(StorageId old, NewStorage storage) {
  if (old == StorageId::kNone) return;
  counts_.take_over(storage);
  let_go(old);
  old_[index_of(old)].held = true;
  out_.bind(old, storage);
}

void OldHolders::let_go(StorageId old) {
  if (std::exchange(old_[index_of(old)].held, false)) counts_.unpin(out_.bound(old));
}

void OldHolders::replace_save(int event, NewSave save) {
  for (const std::uint32_t old : program_.trace().events(event).saved().tensor().storages()) {
    old_[old].saves.emplace_back(event, save);
  }
}

void OldHolders::release_save(int event, StorageId old) {
  auto& [held, saves] = old_[index_of(old)];
  const SavedTensor* saved = program_.saves().at(event);
  if (saved == nullptr) return;
  const auto found = std::ranges::find(saves, saved->event, &std::pair<int, NewSave>::first);
  if (found == saves.end()) return;
  const NewSave save = found->second;
  saves.erase(found);
  // The backward pass may go on using what it unpacked; the old free says for how long.
  if (saves.empty() && !held && save.storage == out_.bound(old)) adopt(old, save.storage);
  counts_.release(save);
}

bool OldHolders::follow(int event) {
  const pb::Event& old = program_.trace().events(event);
  if (old.has_unheld()) {
    let_go(StorageId{old.unheld()});
  } else if (old.has_saved_released()) {
    release_save(event, StorageId{old.saved_released()});
  } else if (old.has_free()) {
    for (const auto& one : std::exchange(old_[old.free()].saves, {})) counts_.release(one.second);
    let_go(StorageId{old.free()});
  } else {
    return false;
  }
  return true;
}

}  // namespace vramcast
