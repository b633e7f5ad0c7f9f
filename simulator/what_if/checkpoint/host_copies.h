#pragma once

// The storages that an offloading region moves to host memory: each is copied whole and once, comes
// back when the backward pass first reads it, and stays until its last reader is done.

#include <map>

#include "simulator/what_if/checkpoint/regions.h"
#include "simulator/what_if/reference_counts.h"

namespace vramcast {

class HostCopies {
 public:
  HostCopies(const Program& program, TraceRewriter& out, ReferenceCounts& counts)
      : facts_(program.storages()), out_(out), counts_(counts) {}

  // `version` is the event of the storage's last write, after which an earlier copy is stale.
  void store(SaveId id, const Save& save, int version);
  NewStorage fetch(SaveId id);
  void release(SaveId id);

 private:
  struct Copy {
    NewTensor original;
    int users = 0;
    NewStorage fetched = NewStorage::kNone;
  };

  const Storages& facts_;
  TraceRewriter& out_;
  ReferenceCounts& counts_;
  std::map<std::tuple<RegionId, StorageId, int>, Copy> copies_;
  std::unordered_map<SaveId, Copy*> by_save_;
};

}  // namespace vramcast
