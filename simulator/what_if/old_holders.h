#pragma once

#include "simulator/what_if/reference_counts.h"

namespace vramcast {

// Carries what held each old storage over to the new storages that stand for it. So a new one lives
// as long as the program held any old one that it replaces, or autograd any save that it replaces.
class OldHolders {
 public:
  OldHolders(const Program& source, TraceRewriter& out, ReferenceCounts& counts)
      : program_(source), out_(out), counts_(counts), old_(source.allocations().size()) {}

  // From now on `old` stands for `storage`.
  void adopt(StorageId old, NewStorage storage);
  [[nodiscard]] bool is_held(StorageId old) const { return old_[index_of(old)].held; }

  // Where the old trace has the Saved at `event`, the new one has `save`, or nothing.
  void replace_save(int event, NewSave save);

  // Takes the place of copying an old free, unheld or saved_released; false for any other event.
  bool follow(int event);

 private:
  struct Old {
    bool held = false;
    std::vector<std::pair<int, NewSave>> saves;  // with the events of the old ones
  };

  void let_go(StorageId old);
  void release_save(int event, StorageId old);

  const Program& program_;
  TraceRewriter& out_;
  ReferenceCounts& counts_;
  std::vector<Old> old_;
};

}  // namespace vramcast
