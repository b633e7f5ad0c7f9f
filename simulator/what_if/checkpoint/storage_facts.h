#pragma once

// What checkpointing must know of each storage in the trace as it was.

#include <vector>

#include "program/call_tree.h"

namespace vramcast {

struct StorageFacts {
  int let_go = 0;          // the event at which the program's last reference died
  bool is_tensor = false;  // some operator took or gave it, which none does with a workspace
  bool is_weight = false;  // a parameter, perhaps as FSDP gathers it, or a buffer
  bool is_buffer = false;
  const pb::Tensor* whole = nullptr;  // the first result of an operator that fills it
  // For autocast's copy of a weight, which its cache keeps: the events that made it.
  int cast_begin = 0;
  int cast_end = 0;

  [[nodiscard]] bool is_cached_cast() const { return cast_end != 0; }
};

// By storage.
std::vector<StorageFacts> storage_facts(const CallTree& tree);

// The storages that an operator is given to write to.
std::vector<StorageId> written_by(const CallTree& tree, const pb::OperatorBegin& call);

}  // namespace vramcast
